"""The scores of segment lengths, as every back end receives them.

A segment's state is its age: index d < D for d + 1 positions so far, and index D for more than D.
"""

from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from ..reference import _log_sum

_WINDOW = 16


class Lengths(NamedTuple):
    """Log-potentials in the dtype of the chain's, on its device, with shapes already checked."""

    durations: Tensor  # [K,D]; the last column is for D positions or more
    tail: Tensor | None  # [K,2]: staying and leaving, at each step from length D on
    survival: Tensor | None = None  # [K,D]: if given, it scores a row's last segment, which never leaves

    def to(self, dtype: torch.dtype) -> "Lengths":
        """The same scores in another floating dtype."""
        return Lengths._make([x if x is None else x.to(dtype) for x in self])

    def contiguous(self) -> "Lengths":
        """The same scores laid out for a kernel."""
        return Lengths._make([x if x is None else x.contiguous() for x in self])

    def stay(self) -> Tensor:
        """The score [K] of each position past D."""
        return torch.zeros_like(self.durations[:, 0]) if self.tail is None else self.tail[:, 0]

    def closed(self) -> Tensor:
        """The score [K,D+1] of ending a segment at each age."""
        longest = self.durations[:, -1:] if self.tail is None else self.durations[:, -1:] + self.tail[:, 1:]
        return torch.cat([self.durations[:, :-1], longest, longest], 1)

    def last(self) -> Tensor:
        """`closed`, for a row's last segment."""
        return (
            self.closed() if self.survival is None else torch.cat([self.survival, self.survival[:, -1:]], 1)
        )

    def opened(self) -> "Lengths":
        """The same scores for rows whose last segment may go on.

        With a tail they are a law, so the lengths that it may yet reach are summed. Without, it gets the
        best of their scores.
        """
        if self.survival is not None:
            return self
        if self.tail is None:
            return self._replace(survival=self.durations.flip(1).cummax(1).values.flip(1))
        # Windows of growing stride, because logcumsumexp has NaN gradients at -inf.
        sums, D, stride = self.durations, self.durations.shape[1], 1
        starts, window = (torch.arange(n, device=sums.device) for n in (D, min(D, _WINDOW)))
        while stride < D:
            padded = torch.nn.functional.pad(sums, (0, 1), value=-inf)
            sums = _log_sum(padded[:, (starts[:, None] + stride * window).clamp(max=D)], 2)[0]
            stride *= _WINDOW
        return self._replace(survival=sums)


class Counts(NamedTuple):
    """Each row's log-partition, and how often it expects to use each score."""

    total: Tensor  # [B]
    emissions: Tensor  # [B,T,K], the marginals
    transitions: Tensor  # [B,K,K] if they are shared, else [B,T,K,K]
    start: Tensor  # [B,K]
    end: Tensor  # [B,K]
    durations: Tensor  # [B,K,D]
    tail: Tensor  # [B,K,2]
    survival: Tensor  # [B,K,D]
