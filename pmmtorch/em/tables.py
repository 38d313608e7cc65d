"""The estimators of discrete laws: moves, durations and symbols."""

from __future__ import annotations

from math import inf
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pmmtorch.heads import HMM
from pmmtorch.heads.durations import Durations
from pmmtorch.nets import Bigram

_NEVER = -1e4  # log 0, in weights that a one-hot context multiplies: 0 · -inf would be NaN.
_LEAST_PRIOR = 1e-30  # Durations that stay finite keep the scan on its fastest kernel.


def previous_symbols(values: Tensor, vocab_size: int) -> Tensor:
    """For ids `[B,T]`, the id before each, and `vocab_size` before the first."""
    return F.pad(values[:, :-1], (1, 0), value=vocab_size)


def tied(counts: Tensor, num_latent: int, *dims: int) -> Tensor:
    """Give each state, along these axes, the counts of all the states of its tag."""
    for dim in dims if num_latent > 1 else ():
        counts = counts.unflatten(dim, (-1, num_latent)).sum(dim + 1).repeat_interleave(num_latent, dim)
    return counts


class Frequencies:
    """Log-probabilities `law` along one axis. Each law also counts `prior` observations, spread evenly over
    the outcomes that it started with; the other outcomes stay impossible."""

    def __init__(self, prior: float, axis: int = -1) -> None:
        self.prior, self.axis = prior, axis

    def take(self, logits: Tensor) -> None:
        logits = logits.to("cpu", torch.float64)
        self.law, self.possible = logits.log_softmax(self.axis), logits > -inf
        if self.law.isnan().any():
            raise ValueError(
                "the head's present laws hold NaN or a row of zeros, so EM cannot start from them"
            )
        self.pseudo_counts = self.prior * self.possible.double() / self.possible.sum(self.axis, keepdim=True)

    def zeros(self) -> Tensor:
        return torch.zeros_like(self.law)

    def pool(self, counts: Tensor) -> Tensor:
        """Share counts among laws that are tied."""
        return counts

    def update(self, counts: Tensor) -> None:
        """Where nothing was counted, the law stays as it is."""
        counts = self.pool(self.pseudo_counts.addcmul(counts.clamp(min=0), self.possible))
        total = counts.sum(self.axis, keepdim=True)
        self.law = (counts / total).log_().where(total > 0, self.law)

    def log_prior(self) -> float:
        return float((self.pseudo_counts * self.law.nan_to_num(neginf=0)).sum()) if self.prior else 0.0


class Moves(Frequencies):
    """A head's moves as a table `[C,S+1,S+1]`. C is 1, or with a `Bigram` each previous symbol and none."""

    def __init__(self, head: Any, prior: float) -> None:
        super().__init__(prior)
        self.head, model = head, head.observation_model
        self.contexts = model.vocab_size + 1 if isinstance(model, Bigram) else 1
        self.stays = torch.eye(head.num_states + 1, dtype=torch.bool)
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
        table = table.cpu().masked_fill(self.stays & (head.max_duration is not None), -inf)
        self.take(torch.zeros_like(table).masked_fill(table == -inf, -inf) if afresh else table)

    def scores(self) -> Tensor:
        """With durations, they say how long a tag stays, so its move to itself is free."""
        return self.law if self.head.max_duration is None else self.law.masked_fill(self.stays, 0)

    def write(self) -> None:
        if isinstance(self.head, HMM):
            self.head.transitions.weight.copy_(self.scores()[0])
            return
        network, table = self.head.transition_network, self.scores().flatten(1)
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
            durations = Durations(*durations.lengths.weight.shape, True).to(self.weight.device)
        self.take(durations.scores(self.head.legal(self.weight))[self.part])

    def write(self) -> None:
        self.weight.copy_(self.law)


class Symbols(Frequencies):
    """The table of a `Categorical`, `[1,V,1,S]`, or of a `Bigram`, `[V+1,V,S+1,S]`."""

    components = 1

    def __init__(self, model: Any, values: Tensor, prior: float, tie: int) -> None:
        super().__init__(prior, axis=1)
        self.model, self.tie, self.is_pairwise = model, tie, isinstance(model, Bigram)
        self.weight = model.logits.weight if self.is_pairwise else model.law.base.weight[None, :, None]

    def begin(self, afresh: bool) -> None:
        self.take(torch.zeros_like(self.weight) if afresh else self.weight)

    def read(self, values: Tensor, live: Tensor | None) -> Tensor:
        """Each position's row of the table, with its first two axes as one."""
        size = self.weight.shape[1]
        return values + size * previous_symbols(values, size) if self.is_pairwise else values

    def score(self, rows: Tensor, terms: Tensor) -> None:
        table, previous = self.law.flatten(0, 1), terms.shape[2]
        torch.index_select(table[:, :previous, :, None], 0, rows.flatten(), out=terms.flatten(0, 1))
        if self.is_pairwise:
            terms[:, 0] = table[rows[:, 0], -1:, :, None]

    def count(self, counts: Tensor, rows: Tensor, weights: Tensor) -> None:
        counts, weights = counts.flatten(0, 1), weights[..., 0]
        if self.is_pairwise:
            counts[:, -1].index_add_(0, rows[:, 0], weights[:, 0, 0])
            weights[:, 0] = 0
        later = counts[:, : weights.shape[2]].flatten(1)
        later.index_add_(0, rows.flatten(), weights.flatten(2).flatten(0, 1))

    def pool(self, counts: Tensor) -> Tensor:
        counts = tied(counts, self.tie, 3)
        if self.is_pairwise and self.tie > 1:
            counts[:, :, :-1] = tied(counts[:, :, :-1], self.tie, 2)
        return counts

    def write(self) -> None:
        self.weight.copy_(self.law)
