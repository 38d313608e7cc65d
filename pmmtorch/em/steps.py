"""The E-step and the M-step. Expected counts are the gradients of the scan's log-partition.

Each estimator holds one kind of law, and changes the head only in `write`. It replaces its arrays and never
changes them, so a shallow copy keeps a result. They are NumPy's, whose calls cost a third of torch's: on a
small problem, that is most of an iteration.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from math import inf
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, from_numpy

from pmmtorch import scan
from pmmtorch.chain import Chain, SemiMarkovChain
from pmmtorch.em.corpus import Batch, Corpus
from pmmtorch.em.normals import Normals
from pmmtorch.em.tables import Lengths, Moves, Symbols, previous_symbols
from pmmtorch.nets import Gaussian

Guess = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From places `[B,T]` to scores `[B,T,1,S,M]` that stand in for the observation laws, and the share
`[B,T,1,S,1]` of each position that those laws should count."""


class Expectation(NamedTuple):
    """`log q(observations, allowed tags)`, and the expected counts of each of the estimators."""

    log_likelihood: float
    counts: list[ndarray]


class _Prepared(NamedTuple):
    batch: Batch
    observations: Any
    forbidden: ndarray | None  # [B,T,S]
    symbols: tuple[ndarray, ndarray] | None  # previous [B,T] and last [B], if the moves read them
    lasts: ndarray  # [B], each row's last live position, in [B·T]
    terms: ndarray  # Room for log q(y_t, component | previous state, state), [B,T,S or 1,S,M].


class Steps:
    """EM steps for a head's family on one corpus. Call them without gradients or NumPy's warnings."""

    def __init__(self, head: Any, corpus: Corpus, prior: float, tie_latent: bool) -> None:
        self.head, model, states = head, head.observation_model, head.num_states
        kind: Any = Normals if isinstance(model, Gaussian) else Symbols
        self.emitter = kind(model, corpus.values, prior, head.num_latent if tie_latent else 1)
        self.moves = Moves(head, prior)
        self.lengths = [] if head.max_duration is None else [Lengths(head, prior, part) for part in (0, 1)]
        self.estimators = [self.emitter, self.moves, *self.lengths]
        shape = torch.Size([states if self.emitter.is_pairwise else 1, states, self.emitter.components])
        batches = list(corpus.batches(shape.numel()))
        room = np.empty((max(batch.places.numel() for batch in batches), *shape))
        self.batches = [self._prepare(corpus, batch, room) for batch in batches]

    def _prepare(self, corpus: Corpus, batch: Batch, room: ndarray) -> _Prepared:
        (B, T), forbidden, symbols = batch.places.shape, None, None
        if corpus.allowed is not None and not (allowed := corpus.allowed[batch.places].numpy()).all():
            forbidden = ~allowed.repeat(self.head.num_latent, 2)
        if self.moves.contexts > 1:
            values = corpus.values.take(batch.places)
            symbols = previous_symbols(values, self.moves.contexts - 1).numpy(), values[:, -1].numpy()
        lasts = np.arange(-1, B * T - 1, T) + corpus.lengths[batch.rows].numpy()
        terms = room[: B * T].reshape(B, T, *room.shape[1:])
        return _Prepared(batch, self.emitter.read(batch), forbidden, symbols, lasts, terms)

    def expect(self, guess: Guess | None = None, count: bool = True) -> Expectation:
        """The E-step, with the model's own observation laws or a guess in their place."""
        total, counts = 0.0, [estimator.zeros() for estimator in self.estimators]
        for data in self.batches:
            terms, share = data.terms, None
            if guess is None:
                self.emitter.score(data.observations, terms)
            else:
                terms[:], share = (part.numpy() for part in guess(data.batch.places))
            is_mixed = terms.shape[-1] > 1
            p = self._potentials(data, _soften(terms) if is_mixed else terms[..., 0])
            rows, *gradients = (part.numpy() for part in self._sweep(p, count))
            total += float(rows.sum())
            if not total > -inf:
                raise ValueError(
                    f"sequence {int(data.batch.rows[rows.argmin()])} is impossible: its known or allowed "
                    "tags break the tag scheme, or the starting model gives it probability 0"
                )
            if count:
                weights = self._count_moves(data, gradients, counts)[..., None]
                weights = np.multiply(terms, weights, out=terms) if is_mixed else weights
                self.emitter.count(
                    counts[0], data.observations, weights if share is None else weights * share
                )
        return Expectation(total, counts)

    def _potentials(self, data: _Prepared, emitted: ndarray) -> scan.Potentials:
        """The scores of the clamped chain. They overwrite `emitted`."""
        table = self.moves.scores
        moves, start, end = table[0, :-1, :-1].copy(), table[-1, -1, :-1], table[0, :-1, -1].copy()
        if data.symbols is not None:
            previous, last = data.symbols
            moves, end = table[:, :-1, :-1].take(previous, 0), table[last, :-1, -1]
        emissions = emitted[:, :, 0]
        if self.emitter.is_pairwise:
            start, emissions = start + emissions[:, 0], np.zeros(emissions.shape)
            moves = np.add(emitted, moves, out=emitted)
        if data.forbidden is not None:
            np.putmask(emissions, data.forbidden, -inf)
        scores = from_numpy(emissions), from_numpy(moves), from_numpy(start)
        return scan.Potentials(
            *scores, from_numpy(end) if self.head.has_stop else None, data.batch.live, None
        )

    def _sweep(self, p: scan.Potentials, count: bool) -> tuple[Tensor, ...]:
        """Each row's log-likelihood, and the gradients of their sum: in emissions, moves and durations."""
        if count and not self.lengths and (found := scan.expectations(p)):
            return found
        scores = p.emissions, p.transitions, *(from_numpy(part.law) for part in self.lengths)
        leaves = [x.requires_grad_(count) for x in scores]
        with torch.enable_grad():
            chain: Any = Chain(*p[:5])
            if self.lengths:
                chain = SemiMarkovChain(chain, leaves[2], leaves[3], censored=not self.head.has_stop)
            rows = chain.log_partition()
            return rows.detach(), *(torch.autograd.grad(rows.sum(), leaves) if count else ())

    def _count_moves(self, data: _Prepared, gradients: list[ndarray], counts: list[ndarray]) -> ndarray:
        """Add up moves and durations. Returns the weight `[B,T,S or 1,S]` of each observation law."""
        states, pairs, *lengths = gradients
        for so_far, more in zip(counts[2:], lengths, strict=True):
            so_far += more
        table, size = counts[1], states.shape[2]
        ends = states.reshape(-1, size).take(data.lasts, 0)
        table[-1, -1, :-1] += states[:, 0].sum(0)
        if data.symbols is None:
            table[0, :-1, :-1] += pairs if pairs.ndim == 2 else np.einsum("btij->ij", pairs)
            table[0, :-1, -1] += ends.sum(0)
        else:
            previous, flat = from_numpy(data.symbols[0]).flatten(), from_numpy(pairs).flatten(0, 1)
            table[:, :-1, :-1] += flat.new_zeros(len(table), size, size).index_add_(0, previous, flat).numpy()
            np.add.at(table[:, :-1, -1], data.symbols[1], ends)
        if not self.emitter.is_pairwise:
            return states[:, :, None]
        pairs[:, 0, 0] = states[:, 0]  # No move enters the first position, so there is room for these.
        return pairs

    def maximise(self, counts: list[ndarray]) -> None:
        """The M-step. With fewer counts than estimators, the last estimators stay as they are."""
        for estimator, counted in zip(self.estimators, counts, strict=False):
            estimator.update(counted)

    def log_prior(self) -> float:
        return sum(estimator.log_prior() for estimator in self.estimators)


def _soften(terms: ndarray) -> ndarray:
    """Turn the scores of a mixture's components into their shares, in place; returns the mixture's score."""
    parts = np.moveaxis(terms, -1, 0)  # NumPy is slow to reduce along a short last axis.
    top = reduce(np.maximum, parts)
    for part in parts:
        part -= top
    np.exp(terms, out=terms)
    total = reduce(np.add, parts)
    for part in parts:
        part /= total
    return top + np.log(total)
