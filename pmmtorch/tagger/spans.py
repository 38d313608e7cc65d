"""The probability that exactly some words are one span of some type, for each kind of chain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
from numpy import logaddexp, ndarray

from pmmtorch import schemes
from pmmtorch.chain import LatentChain, SemiMarkovChain
from pmmtorch.heads.base import AnyChain
from pmmtorch.labels import Span, find_spans
from pmmtorch.tagger.loops import compiled

Scorer = Callable[[Span], float]


def span_scorers(chain: AnyChain, names: Sequence[str]) -> Callable[[int, int], Scorer]:
    """From a row of a chain that is padded on the right, and its length, to the scorer of its spans."""
    if isinstance(chain, SemiMarkovChain):
        return partial(_Segments, chain, tuple(names))
    if isinstance(chain, LatentChain):  # The states are Markov, and each goes by the name of its tag.
        names, chain = [name for name in names for _ in range(chain.num_latent)], chain.chain
    marginals, pairs = chain.marginals().cpu().numpy(), chain.pair_marginals().cpu().numpy()
    return lambda row, length: partial(_markov, tuple(names), marginals[row, :length], pairs[row, :length])


def _markov(names: tuple[str, ...], marginals: ndarray, pairs: ndarray, span: Span) -> float:
    """The posterior is a Markov chain, so follow the mass that opens the span, stays in it, and leaves it.

    Args:
        marginals: [T,K].
        pairs: [T,K,K], the law of each tag and the one before it.
    """
    joins = _joins(names)
    mass = (pairs[span.start] * ~joins).sum(0) if span.start else marginals[0]
    mass = mass.astype(np.float64) * _has_type(names, span.label)
    for position in range(span.start + 1, min(span.end + 1, len(pairs))):
        before = pairs[position].sum(1, dtype=np.float64)
        share = np.divide(mass, before, out=np.zeros_like(mass), where=before > 0)
        mass = share @ (pairs[position] * (joins if position < span.end else ~joins))
    return min(float(mass.sum()), 1.0)


class _Segments:
    """One row of a semi-Markov chain, as log messages `[K,D+1]` on a tag and the age of its run."""

    def __init__(self, chain: SemiMarkovChain, names: tuple[str, ...], row: int, length: int) -> None:
        p, lengths = chain._scores()
        own = p._replace(transitions=p.transitions[row] if p.transitions.dim() == 4 else p.transitions)
        edges = (edge[row] for edge in p.edges())
        scores = p.emissions[row], own.moves(), *edges, lengths.closed(), lengths.last(), lengths.stay()
        self.emissions, moves, start, end, self.closed, last, self.stay = (
            tensor.cpu().double().numpy() for tensor in scores
        )
        self.moves = np.broadcast_to(moves, (*self.emissions.shape, len(names)))
        self.names, self.alphas = names, np.full((length, *last.shape), -np.inf)
        self.betas = np.empty_like(self.alphas)
        self.alphas[0, :, 0], self.betas[-1] = start + self.emissions[0], last + end[:, None]
        _sweep(self.alphas, self.betas, self.moves, self.emissions, self.closed, self.stay)
        self.total = logaddexp.reduce(self.alphas[0] + self.betas[0], None)

    def _forward(self, alpha: ndarray, position: int, allowed: ndarray) -> ndarray:
        scores = np.where(allowed, self.moves[position] + self.emissions[position], -np.inf)
        return _advance(alpha, scores, self.closed, self.stay)

    def __call__(self, span: Span) -> float:
        joins, first = _joins(self.names), span.start
        alpha = self._forward(self.alphas[first - 1], first, ~joins) if first else self.alphas[0]
        alpha = np.where(_has_type(self.names, span.label)[:, None], alpha, -np.inf)
        last = min(span.end, len(self.alphas) - 1)
        for position in range(first + 1, last + 1):
            alpha = self._forward(alpha, position, joins if position < span.end else ~joins)
        return min(float(np.exp(logaddexp.reduce(alpha + self.betas[last], None) - self.total)), 1.0)


@compiled
def _advance(alpha: ndarray, scores: ndarray, closed: ndarray, stay: ndarray) -> ndarray:
    """The next forward message, given the scores `[K,K]` of each move with its emission."""
    after, (size, ages) = alpha.copy(), alpha.shape
    for tag in range(size):
        after[tag, 0] = -np.inf
    for tag in range(size):
        leaving = -np.inf
        for age in range(ages):
            leaving = logaddexp(leaving, alpha[tag, age] + closed[tag, age])
            if age:
                after[tag, age] = alpha[tag, age - 1] + scores[tag, tag]
        after[tag, -1] = logaddexp(alpha[tag, -2], alpha[tag, -1]) + scores[tag, tag] + stay[tag]
        for other in range(size):
            if other != tag:
                after[other, 0] = logaddexp(after[other, 0], leaving + scores[tag, other])
    return after


@compiled
def _sweep(
    alphas: ndarray, betas: ndarray, moves: ndarray, emissions: ndarray, closed: ndarray, stay: ndarray
) -> None:
    """Fill the messages `[T,K,D+1]`, from the first forward one and the last backward one."""
    length, size, ages = alphas.shape
    scores = np.empty((size, size))
    for position in range(1, length):
        for tag, other in np.ndindex(size, size):
            scores[tag, other] = moves[position, tag, other] + emissions[position, other]
        after = _advance(alphas[position - 1], scores, closed, stay)
        for tag, age in np.ndindex(size, ages):
            alphas[position, tag, age] = after[tag, age]
    for position in range(length - 1, 0, -1):
        beta, move, emission = betas[position], moves[position], emissions[position]
        for tag in range(size):
            opening = -np.inf
            for other in range(size):
                if other != tag:
                    opening = logaddexp(opening, move[tag, other] + emission[other] + beta[other, 0])
            for age in range(ages):
                older = beta[tag, age + 1] if age < ages - 2 else beta[tag, -1] + stay[tag]
                staying = older + move[tag, tag] + emission[tag]
                betas[position - 1, tag, age] = logaddexp(closed[tag, age] + opening, staying)


@lru_cache(maxsize=4)
def _joins(names: Sequence[str]) -> ndarray:
    """[K,K], true for the moves that stay within a span."""
    return np.array([[schemes.continues(previous, tag) for tag in names] for previous in names])


@lru_cache(maxsize=256)
def _has_type(names: Sequence[str], label: str) -> ndarray:
    return np.array([find_spans([tag]) == [(label, 0, 1)] for tag in names])
