"""The scores that define a chain, as every back end receives them."""

from math import inf, nan
from typing import NamedTuple

import torch
from torch import Tensor

UNKNOWN = -100
"""The tag of a position that is masked, or whose tag is not known."""


def row_stride(edge: Tensor | None) -> int:
    """K for start or end scores [B,K], and 0 when rows share them."""
    return 0 if edge is None or edge.dim() == 1 else edge.shape[1]


def _previous(live: Tensor) -> Tensor:
    index = torch.arange(live.shape[1], device=live.device).where(live, -1)
    return torch.nn.functional.pad(index, (1, 0), value=-1)[:, :-1].cummax(1).values


class Potentials(NamedTuple):
    """Log-potentials of one floating dtype, on one device, with shapes already checked.

    Kernels take them as they are. The methods spell out what the optional fields mean.
    """

    emissions: Tensor  # [B,T,K]
    transitions: Tensor  # [K,K] or [B,T,K,K], indexed [from, to]
    start: Tensor | None  # [K] or [B,K]
    end: Tensor | None  # [K] or [B,K]
    mask: Tensor | None  # [B,T] bool
    legal: Tensor | None  # [K+1,K+1] bool; index K is the boundary of the sequence

    def to(self, dtype: torch.dtype) -> "Potentials":
        """The same scores in another floating dtype."""
        start, end = (None if x is None else x.to(dtype) for x in (self.start, self.end))
        return Potentials(
            self.emissions.to(dtype), self.transitions.to(dtype), start, end, self.mask, self.legal
        )

    def wide(self) -> "Potentials":
        """The same scores in float64, on devices that have it."""
        return self if self.emissions.is_mps else self.to(torch.float64)

    def contiguous(self) -> "Potentials":
        """The same scores laid out for a kernel."""
        for x in self:
            if x is not None and not x.is_contiguous():
                return Potentials._make([x if x is None else x.contiguous() for x in self])
        return self

    def live(self) -> Tensor:
        """The mask [B,T], which is all true by default."""
        if self.mask is None:
            return self.emissions.new_ones(self.emissions.shape[:2], dtype=torch.bool)
        return self.mask

    def edges(self) -> tuple[Tensor, Tensor]:
        """Start and end scores [B,K]: zero by default, and -inf where `legal` forbids."""
        B, _, K = self.emissions.shape
        start, end = (self.emissions.new_zeros(K) if x is None else x for x in (self.start, self.end))
        if self.legal is not None:
            start, end = start.where(self.legal[K, :K], -inf), end.where(self.legal[:K, K], -inf)
        return start.expand(B, K), end.expand(B, K)

    def edge_gradients(self, start: Tensor, end: Tensor) -> list[Tensor | None]:
        """Gradients [B,K] of the start and end scores, summed to the shapes those have."""
        pairs = ((self.start, start), (self.end, end))
        return [None if scores is None else grad.sum_to_size(scores.shape) for scores, grad in pairs]

    def moves(self) -> Tensor:
        """The transitions, with -inf where `legal` forbids."""
        return self.transitions if self.legal is None else self.transitions.where(self.legal[:-1, :-1], -inf)

    def nodes(self) -> Tensor:
        """Emissions [B,T,K] plus the start and end scores where they apply; 0 where masked."""
        live = self.live()
        scores = self.emissions
        if self.start is not None or self.end is not None or self.legal is not None:
            start, end = self.edges()
            count = live.cumsum(1, dtype=torch.int64)[..., None]
            scores = (
                scores + start[:, None].where(count == 1, 0) + end[:, None].where(count == count[:, -1:], 0)
            )
        return scores.where(live[..., None], 0)

    def previous(self) -> Tensor:
        """The index [B,T] of the last live position before each position, or -1."""
        return _previous(self.live())

    def following(self) -> Tensor:
        """The index [B,T] of the first live position after each position, or T."""
        return self.emissions.shape[1] - 1 - _previous(self.live().flip(1)).flip(1)

    def reversed(self) -> "Potentials":
        """The same chain read from its end."""
        transitions = self.transitions
        if transitions.dim() == 4:
            B, T, _ = self.emissions.shape
            rows = torch.arange(B, device=transitions.device)[:, None]
            transitions = transitions[rows, self.following().clamp(max=T - 1).flip(1)]
        mask = None if self.mask is None else self.mask.flip(1)
        legal = None if self.legal is None else self.legal.T
        return Potentials(self.emissions.flip(1), transitions.mT, self.end, self.start, mask, legal)

    def clamped(self, tags: Tensor) -> "Potentials":
        """The chain of the paths that agree with the known `tags`. A tag out of range gives NaN."""
        K = self.emissions.shape[2]
        tags = tags[..., None]
        unknown = tags == UNKNOWN
        emissions = self.emissions.where(unknown | (tags == torch.arange(K, device=tags.device)), -inf)
        return self._replace(emissions=emissions.where(unknown | ((tags >= 0) & (tags < K)), nan))
