"""What the likelihood primitive computes from a chain's two log-partitions."""

from collections.abc import Callable, Sequence
from math import inf, nan
from typing import NamedTuple

import torch
from torch import Tensor

from .potentials import Potentials

PARTITION, LOG_PROB, LOSS = range(3)
REDUCTIONS = ("none", "sum", "mean", "token_mean")

Gradients = Sequence[Tensor | None]
"""One for each of emissions, transitions, start and end."""

Evaluation = tuple[Tensor, Tensor | None, Callable[[Tensor], Gradients]]
"""A goal's value; its rows [B], or None when none can be NaN; and its backward, to be called once."""


class Goal(NamedTuple):
    """One of `log Z`, `log p(tags)` and `-log p(tags) - generative_weight · log Z`, with a reduction.

    `log p(tags)` is the log-partition of the chain clamped to the known tags, less that of the free chain.
    """

    kind: int = PARTITION
    reduction: str = "none"
    generative_weight: float = 0.0

    def coefficients(self) -> tuple[float, float]:
        """The weights of the free and the clamped log-partition in a row's value."""
        if self.kind == LOSS:
            return 1.0 - self.generative_weight, -1.0
        return (1.0, 0.0) if self.kind == PARTITION else (-1.0, 1.0)

    def rows(self, free: Tensor, clamped: Tensor) -> Tensor:
        """Each row's value. Forbidden tags have a log-probability of -inf, and a NaN loss."""
        if self.kind == PARTITION:
            return free
        log_prob = clamped - free
        log_prob = log_prob - log_prob.detach().clamp(min=0)  # rounding must not lift it above 0
        forbidden = (clamped == -inf) & ~free.isnan()
        if self.kind == LOG_PROB:
            return log_prob.masked_fill(forbidden, -inf)
        return (-log_prob - self.generative_weight * free).masked_fill(forbidden, nan)

    def divisor(self, p: Potentials) -> Tensor | int:
        """What the reduction divides by."""
        if self.reduction == "token_mean":
            return p.live().sum().clamp(min=1)
        return max(p.emissions.shape[0], 1) if self.reduction == "mean" else 1

    def reduce(self, rows: Tensor, p: Potentials) -> Tensor:
        """The reduced value, in the dtype of `p`."""
        return (rows if self.reduction == "none" else rows.sum() / self.divisor(p)).to(p.emissions.dtype)


def through_sweeps(
    sweep: Callable[..., Sequence[Tensor]],
    adjoint: Callable[..., Gradients],
    p: Potentials,
    tags: Tensor | None,
    goal: Goal,
) -> Evaluation:
    """Evaluate a goal with a back end's float64 sweep and adjoint, where its fused kernel declines."""
    with torch.no_grad():
        chains = [p.wide()] if tags is None else [p.wide(), p.wide().clamped(tags)]
        swept = [sweep(chain, None) for chain in chains]
        rows = goal.rows(swept[0][1], swept[-1][1])

    def gradients(cotangent: Tensor) -> Gradients:
        weights = (cotangent.double() / goal.divisor(p)).expand_as(rows).where(rows.isfinite(), 0)
        parts = [
            adjoint(chain, None, messages, torch.zeros_like(messages), weights * coefficient, nothing)[1:]
            for chain, (messages, _, nothing), coefficient in zip(
                chains, swept, goal.coefficients(), strict=False
            )
        ]
        return [
            None if x is None else sum(rest, x).to(p.emissions.dtype) for x, *rest in zip(*parts, strict=True)
        ]

    return goal.reduce(rows, p), rows, gradients
