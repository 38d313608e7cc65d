"""The backward recursion of Azeraf and Pieczynski (2023, hal-04280748v1), equations 2.14 to 2.16."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pmmtorch.equivalence import tables
from pmmtorch.equivalence.errors import NoEquivalent
from pmmtorch.equivalence.families import Expansion
from pmmtorch.equivalence.models import TablePMM


def backward_recursion(table: Any, observation_laws: Sequence[Any], *, atol: float | None = None) -> TablePMM:
    """The PMM that has this posterior and these laws for its symbols, or `NoEquivalent`.

    The recursion is right exactly when the laws are those of some equivalent PMM, so its result is checked.

    Args:
        table: `log p(x|y)`, shaped `[K]*N + [V]*N`.
        observation_laws: `log q(y_n | x_{n-1}, y_{1:n-1})` for each n, as `TablePMM.observation_laws` gives
            them: with the axes `(x_{n-1}, y_1, ..., y_n)`, and size 1 along what the law does not read.
    """
    expansion = Expansion(table, atol)
    expansion.require("pmm")
    checked = expansion.table
    laws, rounding = _read_laws(checked.values, observation_laws)
    rows = tag_laws(checked.values, laws)
    model = TablePMM([row.log_softmax(1) + law.unsqueeze(1) for row, law in zip(rows, laws, strict=True)])
    error = float((model.log_posterior() - checked.values).abs().max())
    if error > checked.length * max(checked.atol, rounding):
        miss = max(float(row.logsumexp(1).expm1().abs().max()) for row in rows)
        raise NoEquivalent(
            f"no PMM has both this posterior and these observation laws: the recursion's rows miss 1 by "
            f"{miss:.3g}, and its log-posterior is off by {error:.3g}. Choose the law of whole sequences "
            "instead, with to_pmm(table, log_r)"
        )
    return model


def tag_laws(table: Tensor, observation_laws: Sequence[Tensor]) -> list[Tensor]:
    """The bare recursion: what it offers for `log q(x_n | x_{n-1}, y_{1:n})`, even if that is no law."""
    dims = len(observation_laws) + 2
    rows, beta = [], table.new_zeros((1,) * dims)  # beta is log q(y_{n+1:N} | x_n, y_{1:n}), along axis 1.
    for n, pair in reversed(list(enumerate(tables.pair_marginals(table)))):
        ratios = beta - pair.log_softmax(1)
        rows.append(-ratios.reshape(*ratios.shape[: n + 3], -1).logsumexp(-1))
        step = tables.pad(rows[-1] + observation_laws[n].unsqueeze(1), dims)
        beta = (step + beta).logsumexp(1).unsqueeze(0)
    return rows[::-1]


def _read_laws(table: Tensor, given: Sequence[Any]) -> tuple[list[Tensor], float]:
    length, tags, symbols = table.dim() // 2, table.shape[0], table.shape[-1]
    if len(given) != length:
        raise ValueError(f"a table of length {length} needs {length} observation laws, got {len(given)}")
    laws, rounding = [], 0.0
    for n, one in enumerate(given):
        name = f"observation law {n + 1}"
        law, atol = tables.read_logs(name, one)
        tables.require_shape(name, law, [tags if n else 1] + [symbols] * (n + 1), outcomes=(-1,))
        tables.require_normalised(name, law, (-1,), "its symbol", atol)
        laws.append(law.to(table.device).log_softmax(-1))
        rounding = max(rounding, atol)
    return laws, rounding
