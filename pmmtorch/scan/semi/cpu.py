"""The Numba back end with durations: allocates each primitive's results and runs its kernel.

The kernels work in float64 and are compiled for it alone, so every primitive takes contiguous wide scores.
"""

from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..cpu.job import CPU, address, empty, empty_like, run
from ..goal import LOSS, Evaluation, Goal, Gradients
from ..potentials import Potentials
from . import decode, fused
from .lengths import Counts, Lengths
from .room import room_needed


def _run(kernel: Any, p: Potentials, lengths: Lengths, *extra: int, passes: int) -> None:
    (_, T, K), D = p.emissions.shape, lengths.durations.shape[1]
    passes *= 2 + 4 * D // (K + 16)
    run(kernel, p, room_needed(T, K, D), D, *map(address, lengths), *extra, passes=passes)


def _fused(
    p: Potentials,
    lengths: Lengths,
    grads: Sequence[Tensor | None],
    tags: Tensor | None = None,
    goal: Goal = Goal(),  # noqa: B008
    weights: Tensor | None = None,
    by_row: bool = False,
) -> tuple[float, Tensor]:
    """The goal's reduced value and its rows. Its gradients, for these row weights, go to `grads`."""
    B, reduction = p.emissions.shape[0], goal.reduction
    scale, rows = 1 / B if reduction == "mean" else 1, empty((B,), torch.float64)
    numbers = array(
        "d", (*goal.coefficients(), scale, reduction == "token_mean", 0, goal.kind == LOSS, by_row)
    )
    extra = numbers.buffer_info()[0], *map(address, (tags, rows, weights, *grads))
    _run(fused.likelihood_with_durations, p, lengths, *extra, passes=1 if grads[0] is None else 3)
    return numbers[fused.RESULT], rows


def likelihood(
    p: Potentials, lengths: Lengths, tags: Tensor | None, goal: Goal, training: bool, dtype: torch.dtype
) -> Evaluation:
    """Takes the gradients along with the value, for a cotangent of ones. Its backward may be called again."""

    def fresh() -> Gradients:
        return [x if x is None else empty_like(x) for x in (*p[:4], *lengths)]

    ready = [fresh() if training else (None,) * 7]
    value, rows = _fused(p, lengths, ready[0], tags, goal)

    def gradients(cotangent: Tensor) -> Gradients:
        first, *others = cotangent.tolist() if cotangent.dim() else [cotangent.item()]
        if others.count(first) < len(others):
            _fused(p, lengths, grads := fresh(), tags, goal, cotangent.double().contiguous())
            return grads
        if not ready:
            ready.append(fresh())
            _fused(p, lengths, ready[0], tags, goal)
        return [x if x is None or first == 1 else x.mul_(first) for x in ready.pop()]

    reduced = (
        rows.to(dtype) if goal.reduction == "none" else torch.scalar_tensor(value, dtype=dtype, device=CPU)
    )
    return reduced, None if value == value else rows, gradients


def counts(p: Potentials, lengths: Lengths) -> Counts:
    (B, T, K), D = p.emissions.shape, lengths.durations.shape[1]
    shapes = (T, K), p.transitions.shape[-3:], (K,), (K,), (K, D), (K, 2), (K, D)
    grads = [empty((B, *shape), torch.float64) for shape in shapes]
    return Counts(_fused(p, lengths, grads, by_row=True)[1], *grads)


def _decode(
    p: Potentials,
    lengths: Lengths,
    count: int,
    laws: Tensor | None = None,
    uniform: Tensor | None = None,
    detours: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    B, T, _ = p.emissions.shape
    paths, totals = empty((count, B, T), torch.int64), empty((B,), torch.float64)
    extra = address(totals), address(laws), count, *map(address, (uniform, detours, paths))
    _run(decode.decode_with_durations, p, lengths, *extra, passes=2 + count)
    return paths, totals


def filtered(p: Potentials, lengths: Lengths) -> tuple[Tensor, Tensor]:
    laws = empty(p.emissions.shape, torch.float64)
    return _decode(p, lengths, 0, laws=laws)[1], laws


def topk(p: Potentials, lengths: Lengths, k: int) -> tuple[Tensor, Tensor]:
    detours = empty((len(p.emissions), k, 4), torch.float64)
    paths, best = _decode(p, lengths, k, detours=detours)
    return paths, best - detours[..., decode.REGRET].T


def sample(p: Potentials, lengths: Lengths, uniform: Tensor) -> tuple[Tensor, Tensor]:
    return _decode(p, lengths, len(uniform), uniform=uniform)
