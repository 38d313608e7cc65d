"""Kalman inference on whichever back end suits the tensors, with its derivatives."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..scan.backends import is_transformed
from . import reference
from .gaussian import apply, divide, identity, symmetric
from .model import Estimate
from .system import Answer, Problem, Request, System


def pose(system: System, y: Tensor, seen: Tensor | None, whole: bool = False) -> Problem:
    """Decide what rows share, and whether y is tracked with x: always, if the `whole` of z is wanted.

    `seen` is None if nothing is missing. One of its rows, or of the matrices', may stand for a run of y's.
    """
    (_, T, m), D = y.shape, system.mean.shape[1]
    system = system.over(T)
    if seen is None:
        seen = torch.ones(1, T, m, dtype=torch.bool, device=y.device)
    else:
        seen = seen[:1] if len(seen) > 1 and (seen == seen[:1]).all() else seen
        learned = torch.is_grad_enabled() and system.transition.requires_grad
        whole = whole or learned or bool(system.transition[..., D - m :].any())
    groups = max(map(len, (system.transition, system.noise, system.covariance, seen)))
    return Problem(system, y, seen, D if whole else D - m, groups)


def _has_kernel(y: Tensor) -> bool:
    return y.is_cpu and not is_transformed()


@torch.compiler.disable
def _solve(problem: Problem, request: Request) -> Answer:
    moments = request.mean or request.covariance
    if not _has_kernel(problem.y) or (moments and problem.system.needs_grad(problem.y)):
        return reference.solve(problem, request)
    if problem.system.needs_grad(problem.y):
        return Answer(*_Likelihood.apply(problem, problem.y, *problem.system))
    from . import cpu

    return cpu.solve(problem, request)


def _singular(row: int, step: int) -> ValueError:
    return ValueError(
        f"row {row}, step {step}: given the past, y has a covariance that is singular or has overflowed, so "
        "it has no density. Add observation noise, or pass the coordinates that are determined as NaN."
    )


def require_density(singular: Tensor, step: int) -> None:
    """Raise for the first row of `singular` [B,...] with a flag."""
    if singular.any():
        raise _singular(int(singular.nonzero()[0, 0]), step)


def moments(problem: Problem, dtype: torch.dtype, smooth: bool) -> Estimate:
    """The filtered or smoothed law of the tracked coordinates."""
    answer = solve(problem, Request(dtype, smooth, mean=True, covariance=True))
    assert answer.mean is not None and answer.covariance is not None
    return Estimate(
        answer.mean, answer.covariance.expand(len(problem.y), -1, -1, -1), answer.log_prob.to(dtype)
    )


def solve(problem: Problem, request: Request, strict: bool = True, rows: int | None = None) -> Answer:
    """Filter or smooth. Unless `strict`, the caller must look at `failed`. Errors count in `rows`."""
    answer = _solve(problem, request)
    if strict and answer.failed.max() >= 0:
        group = int((answer.failed >= 0).nonzero()[0])
        raise _singular(group * (rows or len(problem.y)) // problem.groups, int(answer.failed[group]))
    if strict and math.isnan(answer.log_prob.sum().item()):
        row = int(answer.log_prob.isnan().nonzero()[0]) * (rows or len(problem.y)) // len(problem.y)
        raise ValueError(
            f"row {row}: the state has overflowed, as an explosive model's does where y is missing"
        )
    if answer.doubt is not None and answer.covariance is not None and answer.doubt[:, :-1].any():
        return answer._replace(covariance=_mend(problem, answer.covariance, answer.doubt[:, :-1]))
    return answer


def _mend(problem: Problem, smoothed: Tensor, doubt: Tensor) -> Tensor:
    """Redo the smoothed covariances in doubt by Rauch-Tung-Striebel steps, which subtract nothing.

    `P - P N P` is stable under singular noise but loses the square of a diffuse variance to rounding. The
    other form is the reverse, so each step takes the one that suits it.
    """
    system, y, seen, s, G = problem
    groups, steps = doubt.nonzero(as_tuple=True)
    T, (_, _, m), D = int(steps.max()) + 1, y.shape, system.mean.shape[1]
    blank = system.over(T)._replace(offset=y.new_zeros(1, 1, D), mean=y.new_zeros(1, D))
    start = Problem(blank, y.new_zeros(G, T, m), seen[:, :T], s, G)
    filtered = _solve(start, Request(y.dtype, covariance=True)).covariance
    assert filtered is not None

    def pick(values: Tensor, shift: int = 0) -> Tensor:
        return values[groups % len(values), (steps + shift) % values.shape[1]]

    filtered = pick(filtered)
    known = pad(pick(seen, 1) | (s == D), (D - m, 0), value=True)[..., None]  # an untracked y tells nothing
    transition, noise = pick(system.transition)[..., :s] * known, pick(system.noise) * known * known.mT
    gain = divide(filtered @ transition.mT, transition @ filtered @ transition.mT + noise)
    rest = identity(s, y) - gain @ transition
    terms, gain = rest @ filtered @ rest.mT + gain @ noise @ gain.mT, gain[..., :s]
    last = ~pick(pad(doubt, (0, 1)), 1)[:, None, None]
    terms = terms + gain @ pick(smoothed, 1).to(y.dtype).where(last, 0) @ gain.mT
    mended = reference.recur_back((gain * ~last)[None], terms[None], covariances=True)[0]
    if smoothed.requires_grad:
        smoothed = smoothed.clone()
    return smoothed.index_put_((groups, steps), symmetric(mended).to(smoothed.dtype))


class _Likelihood(torch.autograd.Function):
    """The kernel's likelihood. Its gradient is one smoothing pass, and needs no inverse of the noise."""

    @staticmethod
    def forward(ctx: Any, problem: Problem, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        from . import cpu

        (B, T, _), D = problem.y.shape, problem.system.mean.shape[1]
        scores = problem.y.new_zeros(B, T, D)
        steps = min(T, 2) if problem.system.fixed else T
        curvature = scores.new_zeros(problem.groups, steps, D, D + problem.carried)
        answer = cpu.solve(problem, Request(torch.float64, smooth=True), scores, curvature)
        ctx.problem, ctx.parts = problem, (answer.mean, scores, curvature, answer.failed)
        ctx.save_for_backward(*inputs)
        ctx.mark_non_differentiable(answer.failed)
        return answer.log_prob, answer.failed

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[1:]
        if torch.is_grad_enabled():  # a second derivative is coming
            inputs = [x.view_as(x) for x in ctx.saved_tensors]
            problem = ctx.problem._replace(y=inputs[0], system=System(*inputs[1:]))
            log_prob = reference.solve(problem, Request(torch.float64)).log_prob
            wanted = [x for x, need in zip(inputs, needed, strict=True) if need]
            found = iter(
                torch.autograd.grad(log_prob, wanted, cotangent, create_graph=True, materialize_grads=True)
            )
            return None, *(next(found) if need else None for need in needed)
        gradients = _gradients(ctx.problem, cotangent, *ctx.parts)
        pairs = zip(gradients, ctx.saved_tensors, needed, strict=True)
        return None, *(gradient().sum_to_size(x.shape) if need else None for gradient, x, need in pairs)


def _gradients(
    problem: Problem, cotangent: Tensor, means: Tensor, scores: Tensor, curvature: Tensor, failed: Tensor
) -> list[Any]:
    """A function for the gradient of y, and one for each of the system's fields."""
    system, y, seen, s, G = problem
    (B, _, m), D = y.shape, scores.shape[2]
    if failed.max() >= 0:
        means = means.where((failed < 0).repeat_interleave(B // G)[:, None, None], 0)
    weighted = scores * cotangent[:, None, None]
    curvature = curvature * cotangent.reshape(G, -1).sum(1)[:, None, None, None]

    def outer(like: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """Σ left rightᵀ over the rows, and the steps, that share each matrix of `like`."""
        left, right = (x.unflatten(0, (len(like), B // len(like))) for x in (left, right))
        if like.shape[1] == 1:
            return (left.flatten(1, 2).mT @ right.flatten(1, 2))[:, None]
        return torch.einsum("grti,grtj->gtij", left, right)

    def moves(like: Tensor, left: Tensor, right: Tensor, terms: Tensor) -> Tensor:
        summed = terms[:, 1:].sum(1, keepdim=True) if like.shape[1] == 1 else terms[:, 1:]
        return outer(like, left[:, 1:], right) - summed.sum_to_size(like.shape)

    def of_y() -> Tensor:
        later = apply(system.transition[..., -m:].mT[:, None], weighted[:, 1:].unflatten(0, (G, B // G)))
        total = pad(later, (0, 0, 0, 1)) - weighted[..., -m:].unflatten(0, (G, B // G))
        return (total * seen[:, None]).flatten(0, 1)

    def of_transition() -> Tensor:
        z = means if s == D else torch.cat([means, y], 2)
        return moves(system.transition, weighted, z[:, :-1], pad(curvature[..., D:], (0, D - s)))

    def of_covariance() -> Tensor:
        first = outer(system.covariance[:, None], weighted[:, :1], scores[:, :1])[:, 0]
        return (first - curvature[:, 0, :, :D].sum_to_size(first.shape)) / 2

    return [
        of_y,
        of_transition,
        lambda: moves(system.noise, weighted, scores[:, 1:], curvature[..., :D]) / 2,
        lambda: weighted[:, 1:],
        lambda: weighted[:, 0],
        of_covariance,
    ]
