"""Checks on tables of log-probabilities, and the way between a table and its steps.

A *table* has the axes `(x_1, ..., x_N, y_1, ..., y_N)`. A *step* has `(x_{n-1}, x_n, y_1, ..., y_N)`, with
size 1 along what it does not read; the first step has no previous tag to read.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

MAX_ENTRIES, MAX_LENGTH = 2**24, 24


class Table(NamedTuple):
    """A checked table of `log p(x|y)`, in float64, and the size below which a difference is rounding."""

    values: Tensor
    atol: float

    @property
    def length(self) -> int:
        return self.values.dim() // 2


def require_enumerable(tags: int, symbols: int, length: int) -> None:
    if length > MAX_LENGTH or (tags * symbols) ** length > MAX_ENTRIES:
        raise ValueError(
            f"a table of {tags} tags, {symbols} symbols and length {length} is too large to enumerate: the "
            f"limits are {MAX_ENTRIES:,} entries and length {MAX_LENGTH}. Convert the model itself, with "
            "to_generative"
        )


def as_tensor(given: Any) -> Tensor:
    """A tensor, an array or nested lists. Going through NumPy keeps Python's floats in float64."""
    return given.detach() if isinstance(given, Tensor) else torch.from_numpy(np.array(given, order="C"))


def read_logs(name: str, given: Any, positive: bool = True) -> tuple[Tensor, float]:
    """An array of log-probabilities in float64, and the rounding error that its own dtype leaves room for."""
    values = as_tensor(given)
    if values.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"{name} must hold log-probabilities in float32 or float64, got {values.dtype}")
    if values.numel() == 0:
        raise ValueError(f"{name} is empty: its shape is {list(values.shape)}")
    low, high = map(float, values.aminmax())
    if math.isnan(low) or high == math.inf:
        raise ValueError(f"{name} holds NaN or +inf, so it is not made of log-probabilities")
    if low == -math.inf:
        if positive:
            raise ValueError(f"{name} is not positive: it holds -inf, and every outcome must be possible")
        low = float(values.nan_to_num(neginf=0).min())
    rounding = 8 * max(values.dim(), 4) * torch.finfo(values.dtype).eps * max(1.0, -low)
    return values.double(), max(rounding, 1e-10)


def require_shape(name: str, law: Tensor, full: list[int], outcomes: Sequence[int]) -> None:
    """A law has its full size along the axes of its outcomes, and that size or 1 along its conditions."""
    if (
        law.dim() != len(full)
        or any(law.shape[axis] != full[axis] for axis in outcomes)
        or any(size not in (1, most) for size, most in zip(law.shape, full, strict=True))
    ):
        raise ValueError(f"{name} must have shape {full}, or 1 along a condition, got {list(law.shape)}")


def require_normalised(name: str, values: Tensor, axes: Sequence[int], over: str, atol: float) -> None:
    totals = values.logsumexp(tuple(axes)).flatten()
    worst = totals[totals.abs().argmax()]
    if worst.abs() > atol:
        hint = "; pass logarithms, not probabilities" if values.min() >= 0 else ""
        raise ValueError(
            f"{name} is not normalised: its probabilities sum to {worst.exp():.12g} over {over}, not 1{hint}"
        )


def read_table(given: Any, atol: float | None) -> Table:
    """Refuse what is not a positive, normalised table of `log p(x|y)` that is small enough to work on."""
    shape = list(np.shape(given))
    length = len(shape) // 2
    if not length or shape != shape[:1] * length + shape[-1:] * length:
        raise ValueError(f"the table must have shape [K]*N + [V]*N, for N tags and N symbols, got {shape}")
    require_enumerable(shape[0], shape[-1], length)
    if atol is not None and not 0 <= atol < math.inf:
        raise ValueError(f"atol must be finite and at least 0, got {atol}")
    values, rounding = read_logs("the table", given)
    table = Table(values, rounding if atol is None else atol)
    require_normalised("the table", values, range(length), "the tags", table.atol)
    return table


def add_steps(steps: Sequence[Tensor]) -> Tensor:
    """The table of `Σ_n steps[n]`."""
    total = steps[0][0]
    for n, step in enumerate(steps[1:], 1):
        total = total.unsqueeze(n) + step
    return total


def pair_marginals(values: Tensor) -> list[Tensor]:
    """For each position, the step that is left when all other tags are summed out of a table."""
    length, pairs = values.dim() // 2, []
    values = values.unsqueeze(0)
    for n in range(length):  # The axes are now x_{n-1}, x_n, the later tags and the symbols.
        later = tuple(range(2, length - n + 1))
        pairs.append(values.logsumexp(later) if later else values)
        values = values.logsumexp(0)
    return pairs


def pad(values: Tensor, dims: int) -> Tensor:
    """Add trailing axes of size 1, for the later symbols."""
    return values.reshape(values.shape + (1,) * (dims - values.dim()))


def trim(steps: Sequence[Tensor]) -> list[Tensor]:
    """Drop from each causal step the axes of the later symbols."""
    return [step.reshape(step.shape[: n + 3]) for n, step in enumerate(steps)]
