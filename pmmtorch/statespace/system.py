"""What every back end takes and returns.

Axes: B rows, T steps, D = n + m coordinates of `z` (n hidden, then m observed), and G groups of consecutive
rows that share their covariances.
"""

from typing import NamedTuple

import torch
from torch import Tensor

SINGULAR = 64
"""A variance is lost to rounding when conditioning leaves fewer than this many epsilons of it."""
SETTLED = 1e-14
"""A covariance has converged when a step changes it by less than this, relative to the variances."""
CANCELS = 1e4
"""The smoother's subtraction is in doubt where a variance times later information exceeds this."""


class System(NamedTuple):
    """`z[t+1] = transition[t] z[t] + offset[t] + N(0, noise[t])`. An axis of size 1 is shared."""

    transition: Tensor  # [G,N,D,D]
    noise: Tensor  # [G,N,D,D]
    offset: Tensor  # [B,N,D]
    mean: Tensor  # [B,D]
    covariance: Tensor  # [G,D,D]

    def into(self, t: int) -> tuple[Tensor, Tensor, Tensor]:
        """The transition, noise and offset that lead to step t. Step 0 reads nothing."""
        if t == 0:
            return self.covariance.new_zeros(1, *self.covariance.shape[1:]), self.covariance, self.mean
        transition, noise, offset = (at(x, t - 1) for x in self[:3])
        return transition, noise, offset

    def over(self, steps: int) -> "System":
        """The moves between the first `steps` steps."""
        moves = max(steps - 1, 1)
        transition, noise, offset = (x if x.shape[1] <= moves else x[:, :moves] for x in self[:3])
        return System(transition, noise, offset, self.mean, self.covariance)

    @property
    def fixed(self) -> bool:
        """Whether the covariance recursion is the same at each step."""
        return self.transition.shape[1] == self.noise.shape[1] == 1

    def needs_grad(self, y: Tensor) -> bool:
        return torch.is_grad_enabled() and any(x.requires_grad for x in (*self, y))


class Problem(NamedTuple):
    """A system with its observations."""

    system: System
    y: Tensor  # [B,T,m], 0 where missing
    seen: Tensor  # [G,T,m] bool
    carried: int  # s: the coordinates of z whose law is tracked, n or D
    groups: int


class Request(NamedTuple):
    """Which moments to compute, and their dtype."""

    dtype: torch.dtype
    smooth: bool = False
    mean: bool = False
    covariance: bool = False


class Answer(NamedTuple):
    """A back end's results."""

    log_prob: Tensor  # [B]
    failed: Tensor  # [G], the first step whose observation has a singular covariance, or -1
    mean: Tensor | None = None  # [B,T,s]
    covariance: Tensor | None = None  # [G,T,s,s]
    doubt: Tensor | None = None  # [G,T] bool, the smoothed covariances that may have lost digits


def at(values: Tensor, index: int) -> Tensor:
    """One entry of a time axis, which may be shared."""
    return values[:, index if values.shape[1] > 1 else 0]
