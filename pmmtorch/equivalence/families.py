"""Which family a table of `log p(x|y)` belongs to, and its equivalent model in that family.

With tag 0 as the reference, a positive Markov chain has exactly one expansion

    log p(x|y) - log p(0...0|y) = Σ a_n(x_n, y) + Σ b_n(x_{n-1}, x_n, y)

whose terms vanish at the reference. The symbols that those terms read decide the family.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pmmtorch.equivalence import tables
from pmmtorch.equivalence.errors import NoEquivalent
from pmmtorch.equivalence.models import TableHMM, TablePMM

FAMILIES = ("hmm", "pmc", "pmm")


class Fit(NamedTuple):
    """A model, and `KL(p(x|y) ‖ q(x|y))` in nats, averaged over the law of `y`."""

    model: TablePMM
    kl: float


class Expansion:
    """A checked table with its terms `a_n` (`singles`) and `b_n` (`pairs`), each laid out as a step."""

    def __init__(self, table: Any, atol: float | None) -> None:
        self.table = tables.read_table(table, atol)
        values, self.length = self.table.values, self.table.length
        self.singles: list[Tensor] = []
        self.pairs: list[Tensor] = []
        base = values[(0,) * self.length]
        for n in range(self.length):
            free = values[tuple(slice(None) if m in (n - 1, n) else 0 for m in range(self.length))]
            free = free if n else free[None]
            self.singles.append(free[:1] - base)
            self.pairs.append(free - free[:, :1] - self.singles[n])
        rebuilt = tables.add_steps([a + b for a, b in zip(self.singles, self.pairs, strict=True)])
        gap = float(rebuilt.add_(base).sub_(values).abs_().max())
        if gap > self.table.atol:
            raise ValueError(
                "the table is not a Markov chain in the tags: tags that are not neighbours interact, "
                f"by up to {gap:.3g} nats"
            )

    def obstacle(self, family: str) -> str | None:
        """The first dependence that rules the family out, in words; None if there is none."""
        for n, (single, pair) in enumerate(zip(self.singles, self.pairs, strict=True)):
            single_reads, pair_reads = {
                "hmm": ([n], []),
                "pmc": ([n - 1, n, n + 1], [n - 1, n]),
                "pmm": (range(n + 2), range(n + 1)),
            }[family]
            for term, reads, subject in (
                (single, single_reads, f"the score of x_{n + 1}"),
                (pair, pair_reads, f"the interaction of x_{n} and x_{n + 1}"),
            ):
                for m in range(self.length):
                    if m not in reads and (gap := _size(_change(term, m))) > self.table.atol:
                        return f"{subject} depends on y_{m + 1}, by up to {gap:.3g} nats"
            if family == "pmc" and 0 < n < self.length - 1:
                gap = _size(_change(_change(single, n - 1), n + 1))
                if gap > self.table.atol:
                    symbols = f"y_{n} and y_{n + 2} jointly"
                    return f"the score of x_{n + 1} depends on {symbols}, by up to {gap:.3g} nats"
        return None

    def require(self, family: str) -> None:
        if obstacle := self.obstacle(family):
            hint = "; closest_pmm gives the best fit" if family == "pmm" else ""
            raise NoEquivalent(f"no {family.upper()} has this posterior: {obstacle}{hint}")


def _change(step: Tensor, position: int) -> Tensor:
    """What a step gains when the symbol at that position leaves 0."""
    return step - step.narrow(2 + position, 0, 1)


def _size(values: Tensor) -> float:
    return float(values.abs().max())


def _reading(step: Tensor, positions: Container[int]) -> Tensor:
    """The step with every other symbol held at 0."""
    return step[:, :, *(slice(None if m in positions else 1) for m in range(step.dim() - 2))]


def _normalise(potentials: list[Tensor]) -> list[Tensor]:
    """Causal potentials to the steps of a joint law, by summing backwards over tags and symbols alike."""
    steps, future = [], potentials[0].new_zeros(potentials[0].dim() * (1,))
    for n in reversed(range(len(potentials))):
        scores = potentials[n] + future.transpose(0, 1)
        future = scores.logsumexp((1, 2 + n), keepdim=True)
        steps.append(scores - future)
    return tables.trim(steps[::-1])


def classify(table: Any, *, atol: float | None = None) -> str:
    """The smallest family that has this posterior: "hmm", "pmc", "pmm", or "crf" if none of them does.

    Args:
        table: `log p(x|y)`, shaped `[K]*N + [V]*N`: positive, normalised, and a Markov chain in `x`.
        atol: the size, in nats, below which a dependence counts as rounding. It follows the table's dtype by
            default: 1e-10 in float64.
    """
    expansion = Expansion(table, atol)
    return next((family for family in FAMILIES if expansion.obstacle(family) is None), "crf")


def to_hmm(table: Any, *, atol: float | None = None) -> TableHMM:
    """An HMM with this posterior, or `NoEquivalent`. Its laws vary with the position."""
    expansion = Expansion(table, atol)
    expansion.require("hmm")
    terms = enumerate(zip(expansion.singles, expansion.pairs, strict=True))
    steps = [
        step.flatten(2) for step in _normalise([_reading(a, [n]) + _reading(b, []) for n, (a, b) in terms])
    ]
    size = steps[0].shape[1]
    moves = torch.stack([step.logsumexp(2).expand(size, size) for step in steps])
    return TableHMM(moves[0, 0], moves[1:], torch.stack([step[0].log_softmax(1) for step in steps]))


def to_pmc(table: Any, *, atol: float | None = None) -> TablePMM:
    """A pairwise Markov chain with this posterior, or `NoEquivalent`."""
    expansion = Expansion(table, atol)
    expansion.require("pmc")
    potentials = []
    for n, (single, pair) in enumerate(zip(expansion.singles, expansion.pairs, strict=True)):
        potential = _reading(single + pair, [n - 1, n])
        if n:  # What the previous tag reads of this symbol waits for this step.
            potential = potential + _change(_reading(expansion.singles[n - 1], [n - 1, n]), n).transpose(0, 1)
        potentials.append(potential)
    return TablePMM(_normalise(potentials))


def to_pmm(table: Any, log_r: Any = None, *, atol: float | None = None) -> TablePMM:
    """The PMM `p(x|y) r(y)`, or `NoEquivalent`. Every equivalent PMM is of that form.

    Args:
        log_r: the log of any positive law on whole sequences of symbols, `[V]*N`. Uniform by default.
    """
    expansion = Expansion(table, atol)
    expansion.require("pmm")
    return _project(_joint(expansion.table, log_r))


def closest_pmm(table: Any, log_r: Any = None, *, atol: float | None = None) -> Fit:
    """The PMM whose posterior has the least KL from the table's, averaged over `r`, and that KL.

    The fit is exact and needs no search: its steps are the conditionals of `p(x|y) r(y)`.
    """
    joint = _joint(Expansion(table, atol).table, log_r)
    model = _project(joint)
    return Fit(model, max(0.0, float((joint.exp() * (joint - model.log_joint())).sum())))


def _joint(table: tables.Table, log_r: Any) -> Tensor:
    values, length = table.values, table.length
    if log_r is None:
        law = values.new_zeros(values.shape[length:])
    else:
        law, atol = tables.read_logs("log_r", log_r)
        if law.shape != values.shape[length:]:
            raise ValueError(f"log_r must have shape {list(values.shape[length:])}, got {list(law.shape)}")
        tables.require_normalised("log_r", law, range(length), "all sequences", max(atol, table.atol))
    joint = values + law.to(values.device)
    return joint - joint.flatten().logsumexp(0)


def _project(joint: Tensor) -> TablePMM:
    steps = []
    for n, pair in enumerate(tables.pair_marginals(joint)):
        so_far = pair.reshape(*pair.shape[: n + 3], -1).logsumexp(-1)
        steps.append(so_far - so_far.logsumexp((1, -1), keepdim=True))
    return TablePMM(steps)
