"""One HMM, for sentences of every length, with the posterior of a simple CRF."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from pmmtorch.equivalence.twins import Twin, check_mean_length
from pmmtorch.heads import Head, Potentials
from pmmtorch.nets.layers import State, widen


class HMMTwin(Twin):
    """The HMM of a head with shared transitions, whose features read one observation each. Call `fit` first.

    With `U(j, y)` the softmax of the source's emission scores, it emits `q(y | j) = r(y) U(j, y) / mass_j`.
    With latent states, read state for tag throughout.
    """

    moves: Tensor  # [K+1,K+1], log q(next tag or stop | tag): row K is the start, column K the stop
    log_mass: Tensor  # [K]

    def __init__(self, source: Head) -> None:
        super().__init__(source, None)
        size = self.num_states
        self.register_buffer("moves", torch.zeros(size + 1, size + 1))
        self.register_buffer("log_mass", torch.zeros(size))

    def log_shares(self, features: Tensor) -> Tensor:
        """`log U`, `[B,T,K]`."""
        return widen(self.source.potentials(features, None).emissions).log_softmax(2)

    @torch.no_grad()
    def fit(self, features: Tensor, log_mass: Tensor, mean_length: float) -> None:
        """Solve for the law of the tags.

        Args:
            features: any `[B,T,D]`; they serve to ask the source for its transitions.
            log_mass: `[K]`, at least `log Σ_y r(y) U(j, y)`. Any excess goes to a reject symbol.
            mean_length: of the tag sequences.
        """
        check_mean_length(mean_length)
        chain = self.source(features[:1, :1])
        chain = chain if self.is_markov else chain.chain
        weights = (chain.start[0], chain.transitions, chain.end[0], log_mass)
        start, transitions, end, mass = (weight.double().cpu() for weight in weights)
        moves = _homogeneous_moves(start + mass, transitions + mass, end, mean_length)
        self.moves, self.log_mass = moves.to(chain.emissions), log_mass.to(chain.emissions)

    def potentials(
        self, features: Any, live: Tensor | None, observations: Any = None, state: State | None = None
    ) -> Potentials:
        moves = self.moves
        return Potentials(self.log_shares(features) - self.log_mass, moves[:-1, :-1], moves[-1, :-1], ())

    def end_scores(self, state: State) -> Tensor:
        return self.moves[:-1, -1]


def _homogeneous_moves(start: Tensor, transitions: Tensor, end: Tensor, mean_length: float) -> Tensor:
    """The Markov chain, with a stop, in which a path of n tags has probability ∝ `sⁿ exp(score)`.

    With `M = exp(transitions)`, `g = (I - sM)⁻¹ exp(end)` sums all the ways to finish from each tag, and
    `q(j|i) = s M(i,j) g_j / g_i`. The mean length grows with `s`, so bisection finds it.
    """
    size, first = len(start), start.softmax(0)
    transitions, end = transitions - transitions.max(), end - end.max()
    low, high = -50.0, 300.0  # Bounds on log s. The lower one is always a solution.
    for _ in range(48):
        middle = (low + high) / 2
        walks = _all_walks((transitions + middle).exp())
        finishes = walks @ end.exp()
        is_short = first @ walks @ finishes < mean_length * (first @ finishes)
        low, high = (middle, high) if is_short else (low, middle)
    log_g = (_all_walks((transitions + low).exp()) @ end.exp()).log()
    moves = start.new_full((size + 1, size + 1), -math.inf)
    moves[:-1, :-1] = low + transitions + log_g - log_g[:, None]
    moves[:-1, -1], moves[-1, :-1] = end - log_g, (start + log_g).log_softmax(0)
    if not moves.logsumexp(1).abs().max() < 1e-9:
        raise ValueError(
            "cannot solve for an HMM: the transition scores are not finite, or too far apart for float64"
        )
    return moves


def _all_walks(matrix: Tensor) -> Tensor:
    """`I + M + M² + ...` for a non-negative `M`, or NaN if that diverges.

    Eliminating one tag at a time only adds positive terms, so even the smallest entries keep their relative
    precision. A library solver's pivoting loses them, and their logarithms are needed.
    """
    walks = matrix.clone()
    for tag in range(len(walks)):
        loop = float(walks[tag, tag])
        if not loop < 1:
            return walks.fill_(math.nan)
        walks.addr_(walks[:, tag] / (1 - loop), walks[tag].clone())
    walks.diagonal().add_(1)
    return walks
