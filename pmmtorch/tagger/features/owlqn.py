"""Orthant-wise limited-memory quasi-Newton (Andrew and Gao, 2007). Without an L1 term it is L-BFGS."""

from collections import deque
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

_MEMORY = 6
_HALVINGS = 40
_PERIOD = 10


def minimise(
    smooth: Callable[[Tensor], tuple[float, Tensor]], curvature: Tensor, l1: float, tolerance: float
) -> Iterator[tuple[Tensor, float]]:
    """Minimise `smooth(x) + l1·|x|₁` from 0. Yields `x` and that value at the start and after each step.

    Args:
        smooth: a convex function's value and gradient.
        curvature: a positive guess at the diagonal of its Hessian, up to a factor.
        tolerance: stop once ten steps have lowered the value by less than this share.
    """
    x = torch.zeros_like(curvature)
    value, gradient = smooth(x)
    steps: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=_MEMORY)
    values: deque[float] = deque(maxlen=_PERIOD)
    while True:
        yield x, value
        if len(values) == _PERIOD and values[0] - value <= tolerance * abs(value):
            return
        values.append(value)

        # The steepest descent. At 0, the penalty's slope takes whichever side works against the gradient.
        signs = x.sign()
        at_zero = 1 - signs.abs()
        descent = (gradient.clamp(-l1, l1) * at_zero - gradient).sub_(signs, alpha=l1)
        direction = _newton(descent, steps, curvature)
        if l1:
            direction *= 1 - at_zero * (1 - (direction * descent).sign_().relu_())
        orthant = signs.addcmul_(at_zero, descent.sign())

        for halvings in range(_HALVINGS):
            trial = x.add(direction, alpha=0.5**halvings)
            if l1:
                trial.mul_(orthant).relu_().mul_(orthant)
            trial_value, trial_gradient = smooth(trial)
            trial_value += l1 * trial.abs().sum().item()
            step = trial - x
            promised = descent.dot(step).item()
            if promised > 0 and trial_value <= value - 1e-4 * promised:
                break
            if abs(promised) <= 1e-7 * abs(value):  # float32 cannot tell the values apart
                return
        else:
            return
        change = trial_gradient - gradient
        if (product := step.dot(change).item()) > 0:
            steps.append((step, change, product))
        x, value, gradient = trial, trial_value, trial_gradient


def _newton(descent: Tensor, steps: deque[tuple[Tensor, Tensor, float]], curvature: Tensor) -> Tensor:
    """The descent times the inverse Hessian that the last steps suggest, by the two-loop recursion."""
    direction, shares = descent.clone(), []
    for step, change, product in reversed(steps):
        shares.append(step.dot(direction).item() / product)
        direction.sub_(change, alpha=shares[-1])
    direction /= curvature
    if steps:
        _, change, product = steps[-1]
        direction *= product / change.dot(change / curvature).item()
    else:
        direction /= direction.norm().clamp(min=1)
    for (step, change, product), share in zip(steps, reversed(shares), strict=True):
        direction.add_(step, alpha=share - change.dot(direction).item() / product)
    return direction
