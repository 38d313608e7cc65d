"""The Triton back end: allocates each primitive's results and launches its kernels, without waiting."""

import struct
from functools import cache
from math import isqrt
from typing import Any

import torch
from torch import Tensor

from ..goal import Evaluation, Goal, Gradients
from ..potentials import Potentials, row_stride
from ..reference import path_count
from . import fused, recursions

_TILE = 8192
"""The most moves that one program holds in registers, in float32."""


def chunk_length(B: int, T: int, K: int) -> int:
    """The positions that one program sweeps. Chunks cost K times the work, so they need an idle GPU."""
    return isqrt(T) if T >= 1024 and K <= 32 and B * K <= 512 else T


@cache
def _tiling(K: int, wide: bool) -> tuple[int, int, int]:
    """The lanes of a vector, the columns of a tile, and the warps that share it."""
    lanes = max(4, 1 << (K - 1).bit_length())
    columns = min(lanes, _TILE // (2 if wide else 1) // lanes)
    return lanes, columns, min(max(lanes * columns // (256 if wide else 512), 1), 8)


def _launch(
    kernel: Any, grid: tuple[int, ...], p: Potentials, *args: Any, warps: int = 0, **options: Any
) -> None:
    K = p.emissions.shape[2]
    lanes, columns, tile_warps = _tiling(K, options.get("MAXIMUM") or p.emissions.dtype == torch.float64)
    with torch.cuda.device_of(p.emissions):
        kernel[grid](
            *p, *args, START_STRIDE=row_stride(p.start), END_STRIDE=row_stride(p.end), K=K, BK=lanes,
            BJ=columns, PER_POSITION=p.transitions.dim() == 4, num_warps=warps or tile_warps, num_stages=1,
            **options,
        )  # fmt: skip


def _messages(
    p: Potentials,
    totals: Tensor,
    tags: Tensor | None = None,
    ways: int = 1,
    maximum: bool = False,
    costs: Tensor | None = None,
    expected: Tensor | None = None,
) -> Tensor:
    """Messages [ways·chains·B,T,K] of the free chain and, with `tags`, the clamped one. Fills `totals`.

    A long row is cut into chunks. Each chunk's K×K transfer matrix is found in parallel; those are the
    transitions of a short chain, whose messages then start every chunk at once.
    """
    B, T, K = p.emissions.shape
    chains, chunk = 1 if tags is None else 2, chunk_length(B, T, K)
    chunks, borders = -(-T // chunk), None

    def run(p: Potentials, grid: tuple[int, int, int], *args: Any, both_ways: bool = ways == 2) -> None:
        _launch(recursions.sweep, grid, p, *args, MAXIMUM=maximum, BOTH_WAYS=both_ways)

    if chunks > 1:
        rows, sizes = chains * B, (B, T, chunk)
        transfers, borders = totals.new_empty(rows, chunks, K, K), totals.new_empty(ways, rows, chunks, K)
        run(
            p, (B * chunks, chains, K), tags, None, None, None, None, transfers, None, *sizes, both_ways=False
        )
        start, end = transfers[:, 0, 0], p.edges()[1].double().repeat(chains, 1)
        joined = Potentials(totals.new_zeros(rows, chunks, K), transfers, start.contiguous(), end, None, None)
        run(joined, (rows, 1, ways), None, None, borders, totals, None, None, None, rows, chunks, chunks)
    messages = totals.new_empty(ways * chains * B, T, K)
    run(p, (B * chunks, chains, ways), tags, costs, messages, totals, expected, None, borders, B, T, chunk)
    return messages


def sweep(p: Potentials, costs: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    total = p.emissions.new_empty(p.emissions.shape[0])
    expected = p.emissions.new_zeros(0 if costs is None else p.emissions.shape)
    return _messages(p, total, costs=costs, expected=None if costs is None else expected), total, expected


def adjoint(p: Potentials, costs: Tensor | None, messages: Tensor, *cotangents: Tensor) -> Gradients:
    B, T, K = p.emissions.shape
    grads = [None if x is None else torch.zeros_like(x) for x in (costs, p.emissions, p.transitions)]
    start, end = messages.new_zeros(B, K), messages.new_zeros(B, K)
    _launch(recursions.adjoint, (B,), p, costs, messages, *cotangents, *grads, start, end, T)
    return *grads, *p.edge_gradients(start, end)


def likelihood(p: Potentials, tags: Tensor | None, goal: Goal, training: bool) -> Evaluation:
    """Sweeps both ways at once when `training`, so that the gradient is parallel over positions."""
    emissions = p.emissions
    B, T, K = emissions.shape
    free_weight, clamped_weight = goal.coefficients()
    (free_bits,) = struct.unpack("q", struct.pack("d", free_weight))
    table = emissions.new_empty((4, B), dtype=torch.float64)
    value = emissions.new_empty((B,) if goal.reduction == "none" else ())
    messages = _messages(p, table, tags, ways=2 if training else 1)
    with torch.cuda.device_of(emissions):
        fused.evaluate[(1,)](table, p.mask, value, B, T, free_bits, goal.kind, goal.reduction)

    def gradients(cotangent: Tensor) -> Gradients:
        shared = p.transitions.dim() == 2
        blocks = -(-K // _tiling(K, emissions.dtype == torch.float64)[1])
        span = max(-(-B * T * blocks // 2048), K // 8 + 1)  # enough programs, and `sums` stays O(B·T·K)
        parts = -(-B * T // span)
        sums = emissions.new_empty(parts, 2 + K * shared, K)
        singles, pairs = torch.empty_like(emissions), None if shared else torch.empty_like(p.transitions)
        edges = [torch.zeros_like(x) if x is not None and x.dim() == 2 else None for x in (p.start, p.end)]
        stride = cotangent.stride(0) if cotangent.dim() else 0
        _launch(
            fused.gradients, (parts, blocks), p, tags, messages, table, cotangent, singles, pairs, *edges,
            sums, B, T, span, stride, free_bits, clamped_weight,
        )  # fmt: skip
        sums = sums.sum(0)
        for i, scores in enumerate((p.start, p.end)):
            if scores is not None and scores.dim() == 1:
                edges[i] = sums[i]
        return singles, sums[2:] if shared else pairs, *edges

    return value, table[2], gradients


def best(p: Potentials, keep: bool) -> tuple[Tensor, Tensor, Tensor]:
    score = p.emissions.new_empty(p.emissions.shape[0], dtype=torch.float64)
    alpha = _messages(p, score, maximum=True)
    return backtrace(p._replace(emissions=alpha), None, None)[0], score, alpha if keep else alpha.new_empty(0)


def backtrace(p: Potentials, forced: Tensor | None, uniform: Tensor | None) -> Tensor:
    B, T, K = p.emissions.shape
    paths = p.emissions.new_empty((path_count(forced, uniform), B, T), dtype=torch.int64)
    _launch(
        recursions.backtrace, (len(paths) * B,), p, forced, uniform, paths, B, T, warps=1 if K <= 256 else 4
    )
    return paths
