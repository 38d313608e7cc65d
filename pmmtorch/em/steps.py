"""The E-step and the M-step. Expected counts are the gradients of the scan's log-partition.

Each estimator holds one kind of law in float64 on the CPU, and touches the head only in `write`. It replaces
its tensors and never changes them, so a shallow copy keeps a result.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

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
    counts: list[Tensor]


class _Prepared(NamedTuple):
    batch: Batch
    observations: Any
    forbidden: Tensor | None  # [B,T,S]
    symbols: tuple[Tensor, Tensor] | None  # previous [B·T] and last [B], if the moves read them
    terms: Tensor  # Room for log q(y_t, component | previous state, state), [B,T,S or 1,S,M].


class Steps:
    """EM steps for a head's family on one corpus. Call them without gradients."""

    def __init__(self, head: Any, corpus: Corpus, prior: float, tie_latent: bool) -> None:
        self.head, model, states = head, head.observation_model, head.num_states
        kind: Any = Normals if isinstance(model, Gaussian) else Symbols
        self.emitter = kind(model, corpus.values, prior, head.num_latent if tie_latent else 1)
        self.moves = Moves(head, prior)
        self.lengths = [] if head.max_duration is None else [Lengths(head, prior, part) for part in (0, 1)]
        self.estimators = [self.emitter, self.moves, *self.lengths]
        shape = torch.Size([states if self.emitter.is_pairwise else 1, states, self.emitter.components])
        batches = list(corpus.batches(shape.numel()))
        room = torch.empty(max(batch.places.numel() for batch in batches), *shape, dtype=torch.float64)
        self.batches = [self._prepare(corpus, batch, room) for batch in batches]

    def _prepare(self, corpus: Corpus, batch: Batch, room: Tensor) -> _Prepared:
        places, forbidden, symbols = batch.places, None, None
        values = corpus.values.index_select(0, places.flatten()).unflatten(0, places.shape)
        if corpus.allowed is not None and not (allowed := corpus.allowed[places]).all():
            forbidden = ~allowed.repeat_interleave(self.head.num_latent, 2)
        if self.moves.contexts > 1:
            symbols = previous_symbols(values, self.moves.contexts - 1).flatten(), values[:, -1]
        terms = room[: places.numel()].unflatten(0, places.shape)
        return _Prepared(batch, self.emitter.read(values, batch.live), forbidden, symbols, terms)

    def expect(self, guess: Guess | None = None, count: bool = True) -> Expectation:
        """The E-step, with the model's own observation laws or a guess in their place."""
        total, counts = 0.0, [estimator.zeros() for estimator in self.estimators]
        for data in self.batches:
            terms, share = data.terms, None
            if guess is None:
                self.emitter.score(data.observations, terms)
            else:
                guessed, share = guess(data.batch.places)
                terms.copy_(guessed)
            is_mixed = terms.shape[-1] > 1
            emitted = terms.logsumexp(-1) if is_mixed else terms[..., 0]
            shares = terms.sub_(emitted[..., None]).exp_() if is_mixed and count else None
            value, gradients = self._sweep(data, self._scores(data, emitted), count)
            total += value
            if count:
                weights = self._count_moves(data, gradients, counts)[..., None]
                weights = weights if shares is None else shares.mul_(weights)
                self.emitter.count(
                    counts[0], data.observations, weights if share is None else weights * share
                )
        return Expectation(total, counts)

    def _scores(self, data: _Prepared, emitted: Tensor) -> list[Tensor]:
        """The emissions, moves, start and end of the clamped chain. They overwrite `emitted`."""
        table = self.moves.scores()
        moves, start, end = table[0, :-1, :-1], table[-1, -1, :-1], table[0, :-1, -1]
        if data.symbols is not None:
            previous, last = data.symbols
            moves, end = table[:, :-1, :-1].index_select(0, previous).view_as(emitted), table[last, :-1, -1]
        emissions = emitted[:, :, 0]
        if self.emitter.is_pairwise:
            start, emissions = start + emissions[:, 0], emitted.new_zeros(emissions.shape)
            moves = emitted.add_(moves)
        if data.forbidden is not None:
            emissions.masked_fill_(data.forbidden, -inf)
        return [emissions, moves, start, end if self.head.has_stop else torch.zeros_like(end)]

    def _sweep(self, data: _Prepared, scores: list[Tensor], count: bool) -> tuple[float, tuple[Tensor, ...]]:
        """The batch's log-likelihood, and its gradient in the scores and then in the durations."""
        leaves = [x.detach().requires_grad_(count) for x in (*scores, *(part.law for part in self.lengths))]
        with torch.enable_grad():
            chain: Any = Chain(leaves[0], leaves[1], leaves[2], leaves[3], data.batch.live)
            if self.lengths:
                chain = SemiMarkovChain(chain, leaves[4], leaves[5], censored=not self.head.has_stop)
            rows = chain.log_partition()
            total = rows.sum()
        if not (value := total.item()) > -inf:
            raise ValueError(
                f"sequence {int(data.batch.rows[rows.argmin()])} is impossible: its known or allowed "
                "tags break the tag scheme, or the starting model gives it probability 0"
            )
        return value, torch.autograd.grad(total, leaves) if count else ()

    def _count_moves(self, data: _Prepared, gradients: tuple[Tensor, ...], counts: list[Tensor]) -> Tensor:
        """Add up moves and durations. Returns the weight `[B,T,S or 1,S]` of each observation law."""
        states, pairs, start, end, *lengths = gradients
        for so_far, more in zip(counts[2:], lengths, strict=True):
            so_far += more
        table, is_pairwise = counts[1], self.emitter.is_pairwise
        table[-1, -1, :-1].add_(start.sum(0) if is_pairwise else start)
        if data.symbols is None:
            table[0, :-1, :-1].add_(pairs.sum((0, 1)) if is_pairwise else pairs)
            table[0, :-1, -1].add_(end)
        else:
            table[:, :-1, :-1].index_add_(0, data.symbols[0], pairs.flatten(0, 1))
            table[:, :-1, -1].index_add_(0, data.symbols[1], end)
        if not is_pairwise:
            return states[:, :, None]
        pairs[:, 0, 0] = start  # No move enters the first position, so its weights are free to hold these.
        return pairs

    def maximise(self, counts: list[Tensor]) -> None:
        """The M-step. With fewer counts than estimators, the last estimators stay as they are."""
        for estimator, counted in zip(self.estimators, counts, strict=False):
            estimator.update(counted)

    def log_prior(self) -> float:
        return sum(estimator.log_prior() for estimator in self.estimators)
