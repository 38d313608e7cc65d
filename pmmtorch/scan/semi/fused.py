"""The likelihood and its gradient in one call. Each row runs on weights if it can, and else on logarithms."""

from collections import namedtuple
from math import inf

import numpy as np

from ..cpu import logdomain
from ..cpu.fused import CLAMPED, FREE, PER_TOKEN, SCALE, _add, _count_live, _gold_score
from ..cpu.job import Job, Pointer, inline, routine
from ..cpu.simd import at, claim, given, load, pointer, read, splat, store, width, write
from ..cpu.tables import fill, find_live, read_edges
from . import logs, weights
from .room import DIAGONAL, END, MOVES, START, STAYS, VALUE, Room, count, lay_out, read_lengths

Outputs = namedtuple("Outputs", "emissions transitions start end durations tail survival")

RESULT, IS_LOSS, BY_ROW = range(4, 7)
"""The entries of the `numbers` block that follow those of the plain kernel."""


@inline
def _bump(target: Pointer, v: int, values: Pointer) -> None:
    store(target, v, load(target, v) + values)


@routine
def _forward(job: Job, room: Room, length: int, tags: Pointer, is_tame: bool) -> tuple[float, bool]:
    """A row's log-partition, and whether weights gave it."""
    value = weights.forward(job, room, length, tags) if is_tame else np.nan
    if abs(value) < inf:
        return value, True
    return logs.forward(job, room, length, tags, False, pointer(0, np.float64)), False


@routine
def _backward(job: Job, room: Room, length: int, weight: float, out: Outputs, on_weights: bool) -> None:
    """Add `weight` times the expected counts of the row just swept. `ages` carries the law of its state."""
    K, D, P, ages, zero = job.K, room.D, room.P, room.ages, splat(room.ages, 0)
    fill(ages, (D + 1) * P, 0.0)
    for v in range(0, P, width(ages)):
        store(room.chain.grad, v, load(room.chain.grad, v) * weight)
    for n in range(length - 1, -1, -1):
        position, offset = room.chain.live[n], D * P if n == length - 1 else 0
        if on_weights:
            weights.unwind(room, n, offset)
        else:
            logs.unwind(room, n, offset)
        emissions, moves = at(out.emissions, position * K), at(out.transitions, position * K * K)
        for v in range(0, P, width(ages)):
            marginal, oldest = load(room.marginal, v), load(ages, (D - 1) * P + v)
            write(emissions, v, K, read(emissions, v, K, zero) + marginal)
            past = oldest * load(room.kept, n * P + v)
            store(ages, (D - 1) * P + v, oldest * (1 - load(room.kept, n * P + v)))
            store(ages, D * P + v, past)
            _bump(count(room, STAYS), v, past)
            _bump(count(room, DIAGONAL), v, marginal - load(ages, v) if n else zero)
        if n == length - 1:
            _add(count(room, END), room.marginal, P)
        if n == 0:
            _add(count(room, START), room.marginal, P)
            break
        if on_weights:
            weights.retreat(job, room, n, moves)
        else:
            logs.retreat(job, room, n, moves)
        for j in range(K if job.per_position else 0):
            moves[j * (K + 1)] += room.marginal[j] - ages[j]
    if on_weights and not job.per_position:
        weights.count_moves(job, room, length)
    elif not job.per_position:
        logdomain._flush(job, room.chain.pair_grads, count(room, MOVES))


@routine
def _gold(job: Job, room: Room, length: int, tags: Pointer, weight: float, out: Outputs) -> float:
    """The duration scores of a row's tags. Unless it is 0, `weight` goes to the count of each score used."""
    K, D, P, live = job.K, room.D, room.P, room.chain.live
    score, age, tag = 0.0, 0, tags[live[0]]
    count(room, START)[tag] += weight
    for n in range(length):
        following = tags[live[n + 1]] if n < length - 1 else -1
        if weight and following < 0:
            count(room, END)[tag] += weight
        elif weight and job.per_position:
            out.transitions[(live[n + 1] * K + tag) * K + following] += weight
        elif weight:
            count(room, MOVES)[tag * K + following] += weight
        if weight:
            out.emissions[live[n] * K + tag] += weight
        if following != tag or age == D - 1:
            cell = (2 * D if following == tag else age + D * (following < 0)) * P + tag
            score += room.scores[cell]
            room.counts[cell] += weight
        age, tag = min(age + 1, D - 1) if following == tag else 0, following
    return score


@routine
def _row(
    job: Job,
    room: Room,
    length: int,
    tags: Pointer,
    numbers: Pointer,
    weight: float,
    out: Outputs,
    is_tame: bool,
) -> float:
    """A row's value, with `weight` times its gradient added to the outputs."""
    clamped, known = _gold_score(job, room.chain, length, tags) if given(tags) else (0.0, True)
    if clamped != clamped:
        return np.nan
    if not known:
        clamped, on_weights = _forward(job, room, length, tags, is_tame)
        if weight and abs(clamped) < inf:
            _backward(job, room, length, weight * numbers[CLAMPED], out, on_weights)
    elif given(tags):
        clamped += _gold(job, room, length, tags, 0.0, out)
        if weight and abs(clamped) < inf:
            _gold(job, room, length, tags, weight * numbers[CLAMPED], out)
    free, on_weights = _forward(job, room, length, pointer(0, tags), is_tame)
    if weight and numbers[FREE] and abs(free + clamped) < inf:
        _backward(job, room, length, weight * numbers[FREE], out, on_weights)
    if not given(tags) or free != free:
        return free
    if clamped == -inf:
        return np.nan if numbers[IS_LOSS] else -inf
    return numbers[CLAMPED] * min(clamped - free, 0.0) + (numbers[FREE] + numbers[CLAMPED]) * free


@routine
def _deliver_edge(job: Job, room: Room, kind: int, target: Pointer, b: int) -> None:
    for j in range(job.K if given(target) else 0):
        target[b * job.K + j], count(room, kind)[j] = count(room, kind)[j], 0.0


@routine
def _deliver_tables(job: Job, room: Room, out: Outputs, b: int) -> None:
    """Write the counts of the shared moves and of the lengths, as entry b of their outputs."""
    K, D, P, counts, is_censored = job.K, room.D, room.P, room.counts, job.extra[3] != 0
    for j in range(K):
        count(room, MOVES)[j * (K + 1)] += count(room, DIAGONAL)[j]
        ended = 0.0
        for d in range(D):
            last = counts[(D + d) * P + j]
            ended = counts[d * P + j] + (0.0 if is_censored else last)
            out.durations[(b * K + j) * D + d] = ended
            if given(out.survival):
                out.survival[(b * K + j) * D + d] = last if is_censored else 0.0
        if given(out.tail):
            out.tail[(b * K + j) * 2], out.tail[(b * K + j) * 2 + 1] = count(room, STAYS)[j], ended
    for cell in range(0 if job.per_position else K * K):
        out.transitions[b * K * K + cell] = count(room, MOVES)[cell]


@routine
def likelihood_with_durations(job: Job, part: int) -> None:
    """Extras after the lengths: numbers, tags, row values, row weights, and seven gradients.

    Tags, weights and gradients may be null. With `BY_ROW`, shared scores get a gradient for each row.
    """
    x, K, T, real = job.extra, job.K, job.T, job.emissions
    numbers, tags = pointer(x[4], np.float64), pointer(x[5], np.int64)
    values, row_weights = pointer(x[6], real), pointer(x[7], real)
    out = Outputs(
        pointer(x[8], real), pointer(x[9], real), pointer(x[10], real), pointer(x[11], real),
        pointer(x[12], real), pointer(x[13], real), pointer(x[14], real),
    )  # fmt: skip
    scale = numbers[SCALE] / max(_count_live(job), 1) if numbers[PER_TOKEN] else numbers[SCALE]
    room, by_row, training = lay_out(job, part, x[0]), numbers[BY_ROW] != 0, given(out.emissions)
    size = (2 * room.D + MOVES + K) * room.P
    fill(room.counts, size, 0.0)
    fill(room.chain.pair_grads, K * room.P, 0.0)
    valid, is_tame, value_sum = read_lengths(job, room), weights.prepare(job, room), 0.0
    for b in range(part, job.B, job.parts):
        length, value = find_live(job, b, room.chain.live), 0.0
        if training:
            fill(at(out.emissions, b * T * K), T * K, 0.0)
            fill(at(out.transitions, b * T * K * K), T * K * K if job.per_position else 0, 0.0)
        if length and valid and read_edges(job, b, room.chain.start, room.chain.end):
            weight = (row_weights[b] if given(row_weights) else scale) if training else 0.0
            value = _row(job, room, length, tags, numbers, weight, out, is_tame)
        elif length:
            value = np.nan
        values[b], value_sum = value, value_sum + value * scale
        if by_row or job.start_stride:
            _deliver_edge(job, room, START, out.start, b)
        if by_row or job.end_stride:
            _deliver_edge(job, room, END, out.end, b)
        if by_row:
            _deliver_tables(job, room, out, b)
            fill(room.counts, size, 0.0)
    count(room, VALUE)[0] = value_sum
    if claim(at(job.counters, 1)) < job.parts - 1 or by_row:
        return
    room = lay_out(job, 0, x[0])
    for other in range(1, job.parts):  # in a fixed order, whichever finished last
        _add(room.counts, lay_out(job, other, x[0]).counts, size)
    numbers[RESULT] = count(room, VALUE)[0]
    if training:
        _deliver_tables(job, room, out, 0)
    if not job.start_stride:
        _deliver_edge(job, room, START, out.start, 0)
    if not job.end_stride:
        _deliver_edge(job, room, END, out.end, 0)
