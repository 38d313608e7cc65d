"""Learned durations, which make any head semi-Markov."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from pmmtorch.chain import Chain, SemiMarkovChain
from pmmtorch.nets.layers import Table, widen
from pmmtorch.scan.semi import Lengths

MAX_DURATION = 100_000


class Hazards(NamedTuple):
    """Durations as float64 scores for one step at a time, by tag and age; age D stands for all past D.

    Those along a run add up to its score while it may still go on, so a forward message is the filter.
    """

    enter: ndarray  # [K]: of starting a run
    stay: ndarray  # [K,D+1]: of going on
    leave: ndarray  # [K,D+1]: of ending it before another run
    close: ndarray  # [K,D+1]: of ending the sequence


class Durations(nn.Module):
    """A score for each tag and length of its run, up to `max_duration`, which also stands for longer runs.

    Args:
        size: the number of tags.
        max_duration: D. Longer runs stay possible, with a geometric tail.
        normalised: whether each tag's lengths have a law, as a generative head needs, whose moves must then
            pass through `between_segments`. Otherwise the scores are free, and zero at first.
        censored: whether the head has no stop probability, so that a row's last segment may go on.
    """

    def __init__(self, size: int, max_duration: int, normalised: bool, censored: bool = False) -> None:
        super().__init__()
        if isinstance(max_duration, bool) or not isinstance(max_duration, int) or max_duration < 1:
            raise ValueError(f"max_duration must be a positive integer or None, got {max_duration!r}")
        if max_duration > MAX_DURATION:
            raise ValueError(
                f"max_duration must be at most {MAX_DURATION}, got {max_duration}; longer runs stay possible"
            )
        self.censored = censored
        self.lengths = Table(size, max_duration)
        self.tail = Table(size, 2) if normalised else None

    @torch.no_grad()
    def count(self, runs: Iterable[tuple[int, int]]) -> None:
        """Start a law from some runs' tags and lengths; from uniform, the gradient gets there too slowly."""
        (size, most), lasting = self.lengths.weight.shape, self.tail
        lengths, tail = np.full((size, most), 1 / most), np.full((size, 2), 0.5)
        for tag, length in runs:
            lengths[tag, min(length, most) - 1] += 1
            if length >= most:
                tail[tag] += length - most, 1
        self.lengths.weight.copy_(torch.from_numpy(lengths).log())
        if lasting is not None:
            lasting.weight.copy_(torch.from_numpy(tail).log())

    def scores(self, legal: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """`durations` and `tail` for `SemiMarkovChain`. A tag that `legal` does not let repeat lasts 1."""
        durations = widen(self.lengths.weight)
        if self.tail is None:
            return durations if torch.is_grad_enabled() else durations.detach(), None
        tail = widen(self.tail.weight)
        if legal is not None:
            single = ~legal.diagonal()[:-1, None]
            longer = torch.arange(durations.shape[1], device=legal.device) > 0
            durations = durations.masked_fill(single & longer, -math.inf)
            tail = torch.cat([tail[:, :1].masked_fill(single, -math.inf), tail[:, 1:]], 1)
        return durations.log_softmax(1), tail.log_softmax(1)

    @torch.no_grad()
    def hazards(self, legal: Tensor | None = None) -> Hazards:
        """`scores`, in the form that a stream needs."""
        lengths = Lengths._make([x if x is None else x.cpu().double() for x in (*self.scores(legal), None)])
        ongoing, beyond = lengths.opened().last(), lengths.stay()[:, None]
        onward = torch.cat([ongoing[:, :-1].diff(dim=1), beyond, beyond], 1)
        stay, leave = (
            x.where(ongoing > -math.inf, -math.inf).numpy() for x in (onward, lengths.closed() - ongoing)
        )
        return Hazards(ongoing[:, 0].numpy(), stay, leave, np.zeros_like(leave) if self.censored else leave)

    def forward(self, chain: Chain, legal: Tensor | None = None) -> SemiMarkovChain:
        """`chain` with these durations."""
        return SemiMarkovChain(chain, *self.scores(legal), self.censored)


def between_segments(moves: Tensor) -> Tensor:
    """Log-probabilities `[...,K+1,K+1]` of the next tag or stop, given that the segment ends.

    A tag's move to itself becomes 0, since the durations already say how likely it is to stay.
    """
    size = moves.shape[-1]
    same = torch.eye(size, dtype=torch.bool, device=moves.device)
    between = moves.masked_fill(same, -math.inf).log_softmax(-1)
    return between.masked_fill(same & (moves != -math.inf), 0)
