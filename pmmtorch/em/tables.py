"""The M-step of discrete laws: moves, durations and symbols."""

from __future__ import annotations

from math import inf
from typing import Any

import torch
from torch import Tensor

from pmmtorch.heads import HMM
from pmmtorch.nets import Bigram

_NEVER = -1e4  # log 0, in weights that a one-hot context multiplies: 0 · -inf would be NaN.
_LEAST_PRIOR = 1e-30  # Durations that stay finite keep the scan on its fastest kernel.


def pseudo_counts(law: Tensor, prior: float, dim: int = -1) -> Tensor:
    """`prior` observations for each law, spread evenly over the outcomes that it allows."""
    possible = (law > -inf).double()
    return prior * possible / possible.sum(dim, keepdim=True).clamp(min=1)


def log_prior(law: Tensor, prior: float, dim: int = -1) -> float:
    """The log-probability of the pseudo-counts."""
    return float((pseudo_counts(law, prior, dim) * law.nan_to_num(neginf=0)).sum()) if prior else 0.0


def normalised(counts: Tensor, law: Tensor, dim: int = -1) -> Tensor:
    """Log-frequencies. Where nothing was counted, `law` stays as it is."""
    total = counts.sum(dim, keepdim=True)
    return (counts / total).log().where(total > 0, law)


def tied(counts: Tensor, num_latent: int, *dims: int) -> Tensor:
    """Give each state, along these axes, the counts of all the states of its tag."""
    for dim in dims if num_latent > 1 else ():
        dim %= counts.dim()
        counts = counts.unflatten(dim, (-1, num_latent)).sum(dim + 1).repeat_interleave(num_latent, dim)
    return counts


class Moves:
    """A head's moves as a table `[C,S+1,S+1]`. C is 1, or with a `Bigram` each previous symbol and none."""

    def __init__(self, head: Any, prior: float) -> None:
        self.head, self.prior, self.contexts = head, prior, None
        like = next(head.parameters())
        if not isinstance(head, HMM):
            width = head.past.output_size
            self.contexts = like.new_zeros(1, 1, width)
            if isinstance(head.observation_model, Bigram):
                self.contexts = torch.eye(width + 1, width).to(like)[None]
        self.stays = torch.eye(head.num_states + 1, dtype=torch.bool, device=like.device)
        self.stays &= head.max_duration is not None  # The durations say how long a tag stays.

    def table(self) -> Tensor:
        table = self.head.moves(self.contexts).reshape(-1, *self.stays.shape)
        return table.masked_fill(table < _NEVER / 2, -inf)

    def _law(self) -> Tensor:
        return self.table().masked_fill(self.stays, -inf)

    def begin(self, afresh: bool) -> None:
        """Make all legal moves equally likely, or keep the table and drop what a network adds to it."""
        self._write(torch.zeros_like(self.table()) if afresh else self.table())

    def update(self, counts: Tensor) -> None:
        law = self._law()
        counts = counts.masked_fill(self.stays, 0) + pseudo_counts(law, self.prior)
        self._write(normalised(counts, law).masked_fill(self.stays, 0))

    def log_prior(self) -> float:
        return log_prior(self._law(), self.prior) if self.prior else 0.0

    def _write(self, table: Tensor) -> None:
        if self.contexts is None:
            self.head.transitions.weight.copy_(table[0])
            return
        network, table = self.head.transition_network, table.flatten(1)
        network.column.weight.zero_()
        network.pair.weight.zero_()
        if len(table) > 1:
            table = table.clamp(min=_NEVER)
            network.pair.weight.copy_((table[:-1] - table[-1]).T)
        network.pair.bias.copy_(table[-1])


class Lengths:
    """A semi-Markov head's durations `[K,D]` (part 0) or their tail `[K,2]` (part 1)."""

    def __init__(self, head: Any, prior: float, part: int) -> None:
        self.head, self.prior, self.part = head, max(prior, _LEAST_PRIOR), part
        self.weight = (head.durations.lengths, head.durations.tail)[part].weight

    def _law(self) -> Tensor:
        return self.head.durations.scores(self.head.legal(self.weight))[self.part]

    def begin(self, afresh: bool) -> None:
        if afresh:
            self.weight.zero_()

    def update(self, counts: Tensor) -> None:
        law = self._law()
        self.weight.copy_(normalised(counts + pseudo_counts(law, self.prior), law))

    def log_prior(self) -> float:
        return log_prior(self._law(), self.prior)


class Symbols:
    """The table of a `Categorical`, `[1,V,S]`, or of a `Bigram`, `[V+1,V,S+1,S]`."""

    components = 1

    def __init__(self, model: Any, prior: float, tie: int) -> None:
        self.model, self.prior, self.tie = model, prior, tie
        self.is_pairwise = isinstance(model, Bigram)
        self.weight = model.logits.weight if self.is_pairwise else model.law.base.weight[None]
        self.table = self._table()

    def _table(self) -> Tensor:
        return self.model.table() if self.is_pairwise else self.model.law.tables()[0][None]

    def read(self, values: Tensor, live: Tensor | None) -> Tensor:
        """Each position's row of the table, with its first two axes as one."""
        return values + self.model.vocab_size * self.previous(values) if self.is_pairwise else values

    def previous(self, values: Tensor) -> Tensor:
        return torch.nn.functional.pad(values[:, :-1], (1, 0), value=self.model.vocab_size)

    def terms(self, rows: Tensor) -> Tensor:
        return self.table.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)[..., None]

    def zeros(self) -> Tensor:
        return torch.zeros_like(self.table)

    def count(self, counts: Tensor, rows: Tensor, weights: Tensor) -> None:
        counts.flatten(0, 1).index_add_(0, rows.flatten(), weights[..., 0].flatten(0, 1))

    def begin(self, afresh: bool) -> None:
        if afresh:
            self.weight.zero_()
        self.table = self._table()

    def update(self, counts: Tensor) -> None:
        counts = tied(counts + pseudo_counts(self.table, self.prior, 1), self.tie, -1)
        if self.is_pairwise:
            counts[:, :, :-1] = tied(counts[:, :, :-1], self.tie, 2)
        self.table = normalised(counts, self.table, 1)
        self.weight.copy_(self.table)

    def log_prior(self) -> float:
        return log_prior(self.table, self.prior, 1)
