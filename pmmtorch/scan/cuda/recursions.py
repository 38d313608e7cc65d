"""The sequential Triton kernels: the sweep, its adjoint and the backtrace. A program walks a row or chunk."""

import triton
import triton.language as tl

from .tiles import (
    INF,
    UNKNOWN,
    clamped,
    edge,
    inverse,
    is_live,
    moves,
    next_live,
    or_zero,
    soften,
    tag_at,
    vector,
    weigh,
)


@triton.jit
def _no_nan(scores: tl.tensor) -> tl.tensor:
    """NaN as +inf, which a max does not drop."""
    return tl.where(scores < INF, scores, INF)


@triton.jit
def _reduce(
    alpha: tl.tensor, tile: tl.tensor, costs: tl.tensor, expected: tl.tensor, position: tl.tensor,
    i: tl.tensor, j: tl.tensor, K: tl.constexpr, PER_POSITION: tl.constexpr, MAXIMUM: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The message into a tile's columns. Stores their expected costs, if there are costs."""
    if MAXIMUM:
        message = tl.max(_no_nan(alpha[:, None] + tile), 0)
    else:
        weights, top, mass = weigh(alpha, tile)
        message = top.to(tl.float64) + tl.log(mass).to(tl.float64)
        if costs is not None:
            cost = moves(costs, None, position, i[:, None], j[None, :], K, PER_POSITION)
            tl.store(
                expected + position * K + j, tl.sum(weights * or_zero(cost), 0) * inverse(mass), mask=j < K
            )
    return message


@triton.jit
def _step(
    alpha: tl.tensor, shared: tl.tensor, transitions: tl.tensor, legal: tl.tensor, costs: tl.tensor,
    expected: tl.tensor, position: tl.tensor, K: tl.constexpr, BK: tl.constexpr, BJ: tl.constexpr,
    PER_POSITION: tl.constexpr, MAXIMUM: tl.constexpr, REVERSE: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The message that follows `alpha`, less a shift that keeps it near 0; and that shift."""
    i = tl.arange(0, BK)
    shift = or_zero(tl.max(alpha.to(shared.dtype), 0)).to(tl.float64)
    if BJ == BK:
        tile = _tile(transitions, legal, position, i, i, K, True, REVERSE) if PER_POSITION else shared
        message = _reduce(alpha, tile, costs, expected, position, i, i, K, PER_POSITION, MAXIMUM)
    else:
        blocks = tl.full([BK // BJ, BJ], -INF, tl.float64)
        for block in range((K + BJ - 1) // BJ):
            j = block * BJ + tl.arange(0, BJ)
            tile = _tile(transitions, legal, position, i, j, K, PER_POSITION, REVERSE)
            part = _reduce(alpha, tile, costs, expected, position, i, j, K, PER_POSITION, MAXIMUM)
            blocks = tl.where(tl.arange(0, BK // BJ)[:, None] == block, part[None, :], blocks)
        message = tl.reshape(blocks, [BK])
    return message - shift, shift


@triton.jit
def _tile(
    transitions: tl.tensor, legal: tl.tensor, position: tl.tensor, i: tl.tensor, j: tl.tensor,
    K: tl.constexpr, PER_POSITION: tl.constexpr, REVERSE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    if REVERSE:
        tile = moves(transitions, legal, position, j[None, :], i[:, None], K, PER_POSITION)
    else:
        tile = moves(transitions, legal, position, i[:, None], j[None, :], K, PER_POSITION)
    return tile


@triton.jit
def _walk(
    alpha: tl.tensor, start: tl.tensor, emissions: tl.tensor, transitions: tl.tensor, mask: tl.tensor,
    legal: tl.tensor, tags: tl.tensor, costs: tl.tensor, messages: tl.tensor, expected: tl.tensor,
    row: tl.tensor, first: tl.tensor, low: tl.tensor, high: tl.tensor, T: tl.tensor, K: tl.constexpr,
    BK: tl.constexpr, BJ: tl.constexpr, PER_POSITION: tl.constexpr, MAXIMUM: tl.constexpr,
    REVERSE: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Carry `alpha` over positions low..high, storing each message. Returns it, and the sum of its shifts."""
    j, clamp = tl.arange(0, BK), tl.program_id(1) == 1
    shared = _tile(transitions, legal, row, j, tl.arange(0, BJ), K, PER_POSITION, REVERSE)
    total = tl.zeros([], tl.float64)
    # Each position's inputs are loaded a step early, to hide their latency.
    t = high - 1 if REVERSE else low
    live, raw, tag = is_live(mask, row, t, T), vector(emissions, row + t, j, K), tag_at(tags, row + t, clamp)
    for _ in range(low, high):
        here, position, emission, moved = live, row + t, clamped(raw, tag, j, K), t != first
        t = tl.maximum(t - 1, low) if REVERSE else tl.minimum(t + 1, high - 1)
        live, raw, tag = (
            is_live(mask, row, t, T),
            vector(emissions, row + t, j, K),
            tag_at(tags, row + t, clamp),
        )
        message = tl.zeros([BK], tl.float64)
        if here:
            message = alpha if REVERSE else start
            if moved:
                carried, shift = _step(
                    alpha + emission if REVERSE else alpha, shared, transitions, legal, costs, expected,
                    position, K, BK, BJ, PER_POSITION, MAXIMUM, REVERSE,
                )  # fmt: skip
                total += shift
                if REVERSE:
                    alpha = carried
                else:
                    message = carried
            if not REVERSE:
                alpha = message + emission
                if MAXIMUM:
                    message = alpha
        if messages is not None:
            tl.store(messages + position * K + j, message, mask=j < K)
    return alpha, total


@triton.jit(do_not_specialize=["B", "T", "chunk"])
def sweep(
    emissions: tl.tensor, transitions: tl.tensor, start: tl.tensor, end: tl.tensor, mask: tl.tensor,
    legal: tl.tensor, tags: tl.tensor, costs: tl.tensor, messages: tl.tensor, totals: tl.tensor,
    expected: tl.tensor, transfers: tl.tensor, borders: tl.tensor, B: tl.tensor, T: tl.tensor,
    chunk: tl.tensor, START_STRIDE: tl.constexpr, END_STRIDE: tl.constexpr, K: tl.constexpr, BK: tl.constexpr,
    BJ: tl.constexpr, PER_POSITION: tl.constexpr, MAXIMUM: tl.constexpr, BOTH_WAYS: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is (row and chunk, free or clamped chain, direction); messages are [direction,chain,B,T,K].

    With `transfers`, the last axis is instead the tag that enters a chunk, and only the scores that leave it
    are stored. With `borders`, the messages of the chain of chunks, each chunk starts from its neighbour's.
    """
    chunks, chain, way = tl.cdiv(T, chunk), tl.program_id(1), tl.program_id(2)
    b, c, j = (tl.program_id(0) // chunks).to(tl.int64), tl.program_id(0) % chunks, tl.arange(0, BK)
    row, low, high = b * T, c * chunk, tl.minimum(c * chunk + chunk, T)
    first = next_live(mask, row, c * 0 - 1, tl.minimum(high, T), 1)
    opening = edge(start, legal, b * START_STRIDE, j, K, False)
    closing = edge(end, legal, b * END_STRIDE, j, K, True)
    plane = (way * tl.num_programs(1) + chain).to(tl.int64) * B
    if messages is not None:
        messages += plane * T * K
    alpha = tl.where(j == way, 0.0, -INF).to(tl.float64)
    if BOTH_WAYS and way == 1:
        alpha = closing
        if borders is not None:
            alpha = vector(borders, (plane + b) * chunks + c, j, K)
        _walk(
            alpha, opening, emissions, transitions, mask, legal, tags, None, messages, None,
            row, first, low, high, T, K, BK, BJ, PER_POSITION, MAXIMUM, True,
        )  # fmt: skip
    else:
        if borders is not None:
            alpha = vector(borders, (plane + b) * chunks + tl.maximum(c - 1, 0), j, K)
        alpha, total = _walk(
            alpha, opening, emissions, transitions, mask, legal, tags, costs, messages, expected,
            row, first, low, high, T, K, BK, BJ, PER_POSITION, MAXIMUM, False,
        )  # fmt: skip
        if transfers is not None:
            tl.store(
                transfers + (((chain * B + b) * chunks + c) * K + way) * K + j, alpha + total, mask=j < K
            )
        elif borders is not None:
            tl.store(totals + chain * B + b, 0.0, mask=(high == T) & (first == T))
        else:
            if MAXIMUM:
                total += tl.max(_no_nan(alpha + closing), 0)
            else:
                _, top, mass = soften(alpha + closing)
                total += top + tl.log(mass)
            tl.store(totals + chain * B + b, tl.where(first < T, total, 0.0))


@triton.jit
def _accumulate(
    target: tl.tensor, values: tl.tensor, position: tl.tensor, i: tl.tensor, j: tl.tensor, K: tl.constexpr,
    PER_POSITION: tl.constexpr,
) -> None:  # fmt: skip
    cells, inside = i[:, None] * K + j[None, :], (i[:, None] < K) & (j[None, :] < K)
    if PER_POSITION:
        tl.store(target + position * (K * K) + cells, values, mask=inside)
    else:
        tl.atomic_add(target + cells, values, mask=inside, sem="relaxed")


@triton.jit(do_not_specialize=["T"])
def adjoint(
    emissions: tl.tensor, transitions: tl.tensor, start: tl.tensor, end: tl.tensor, mask: tl.tensor,
    legal: tl.tensor, costs: tl.tensor, messages: tl.tensor, d_messages: tl.tensor, d_totals: tl.tensor,
    d_expected: tl.tensor, d_costs: tl.tensor, d_emissions: tl.tensor, d_transitions: tl.tensor,
    d_start: tl.tensor, d_end: tl.tensor, T: tl.tensor, START_STRIDE: tl.constexpr, END_STRIDE: tl.constexpr,
    K: tl.constexpr, BK: tl.constexpr, BJ: tl.constexpr, PER_POSITION: tl.constexpr,
) -> None:  # fmt: skip
    """The float64 sweep's adjoint, into gradients that hold zeros.

    With w(i|j) the law of j's predecessor, the move (i, j) gets w·(d_message + d_expected·(cost - expected)).
    """
    b, i = tl.program_id(0).to(tl.int64), tl.arange(0, BK)
    row = b * T
    t = next_live(mask, row, T, T, -1)
    if t >= 0:
        alpha = vector(messages, row + t, i, K) + vector(emissions, row + t, i, K)
        last, _, last_mass = soften(alpha + edge(end, legal, b * END_STRIDE, i, K, True))
        grad = last * (inverse(last_mass) * tl.load(d_totals + b))
        tl.store(d_end + b * K + i, grad, mask=i < K)
        while t >= 0:
            position = row + t
            tl.store(d_emissions + position * K + i, grad, mask=i < K)
            grad += tl.load(d_messages + position * K + i, mask=i < K, other=0.0)
            t = next_live(mask, row, t, T, -1)
            if t >= 0:
                alpha = vector(messages, row + t, i, K) + vector(emissions, row + t, i, K)
                blocks, grad = tl.reshape(grad, [BK // BJ, BJ]), tl.zeros([BK], tl.float64)
                for block in range((K + BJ - 1) // BJ):
                    j = block * BJ + tl.arange(0, BJ)
                    share = tl.sum(tl.where(tl.arange(0, BK // BJ)[:, None] == block, blocks, 0.0), 0)[
                        None, :
                    ]
                    weights, top, mass = weigh(
                        alpha, _tile(transitions, legal, position, i, j, K, PER_POSITION, False)
                    )
                    weights *= inverse(mass)[None, :]
                    if costs is not None:
                        cost = or_zero(_tile(costs, None, position, i, j, K, PER_POSITION, False))
                        d_cost = tl.load(d_expected + position * K + j, mask=j < K, other=0.0)[None, :]
                        _accumulate(d_costs, weights * d_cost, position, i, j, K, PER_POSITION)
                        share = share + d_cost * (cost - tl.sum(weights * cost, 0)[None, :])
                    _accumulate(d_transitions, weights * share, position, i, j, K, PER_POSITION)
                    grad += tl.sum(weights * share, 1)
        tl.store(d_start + b * K + i, grad, mask=i < K)


@triton.jit(do_not_specialize=["B", "T"])
def backtrace(
    alphas: tl.tensor, transitions: tl.tensor, start: tl.tensor, end: tl.tensor, mask: tl.tensor,
    legal: tl.tensor, forced: tl.tensor, uniform: tl.tensor, paths: tl.tensor, B: tl.tensor, T: tl.tensor,
    START_STRIDE: tl.constexpr, END_STRIDE: tl.constexpr, K: tl.constexpr, BK: tl.constexpr, BJ: tl.constexpr,
    PER_POSITION: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each path of each row."""
    path, i = tl.program_id(0).to(tl.int64), tl.arange(0, BK)
    b = path % B
    row, onward = b * T, edge(end, legal, b * END_STRIDE, i, K, True)
    live, alpha = is_live(mask, row, T - 1, T), vector(alphas, row + T - 1, i, K)
    for back in range(T):
        t, here, scores = T - 1 - back, live, alpha + onward
        live, alpha = is_live(mask, row, t - 1, T), vector(alphas, row + tl.maximum(t - 1, 0), i, K)
        tag = tl.full([], UNKNOWN, tl.int32)
        if here:
            if uniform is not None:
                weights, _, mass = soften(scores)
                reached = tl.cumsum(weights, 0) - weights <= tl.load(uniform + path * T + t) * mass
                reached = reached | (i == tl.min(tl.where(weights > 0, i, BK), 0))
                tag = tl.max(tl.where(reached & (weights > 0), i, 0), 0)
            else:
                tag = tl.min(tl.where(scores == tl.max(scores, 0), i, K - 1), 0)
            if forced is not None:
                wanted = tl.load(forced + path * T + t).to(tl.int32)
                tag = tl.where(wanted == UNKNOWN, tag, wanted)
            tag = tl.minimum(tag, K - 1)
            onward = moves(transitions, legal, row + t, i, tag + 0 * i, K, PER_POSITION).to(tl.float64)
        tl.store(paths + path * T + t, tag)
