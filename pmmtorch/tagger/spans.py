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
        self.names, self.same = names, np.eye(len(names), dtype=bool)
        self.alphas, self.betas = [np.full_like(last, -np.inf)], [last + end[:, None]]
        self.alphas[0][:, 0] = start + self.emissions[0]
        for position in range(1, length):
            self.alphas.append(self._forward(self.alphas[-1], position))
            self.betas.append(self._backward(self.betas[-1], length - position))
        self.betas.reverse()
        self.total = logaddexp.reduce(self.alphas[0] + self.betas[0], None)

    def _forward(self, alpha: ndarray, position: int, allowed: ndarray | bool = True) -> ndarray:
        scores = np.where(allowed, self.moves[position] + self.emissions[position], -np.inf)
        leaving = logaddexp.reduce(alpha + self.closed, 1, keepdims=True)
        opening = logaddexp.reduce(np.where(self.same, -np.inf, leaving + scores), 0)
        older = alpha + scores.diagonal()[:, None]
        return np.column_stack([opening, older[:, :-2], logaddexp(older[:, -2], older[:, -1]) + self.stay])

    def _backward(self, beta: ndarray, position: int) -> ndarray:
        scores = self.moves[position] + self.emissions[position]
        opening = logaddexp.reduce(np.where(self.same, -np.inf, scores + beta[:, 0]), 1, keepdims=True)
        oldest = beta[:, -1] + self.stay
        older = np.column_stack([beta[:, 1:-1], oldest, oldest]) + scores.diagonal()[:, None]
        return logaddexp(self.closed + opening, older)

    def __call__(self, span: Span) -> float:
        joins, first = _joins(self.names), span.start
        alpha = self._forward(self.alphas[first - 1], first, ~joins) if first else self.alphas[0]
        alpha = np.where(_has_type(self.names, span.label)[:, None], alpha, -np.inf)
        last = min(span.end, len(self.alphas) - 1)
        for position in range(first + 1, last + 1):
            alpha = self._forward(alpha, position, joins if position < span.end else ~joins)
        return min(float(np.exp(logaddexp.reduce(alpha + self.betas[last], None) - self.total)), 1.0)


@lru_cache(maxsize=4)
def _joins(names: Sequence[str]) -> ndarray:
    """[K,K], true for the moves that stay within a span."""
    return np.array([[schemes.continues(previous, tag) for tag in names] for previous in names])


@lru_cache(maxsize=256)
def _has_type(names: Sequence[str], label: str) -> ndarray:
    return np.array([find_spans([tag]) == [(label, 0, 1)] for tag in names])
