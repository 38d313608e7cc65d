"""The estimators of discrete laws: moves, durations and symbols."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from scipy.sparse import csc_array
from torch import Tensor

from pmmtorch.em.corpus import Batch
from pmmtorch.heads import HMM
from pmmtorch.heads.durations import Durations
from pmmtorch.nets import Bigram

_NEVER = -1e4  # log 0, in weights that a one-hot context multiplies: 0 · -inf would be NaN.
# Moves and durations that do not underflow keep the scan on its fastest kernel.
_LEAST_MOVE = -230.0
_LEAST_PRIOR = 1e-30


def previous_symbols(values: Tensor, vocab_size: int) -> Tensor:
    """For ids `[B,T]`, the id before each, and `vocab_size` before the first."""
    return F.pad(values[:, :-1], (1, 0), value=vocab_size)


def tied(counts: ndarray, num_latent: int, pairs: int | None, axis: int) -> ndarray:
    """Give each state along `axis` the mean counts of the states of its tag. Likewise along the axis of the
    previous state, `pairs`, whose last entry is the start."""
    if num_latent == 1:
        return counts
    counts = counts.copy()
    for part in [counts.swapaxes(axis, 0)] + ([] if pairs is None else [counts.swapaxes(pairs, 0)[:-1]]):
        part[:] = part.reshape(-1, num_latent, *part.shape[1:]).mean(1).repeat(num_latent, 0)
    return counts


def as_array(values: Tensor) -> ndarray:
    return values.detach().to("cpu", torch.float64).numpy()


class Frequencies:
    """Log-probabilities `law` along one axis. Each law also counts `prior` observations, spread evenly over
    the outcomes that it started with; the other outcomes stay impossible."""

    def __init__(self, prior: float, axis: int = -1) -> None:
        self.prior, self.axis = prior, axis

    def take(self, logits: ndarray) -> None:
        shifted = logits - logits.max(self.axis, keepdims=True)
        self.law, self.possible = (
            shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True)),
            logits > -inf,
        )
        if np.isnan(self.law).any():
            raise ValueError("the head's laws hold NaN or a row of zeros, so EM cannot start from them")
        self.pseudo_counts = self.prior * self.possible / self.possible.sum(self.axis, keepdims=True)

    def zeros(self) -> ndarray:
        return np.zeros(self.law.shape)

    def update(self, counts: ndarray) -> None:
        """Where nothing was counted, the law stays as it is."""
        counts = np.maximum(counts, 0) * self.possible + self.pseudo_counts
        total = counts.sum(self.axis, keepdims=True)
        self.law = np.where(total > 0, np.log(counts / total), self.law)

    def log_prior(self) -> float:
        return float((self.pseudo_counts * self.law).sum(where=self.possible)) if self.prior else 0.0


class Moves(Frequencies):
    """A head's moves as a table `[C,S+1,S+1]`. C is 1, or with a `Bigram` each previous symbol and none."""

    def __init__(self, head: Any, prior: float) -> None:
        super().__init__(prior)
        self.head, model = head, head.observation_model
        self.contexts = model.vocab_size + 1 if isinstance(model, Bigram) else 1
        self.stays = np.eye(head.num_states + 1, dtype=bool) & (head.max_duration is not None)
        self.stays[-1, -1] = False

    def begin(self, afresh: bool) -> None:
        """Make all legal moves equally likely, or read the head's table without what a network adds to it."""
        head, like = self.head, next(self.head.parameters())
        if afresh:
            table = head._normalise(like.new_zeros(self.contexts, *self.stays.shape))
        elif isinstance(head, HMM):
            table = head.moves()[None]
        else:
            contexts = torch.eye(self.contexts, head.past.output_size)
            contexts[-1] = 0
            table = head.moves(contexts.to(like)[None])[0]
            table = table.masked_fill(table < _NEVER / 2, -inf)
        logits = np.where(self.stays, -inf, as_array(table))
        self.take(np.where(logits > -inf, 0, logits) if afresh else logits)
        self.scores = np.where(
            self.stays, 0, self.law
        )  # Durations say how long a tag stays, at no other cost.

    def update(self, counts: ndarray) -> None:
        super().update(counts)
        self.scores = np.where(self.stays, 0, self.law)
        np.maximum(self.scores, _LEAST_MOVE, out=self.scores, where=self.possible)

    def write(self) -> None:
        table = torch.from_numpy(np.where(self.stays, 0, self.law))
        # The head masks its illegal moves itself, and weight decay would turn a weight of -inf into NaN.
        like = next(self.head.parameters()).new_zeros(table.shape)
        table = table.masked_fill(self.head._normalise(like).isinf().cpu(), 0)
        if isinstance(self.head, HMM):
            self.head.transitions.weight.copy_(table[0])
            return
        network, table = self.head.transition_network, table.flatten(1)
        network.column.weight.zero_()
        network.pair.weight.zero_()
        if len(table) > 1:
            table = table.clamp(min=_NEVER)
            network.pair.weight.copy_((table[:-1] - table[-1]).T)
        network.pair.bias.copy_(table[-1])


class Lengths(Frequencies):
    """A semi-Markov head's durations `[K,D]` (part 0) or their tail `[K,2]` (part 1)."""

    def __init__(self, head: Any, prior: float, part: int) -> None:
        super().__init__(max(prior, _LEAST_PRIOR))
        self.head, self.part = head, part
        self.weight = (head.durations.lengths, head.durations.tail)[part].weight

    def begin(self, afresh: bool) -> None:
        durations = self.head.durations
        if afresh:
            durations = Durations(len(self.weight), self.head.max_duration, True).to(self.weight.device)
        self.take(as_array(durations.scores(self.head.legal(self.weight))[self.part]))

    def write(self) -> None:
        self.weight.copy_(torch.from_numpy(self.law))


class _Rows(NamedTuple):
    ids: ndarray  # [B,T], each position's row of the table, with its first two axes as one
    used: ndarray  # [U], the distinct rows
    tally: Any  # [U,B·T], sparse: which of them each position has


class Symbols(Frequencies):
    """The table of a `Categorical`, `[1,V,1,S]`, or of a `Bigram`, `[V+1,V,S+1,S]`."""

    components = 1

    def __init__(self, model: Any, values: Tensor, prior: float, tie: int) -> None:
        super().__init__(prior, axis=1)
        self.values, self.tie, self.is_pairwise = values, tie, isinstance(model, Bigram)
        self.weight = model.logits.weight if self.is_pairwise else model.law.base.weight[None, :, None]

    def begin(self, afresh: bool) -> None:
        self.take(np.zeros(self.weight.shape) if afresh else as_array(self.weight))

    def read(self, batch: Batch) -> _Rows:
        values, size = self.values.take(batch.places), self.weight.shape[1]
        ids = (values + size * previous_symbols(values, size) if self.is_pairwise else values).numpy()
        is_used = np.bincount(ids.ravel()) > 0
        entries = np.ones(ids.size), (is_used.cumsum() - 1).take(ids.ravel()), np.arange(ids.size + 1)
        return _Rows(ids, np.flatnonzero(is_used), csc_array(entries))

    def score(self, rows: _Rows, terms: ndarray) -> None:
        table = self.law.reshape(-1, *self.law.shape[2:], 1)
        if self.is_pairwise:  # Cut down first, as `take` would copy the whole of a strided table.
            table[rows.used, :-1].take(rows.tally.indices.reshape(rows.ids.shape), 0, terms, "clip")
            terms[:, 0] = table[rows.ids[:, 0], -1:]
        else:
            table.take(rows.ids, 0, terms, "clip")

    def count(self, counts: ndarray, rows: _Rows, weights: ndarray) -> None:
        counts = counts.reshape(-1, *counts.shape[2:], 1)
        if self.is_pairwise:
            np.add.at(counts[:, -1], rows.ids[:, 0], weights[:, 0, 0])
            weights[:, 0] = 0
        sums = rows.tally @ weights.reshape(rows.ids.size, -1)
        counts[rows.used, : weights.shape[2]] += sums.reshape(-1, *weights.shape[2:])

    def update(self, counts: ndarray) -> None:
        super().update(tied(counts, self.tie, 2 if self.is_pairwise else None, 3))

    def write(self) -> None:
        self.weight.copy_(torch.from_numpy(self.law))
