"""The E-step and the M-step. Expected counts are the gradients of the scan's log-partition."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pmmtorch.em.corpus import Batch, Corpus
from pmmtorch.em.normals import Normals
from pmmtorch.em.tables import Lengths, Moves, Symbols
from pmmtorch.nets import Gaussian

Guess = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From places `[B,T]` to scores that stand in for the observation laws, and the share `[B,T,S,1]` of each
position that those laws should count. The scores are `[B,T,S,M]`."""


class Expectation(NamedTuple):
    """`log q(observations, allowed tags)`, and the expected counts of each of the estimators."""

    log_likelihood: float
    counts: list[Tensor]


class _Prepared(NamedTuple):
    batch: Batch
    observations: Any
    forbidden: Tensor | None  # [B,T,S]
    symbols: tuple[Tensor, Tensor] | None  # previous [B,T] and last [B], if the moves read them


class Steps:
    """EM steps on a float64 head, which they change. Call them without gradients."""

    def __init__(self, head: Any, corpus: Corpus, prior: float, tie_latent: bool) -> None:
        self.head, model = head, head.observation_model
        kind: Any = Normals if isinstance(model, Gaussian) else Symbols
        self.emitter = kind(model, prior, head.num_latent if tie_latent else 1)
        self.moves = Moves(head, prior)
        self.lengths = [] if head.max_duration is None else [Lengths(head, prior, part) for part in (0, 1)]
        self.estimators = [self.emitter, self.moves, *self.lengths]
        width = head.num_states * self.emitter.components * (head.num_states + 1) ** self.emitter.is_pairwise
        self.batches = [self._prepare(corpus, batch) for batch in corpus.batches(width)]

    def _prepare(self, corpus: Corpus, batch: Batch) -> _Prepared:
        device, forbidden, symbols = self.moves.stays.device, None, None
        values = corpus.values[batch.places].to(device)
        if corpus.allowed is not None and not (allowed := corpus.allowed[batch.places]).all():
            forbidden = ~allowed.to(device).repeat_interleave(self.head.num_latent, 2)
        if isinstance(self.emitter, Symbols) and self.emitter.is_pairwise:
            symbols = self.emitter.previous(values), values[:, -1]
        batch = batch._replace(live=None if batch.live is None else batch.live.to(device))
        return _Prepared(batch, self.emitter.read(values, batch.live), forbidden, symbols)

    def _chain(self, data: _Prepared, terms: Tensor, table: Tensor) -> Any:
        """The head's chain, clamped, from its moves `[C,S+1,S+1]` and the emitter's terms."""
        emissions = terms.squeeze(-1) if terms.shape[-1] == 1 else terms.logsumexp(-1)
        if data.symbols is None:
            moves, end = table[0, :, :-1], table[0, :-1, -1]
        else:
            previous, last = data.symbols
            moves = table[:, :, :-1].index_select(0, previous.flatten()).unflatten(0, previous.shape)
            end = table[last, :-1, -1]
        if self.emitter.is_pairwise:
            moves, first = (moves + emissions).split(self.head.num_states, 2)
            start, emissions = first[:, 0, 0], first.new_zeros(first[:, :, 0].shape)
        else:
            moves, start = moves[:-1], moves[-1]
        if data.forbidden is not None:
            emissions = emissions.masked_fill(data.forbidden, -inf)
        return self.head.assemble(
            emissions, moves, start, end if self.head.has_stop else None, data.batch.live
        )

    def expect(self, guess: Guess | None = None, count: bool = True) -> Expectation:
        """The E-step, with the model's own observation laws or a guess in their place."""
        table, total = self.moves.table().requires_grad_(), 0.0
        counts = [self.emitter.zeros(), torch.zeros_like(table)]
        counts += [torch.zeros_like(part.weight) for part in self.lengths]
        for data in self.batches:
            if guess is None:
                terms, share = self.emitter.terms(data.observations), None
            else:
                terms, share = (part.to(table) for part in guess(data.batch.places))
                if self.emitter.is_pairwise:
                    terms, share = terms[:, :, None].expand(-1, -1, table.shape[1], -1, -1), share[:, :, None]
            with torch.set_grad_enabled(count):
                chain = self._chain(data, terms.requires_grad_(), table)
                rows = chain.log_partition()
                value = rows.sum()
            if not value > -inf:
                raise ValueError(
                    f"sequence {int(data.batch.rows[rows.argmin()])} is impossible: its known or allowed "
                    "tags break the tag scheme, or the starting model gives it probability 0"
                )
            total += float(value)
            if count:
                lengths = [chain.durations, chain.tail] if self.lengths else []
                weights, *others = torch.autograd.grad(value, [terms, table, *lengths])
                self.emitter.count(
                    counts[0], data.observations, weights if share is None else weights * share
                )
                for so_far, more in zip(counts[1:], others, strict=True):
                    so_far += more.clamp(min=0)
        return Expectation(total, counts)

    def maximise(self, counts: list[Tensor]) -> None:
        """The M-step. With fewer counts than estimators, the last estimators stay as they are."""
        for estimator, counted in zip(self.estimators, counts, strict=False):
            estimator.update(counted)

    def log_prior(self) -> float:
        return sum(estimator.log_prior() for estimator in self.estimators)
