"""The Triton kernels that turn a two-way sweep into a goal's value and its gradient."""

import triton
import triton.language as tl

from .. import goal
from .tiles import INF, clamped, inverse, is_live, moves, next_live, or_zero, tag_at, vector, weigh

PARTITION, LOG_PROB = tl.constexpr(goal.PARTITION), tl.constexpr(goal.LOG_PROB)
_BLOCK = tl.constexpr(4096)


@triton.jit
def _from_bits(bits: tl.tensor) -> tl.tensor:
    """Triton would round a float argument to float32, so weights arrive as their bits."""
    return bits.to(tl.int64).to(tl.float64, bitcast=True)


@triton.jit(do_not_specialize=["B", "T", "free_bits"])
def evaluate(
    table: tl.tensor, mask: tl.tensor, value: tl.tensor, B: tl.tensor, T: tl.tensor, free_bits: tl.tensor,
    KIND: tl.constexpr, REDUCTION: tl.constexpr,
) -> None:  # fmt: skip
    """`Goal.rows` and `Goal.reduce`, in one program.

    `table` [4,B] holds the free and clamped log-partitions. It receives each row's value, and its share of
    the reduced value, which is 0 for a row that is not finite.
    """
    lanes, divisor = tl.arange(0, _BLOCK), tl.full([], 1, tl.int64)
    if REDUCTION == "mean":
        divisor *= B
    if REDUCTION == "token_mean":
        divisor = divisor * B * T
        if mask is not None:
            counts = tl.zeros([_BLOCK], tl.int32)
            for at in range(0, divisor, _BLOCK):
                counts += (tl.load(mask + at + lanes, mask=at + lanes < divisor, other=0) != 0).to(tl.int32)
            divisor = tl.maximum(tl.sum(counts.to(tl.int64), 0), 1)
    share, total = 1 / divisor.to(tl.float64), tl.zeros([], tl.float64)
    for low in range(0, B, 256):
        b = low + tl.arange(0, 256)
        rows = tl.load(table + b, mask=b < B, other=0.0)
        if KIND != PARTITION:
            free, gold = rows, tl.load(table + B + b, mask=b < B, other=0.0)
            rows = tl.where(gold > free, 0.0, gold - free)
            if KIND == LOG_PROB:
                rows = tl.where((gold == -INF) & (free == free), -INF, rows)
            else:
                rows = tl.where(gold == -INF, float("nan"), (_from_bits(free_bits) - 1) * free - rows)
        tl.store(table + 2 * B + b, rows, mask=b < B)
        tl.store(table + 3 * B + b, tl.where(tl.abs(rows) < INF, share, 0.0), mask=b < B)
        if REDUCTION == "none":
            tl.store(value + b, rows, mask=b < B)
        total += tl.sum(rows, 0)
    if REDUCTION != "none":
        tl.store(value, total * share)


@triton.jit
def _alpha(
    emissions: tl.tensor, tags: tl.tensor, forward: tl.tensor, position: tl.tensor, j: tl.tensor,
    K: tl.constexpr, CLAMP: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    emission = clamped(
        vector(emissions, position, j, K), tag_at(tags if CLAMP else None, position, True), j, K
    )
    return vector(forward, position, j, K) + emission


@triton.jit(do_not_specialize=["B", "T", "span", "stride", "free_bits"])
def gradients(
    emissions: tl.tensor, transitions: tl.tensor, start: tl.tensor, end: tl.tensor, mask: tl.tensor,
    legal: tl.tensor, tags: tl.tensor, messages: tl.tensor, table: tl.tensor, cotangent: tl.tensor,
    d_emissions: tl.tensor, d_transitions: tl.tensor, d_start: tl.tensor, d_end: tl.tensor, sums: tl.tensor,
    B: tl.tensor, T: tl.tensor, span: tl.tensor, stride: tl.tensor, free_bits: tl.tensor,
    CLAMPED_WEIGHT: tl.constexpr, START_STRIDE: tl.constexpr, END_STRIDE: tl.constexpr, K: tl.constexpr,
    BK: tl.constexpr, BJ: tl.constexpr, PER_POSITION: tl.constexpr,
) -> None:  # fmt: skip
    """Weighted marginals of the free and the clamped chain. The grid is (span of positions, block of tags).

    Each program leaves its part of the shared gradients in `sums`: start, end, then the rows of transitions.
    """
    CHAINS: tl.constexpr = 1 if tags is None else 2
    real: tl.constexpr = emissions.dtype.element_ty
    part = tl.program_id(0).to(tl.int64)
    i, j = tl.arange(0, BK), tl.program_id(1) * BJ + tl.arange(0, BJ)
    cells, inside = i[:, None] * K + j[None, :], (i[:, None] < K) & (j[None, :] < K)
    size = B.to(tl.int64) * T
    tile = moves(transitions, legal, part * 0, i[:, None], j[None, :], K, PER_POSITION)
    pair_sum, start_sum, end_sum = tl.zeros([BK, BJ], real), tl.zeros([BJ], real), tl.zeros([BJ], real)
    for position in range(part * span, tl.minimum(part * span + span, size)):
        b = position // T
        row, t = b * T, position - b * T
        single, pair = tl.zeros([BJ], real), tl.zeros([BK, BJ], real)
        if is_live(mask, row, t, T):
            before = next_live(mask, row, t, T, -1)
            weight = tl.load(table + 3 * B + b) * tl.load(cotangent + b * stride)
            if PER_POSITION:
                tile = moves(transitions, legal, position, i[:, None], j[None, :], K, True)
            for chain in tl.static_range(CHAINS):
                forward = messages + chain * size * K
                backward = forward + CHAINS * size * K
                scores = _alpha(emissions, tags, forward, position, i, K, chain == 1) + vector(
                    backward, position, i, K
                )
                top = or_zero(tl.max(scores, 0))
                mass = tl.sum(tl.exp((scores - top).to(real)), 0)
                block = _alpha(emissions, tags, forward, position, j, K, chain == 1) + vector(
                    backward, position, j, K
                )
                factor = (weight * (CLAMPED_WEIGHT if chain == 1 else _from_bits(free_bits))).to(real)
                marginal = tl.exp((block - top).to(real)) * (factor * inverse(mass))
                single += marginal
                if before >= 0:
                    weights, _, masses = weigh(
                        _alpha(emissions, tags, forward, row + before, i, K, chain == 1), tile
                    )
                    pair += weights * (marginal * inverse(masses))[None, :]
            first, last = before < 0, next_live(mask, row, t, T, 1) == T
            start_sum += tl.where(first, single, 0.0)
            end_sum += tl.where(last, single, 0.0)
            if START_STRIDE:
                tl.store(d_start + b * K + j, single, mask=j < tl.where(first, K, 0))
            if END_STRIDE:
                tl.store(d_end + b * K + j, single, mask=j < tl.where(last, K, 0))
        tl.store(d_emissions + position * K + j, single, mask=j < K)
        if PER_POSITION:
            tl.store(d_transitions + position * (K * K) + cells, pair, mask=inside)
        else:
            pair_sum += pair
    sums += part * (2 * K if PER_POSITION else (2 + K) * K)
    tl.store(sums + j, start_sum, mask=j < K)
    tl.store(sums + K + j, end_sum, mask=j < K)
    if not PER_POSITION:
        tl.store(sums + 2 * K + cells, pair_sum, mask=inside)
