"""The likelihood and its gradient in one pass, on weights instead of their logarithms.

Transitions are exponentiated once, so a step is K² multiply-adds. That loses a tag whose weight underflows,
which matters only if some tag's incoming weight is itself tiny. So each step checks that every incoming
weight is above `floor`, or is zero because no legal path arrives. If not, or if a score is NaN, the kernel
declines the batch, and the caller uses the log-domain sweep.
"""

from collections import namedtuple
from math import inf, log
from typing import Any

import numpy as np

from ..potentials import UNKNOWN
from .job import Job, Pointer, inline, routine, scratch
from .simd import (
    at,
    below,
    bits,
    claim,
    exp,
    given,
    largest,
    load,
    maximum,
    pointer,
    read,
    splat,
    store,
    total,
    where,
    width,
    write,
)
from .tables import (
    add_outer,
    clear_masked,
    emit,
    fill,
    find_live,
    floor,
    move_score,
    padded,
    peak,
    read_edges,
    read_moves,
    soften,
    sum_product,
    transpose,
)

# Per live position: `incoming` is the weight that arrives at each tag, `alpha` that times the emission.
# `counts` [K+2,P] gathers the gradients of shared transitions, start and end; `pairs` [K,P] the part of the
# first that has yet to be multiplied by `matrix`. Both are float64.
Room = namedtuple(
    "Room", "live counts pairs matrix transposed tops start end finish scores gamma spare incoming alpha"
)
Outputs = namedtuple("Outputs", "emissions transitions start end")

FREE, CLAMPED, SCALE, PER_TOKEN, VALUE, DECLINED = range(6)
"""The entries of the `numbers` block. The last two are results."""

_BLOCK = 256
"""Positions whose pair counts are summed in the working precision, before they are added in float64."""


def room_needed(T: int, K: int, itemsize: int) -> int:
    """The float64 vectors of scratch that `_room` lays out."""
    return 2 * K + 6 + (2 * K + 2 * T + 8) * itemsize // 8


@inline
def _room(job: Job, part: int) -> Room:
    live, counts = scratch(job, part)
    K, P = job.K, padded(job, job.emissions)
    matrix = pointer(at(counts, (2 * K + 6) * P), job.emissions)
    v = at(matrix, 2 * K * P)
    return Room(
        live, counts, at(counts, (K + 3) * P), matrix, at(matrix, K * P), v, at(v, P), at(v, 2 * P),
        at(v, 3 * P), at(v, 4 * P), at(v, 6 * P), at(v, 7 * P), at(v, 8 * P), at(v, (8 + job.T) * P),
    )  # fmt: skip


@routine
def _only_unreachable(job: Job, room: Room, n: int) -> bool:
    """Whether each tag with a tiny incoming weight at step n has no legal path to it."""
    P = padded(job, room.alpha)
    here, before = at(room.scores, (n & 1) * P), at(room.scores, (~n & 1) * P)
    for j in range(job.K):
        weight = room.incoming[n * P + j]
        if here[j] == -inf or weight >= 2 * floor(here):
            continue
        if weight != 0:
            return False
        for i in range(job.K):
            reached = before[i] != -inf and room.incoming[(n - 1) * P + i] != 0
            if reached and move_score(job, room.live[n], i, j) != -inf:
                return False
    return True


@routine
def _forward(job: Job, room: Room, length: int, tags: Pointer, kept: Pointer) -> float:
    """A row's log-partition, clamped to `tags` if given; NaN to decline.

    Per-position weights are left in `kept`, if given: the gradient's memory, until `_backward` needs them.
    """
    K, P, lanes = job.K, padded(job, room.alpha), width(room.alpha)
    nothing, one = splat(room.alpha, -inf), splat(room.alpha, 1)
    log_scale, scale, inverse = 0.0, 1.0, one
    tops, level = room.start, peak(room.start, P)
    fill(room.incoming, P, 1.0)
    for n in range(length):
        position = room.live[n]
        incoming, alpha, scores = (
            at(room.incoming, n * P),
            at(room.alpha, n * P),
            at(room.scores, (n & 1) * P),
        )
        if n:
            if job.per_position:
                read_moves(job, position, room.matrix, room.tops, True)
                for i in range(K if given(kept) else 0):
                    emit(at(kept, (position * K + i) * K), at(room.matrix, i * P), K)
            if job.per_position or n == 1:
                tops, level = room.tops, peak(room.tops, P)
            sum_product(at(alpha, -P), room.matrix, K, P, incoming)
        source = at(job.emissions, position * K)
        if given(tags) and tags[position] != UNKNOWN:
            fill(room.spare, K, -inf)
            room.spare[tags[position]] = source[tags[position]]
            source = room.spare
        highest = nothing
        for v in range(0, P, lanes):
            highest = maximum(highest, read(source, v, K, nothing))
        top = largest(highest)
        mass, tiny = splat(alpha, 0), 0
        for v in range(0, P, lanes):
            score, weight = (read(source, v, K, nothing) - top) + (load(tops, v) - level), load(incoming, v)
            tiny |= bits(below(weight, floor(alpha)) & (score != -inf))
            weight = weight * (inverse * exp(score))
            store(scores, v, score)
            store(alpha, v, weight)
            mass = mass + weight
        if tiny and not _only_unreachable(job, room, n):
            return np.nan
        log_scale += np.float64(top) + level
        if n == length - 1:
            break
        step = total(mass)
        inverse, scale = one / step, scale * step
        if not 1e-150 < scale < 1e150:
            log_scale, scale = log_scale + log(scale), 1.0
    top, mass = soften(room.end, room.finish, P)[0], splat(room.alpha, 0)
    for v in range(0, P, lanes):
        weight = load(room.alpha, (length - 1) * P + v) * load(room.finish, v)
        store(room.gamma, v, weight)
        mass = mass + weight
    return log_scale + top + log(scale * total(mass)) if total(mass) >= floor(tops) else np.nan


@inline
def _add(target: Pointer, source: Pointer, P: int) -> None:
    """Add a padded vector to a float64 one."""
    wide = splat(target, 0)
    for v in range(0, P, width(target)):
        store(target, v, load(target, v) + load(source, v, wide))


@inline
def _put(target: Pointer, v: int, K: int, values: Any, add: bool) -> None:
    write(target, v, K, values + read(target, v, K, values) if add else values)


@routine
def _backward(job: Job, room: Room, length: int, weight: float, out: Outputs, add: bool) -> None:
    """Write, or add, `weight` times the marginals of the row that `_forward` has just swept."""
    K, P, lanes = job.K, padded(job, room.alpha), width(room.alpha)
    zero, gamma, shares = splat(room.alpha, 0), room.gamma, room.finish
    for n in range(length - 1, -1, -1):
        position, ratio, before = room.live[n], at(room.incoming, n * P), at(room.alpha, (n - 1) * P)
        # `gamma` is the marginal, up to a factor that is divided out at every step so that it cannot drift.
        mass = zero
        for v in range(0, P, lanes):
            mass = mass + load(gamma, v)
            incoming = load(ratio, v)
            store(shares, v, load(gamma, v) * where(incoming >= floor(ratio), 1 / incoming, 0))
        inverse = splat(gamma, 1) / total(mass)
        for v in range(0, P, lanes):
            marginal = load(gamma, v) * inverse * weight
            _put(at(out.emissions, position * K), v, K, marginal, add)
            store(room.spare, v, marginal)
            store(ratio, v, load(shares, v) * inverse)
        if n == length - 1:
            _add(at(room.counts, (K + 1) * P), room.spare, P)
        if n == 0:
            _add(at(room.counts, K * P), room.spare, P)
        elif job.per_position:
            target = at(out.transitions, position * K * K)
            if add:
                read_moves(job, position, room.matrix, room.tops, True)
            else:  # copied first: a read that overlaps the row just written would stall
                for v in range(0, P, lanes):
                    for i in range(K):
                        store(room.matrix, i * P + v, read(at(target, i * K), v, K, zero))
            for i in range(K):
                mass = zero
                for v in range(0, P, lanes):
                    pair = load(room.matrix, i * P + v) * load(ratio, v) * before[i]
                    _put(at(target, i * K), v, K, pair * weight, add)
                    mass = mass + pair
                gamma[i] = total(mass)
        else:
            sum_product(shares, room.transposed, K, P, gamma)
            for v in range(0, P, lanes):
                store(gamma, v, load(gamma, v) * (load(before, v) * inverse))
    if job.per_position or not given(out.transitions):
        return
    for n in range(1, length, _BLOCK):
        alphas, ratios = at(room.alpha, (n - 1) * P), at(room.incoming, n * P)
        add_outer(alphas, ratios, min(_BLOCK, length - n), K, P, weight, room.pairs)


@routine
def _gold_score(job: Job, room: Room, length: int, tags: Pointer) -> tuple[float, bool]:
    """The score of a row's tags (NaN if one is out of range), and whether all of them are known."""
    score, known, before = 0.0, True, 0
    for n in range(length):
        position = room.live[n]
        tag = tags[position]
        if tag == UNKNOWN:
            known = False
        elif not 0 <= tag < job.K:
            return np.nan, True
        elif known:
            move = move_score(job, position, before, tag) if n else room.start[tag]
            score, before = score + (move + job.emissions[position * job.K + tag]), tag
    return score + room.end[before], known


@routine
def _gold_counts(job: Job, room: Room, length: int, tags: Pointer, weight: float, out: Outputs) -> None:
    """Add `weight` to the gradient of each score on a row's gold path."""
    K, P = job.K, padded(job, room.alpha)
    before = K
    for n in range(length):
        position = room.live[n]
        tag = tags[position]
        out.emissions[position * K + tag] += weight
        if n and job.per_position:
            out.transitions[(position * K + before) * K + tag] += weight
        else:
            room.counts[before * P + tag] += weight
        before = tag
    room.counts[(K + 1) * P + before] += weight


@routine
def _row(job: Job, room: Room, b: int, tags: Pointer, numbers: Pointer, weight: float, out: Outputs) -> float:
    """Row b's value, with `weight` times its gradient if there is somewhere to write it; NaN to decline."""
    K, length = job.K, find_live(job, b, room.live)
    if given(out.emissions):
        clear_masked(job, b, out.emissions, K, 0.0)
        if job.per_position:
            clear_masked(job, b, out.transitions, K * K, 0.0)
            fill(at(out.transitions, room.live[0] * K * K), K * K if length else 0, 0.0)
    if length == 0:
        return 0.0
    free = clamped = _forward(job, room, length, pointer(0, tags), out.transitions)
    if not abs(free) < inf:
        return np.nan
    if given(out.emissions):
        _backward(job, room, length, weight * numbers[FREE], out, False)
    if given(tags):
        clamped, known = _gold_score(job, room, length, tags)
        if not known:
            clamped = _forward(job, room, length, tags, pointer(0, out.transitions))
        if not abs(clamped) < inf:
            return np.nan
        if given(out.emissions) and known:
            _gold_counts(job, room, length, tags, weight * numbers[CLAMPED], out)
        elif given(out.emissions):
            _backward(job, room, length, weight * numbers[CLAMPED], out, True)
    return numbers[CLAMPED] * min(clamped - free, 0.0) + (numbers[FREE] + numbers[CLAMPED]) * free


@routine
def _gather(job: Job, numbers: Pointer, out: Outputs) -> None:
    """Add up the parts in a fixed order, so that the result does not depend on which finished last."""
    K, P, room = job.K, padded(job, job.emissions), _room(job, 0)
    for part in range(1, job.parts):
        _add(room.counts, scratch(job, part)[1], (2 * K + 6) * P)
    numbers[VALUE] = room.counts[(K + 2) * P]
    if given(out.transitions) and not job.per_position:
        wide = splat(room.counts, 0)
        for i in range(K):
            for v in range(0, K, width(room.counts)):
                pairs = load(room.pairs, i * P + v)
                pairs = where(pairs != 0, pairs * load(room.matrix, i * P + v, wide), 0)
                write(at(out.transitions, i * K), v, K, pairs + load(room.counts, i * P + v))
    if given(out.start) and not job.start_stride:
        emit(out.start, at(room.counts, K * P), K)
    if given(out.end) and not job.end_stride:
        emit(out.end, at(room.counts, (K + 1) * P), K)


@routine
def _count_live(job: Job) -> int:
    if not given(job.mask):
        return job.B * job.T
    count = 0
    for position in range(job.B * job.T):
        count += job.mask[position] != 0
    return count


@routine
def likelihood(job: Job, part: int) -> None:
    """Extras: numbers, tags, row values, row weights, and four gradients. All but the first may be null."""
    x, K, P, real = job.extra, job.K, padded(job, job.emissions), job.emissions
    numbers, tags = pointer(x[0], np.float64), pointer(x[1], np.int64)
    values, weights = pointer(x[2], real), pointer(x[3], real)
    out = Outputs(pointer(x[4], real), pointer(x[5], real), pointer(x[6], real), pointer(x[7], real))
    scale = numbers[SCALE] / max(_count_live(job), 1) if numbers[PER_TOKEN] else numbers[SCALE]
    room = _room(job, part)
    fill(room.counts, (2 * K + 6) * P, 0.0)
    if not job.per_position:
        read_moves(job, 0, room.matrix, room.tops, True)
        if given(out.emissions):
            transpose(job, room.matrix, room.transposed)
    for b in range(part, job.B, job.parts):
        if b == part or job.start_stride or job.end_stride:
            read_edges(job, b, room.start, room.end)
        value = _row(job, room, b, tags, numbers, weights[b] if given(weights) else scale, out)
        if value != value:
            numbers[DECLINED] = 1
            return
        room.counts[(K + 2) * P] += value * scale
        if given(values):
            values[b] = value
        for target, stride, row in ((out.start, job.start_stride, K), (out.end, job.end_stride, K + 1)):
            if given(target) and stride:
                emit(at(target, b * K), at(room.counts, row * P), K)
                fill(at(room.counts, row * P), P, 0.0)
    if claim(at(job.counters, 1)) == job.parts - 1:
        _gather(job, numbers, out)
