"""The recursion on weights instead of their logarithms: a step is K² + 2·K·D multiply-adds.

Underflow may lose a state. If no length is forbidden (but for those past D) and the tail does not reward
staying, the future of any age of a tag is worth at most a bounded multiple of that of a new segment, and at
least `cover` times it, within the same bound. So the loss is harmless while each tag's *witness*, its
entering weight plus `cover` times its staying weight, is above `floor`. Otherwise the row goes to `logs.py`.
"""

from collections import namedtuple
from math import inf, log

import numpy as np

from ..cpu.fused import _only_unreachable
from ..cpu.job import Job, Pointer, inline, routine
from ..cpu.simd import (
    at,
    below,
    bits,
    exp,
    largest,
    load,
    maximum,
    read,
    splat,
    store,
    total,
    where,
    width,
    write,
)
from ..cpu.tables import add_outer, fill, floor, peak, read_moves, soften, sum_product, transpose
from .room import MOVES, Room, count, emissions_at, forget

_Witnesses = namedtuple("_Witnesses", "live alpha scores incoming")
"""What `_only_unreachable` reads, with the witnesses of the last two steps as its incoming weights."""

_LOWEST, _HIGHEST = -230.0, 40.0
"""The duration scores for which the bound holds: their ratio times an underflow is far below `floor`."""

_TINY = 1e-290


@routine
def _read_step(job: Job, room: Room, position: int) -> bool:
    """Read a position's move weights, and take their diagonal out. Returns whether all are valid."""
    valid = read_moves(job, position, room.matrix, room.tops, True)
    for j in range(job.K):
        room.diagonal[j], room.matrix[j * room.P + j] = room.matrix[j * room.P + j], 0.0
    return valid


@routine
def prepare(job: Job, room: Room) -> bool:
    """Exponentiate what rows share. Returns whether weights can be trusted with these durations."""
    D, P, flaws = room.D, room.P, 0
    for v in range(0, 2 * D * P, width(room.scores)):
        score = load(room.scores, v)
        flaws |= bits(below(score, _LOWEST) | (score >= _HIGHEST))
        store(room.factors, v, exp(score))
    for v in range(0, P, width(room.scores)):
        score = load(room.scores, 2 * D * P + v)
        flaws |= bits(below(0 - score, 0))
        store(room.factors, 2 * D * P + v, exp(score))
        store(room.cover, v, exp(score * D))
    fill(room.diagonal, P, 0.0)
    if not job.per_position:
        flaws |= not _read_step(job, room, 0)
        transpose(job, room.matrix, room.transposed)
    return flaws == 0


@routine
def forward(job: Job, room: Room, length: int, tags: Pointer) -> float:
    """A row's log-partition, clamped to `tags` if given; NaN to decline."""
    K, D, P, chain, ages, lanes = job.K, room.D, room.P, room.chain, room.ages, width(room.ages)
    nothing, one = splat(ages, -inf), splat(ages, 1)
    log_scale, scale, inverse = 0.0, 1.0, one
    tops, level = chain.start, peak(chain.start, P)
    forget(room, 0.0)
    fill(ages, D * P, 0.0)
    fill(room.staying, P, 0.0)
    fill(room.incoming, P, 1.0)
    for n in range(length):
        position, here = chain.live[n], n * P
        if n:
            if job.per_position and not _read_step(job, room, position):
                return np.nan
            if job.per_position or n == 1:
                tops, level = room.tops, peak(room.tops, P)
            sum_product(at(room.leave, here - P), room.matrix, K, P, at(room.incoming, here))
        source, highest = emissions_at(job, room, position, tags), nothing
        for v in range(0, P, lanes):
            highest = maximum(highest, read(source, v, K, nothing))
        top, step, tiny = largest(highest), splat(ages, 0), 0
        factors = at(room.factors, D * P if n == length - 1 else 0)
        for v in range(0, P, lanes):
            score = (read(source, v, K, nothing) - top) + (load(tops, v) - level)
            incoming, diagonal = load(room.incoming, here + v), load(room.diagonal, v)
            staying = load(room.staying, v)
            witness = incoming + load(room.cover, v) * diagonal * staying
            tiny |= bits(below(witness, floor(ages)) & (score != -inf))
            store(room.witness, v, load(room.witness, P + v))
            store(room.witness, P + v, witness)
            store(room.levels, (n & 1) * P + v, score)
            emitted = exp(score) * inverse
            # The stays of a tag that no path reaches have no bound, and `unwind` multiplies them.
            enter, stay = incoming * emitted, where(staying != 0, diagonal * emitted, 0)
            past = load(ages, (D - 1) * P + v) * load(room.factors, 2 * D * P + v) * stay
            oldest = past + (load(ages, (D - 2) * P + v) * stay if D > 1 else enter)
            leave, mass = oldest * load(factors, (D - 1) * P + v), oldest
            for cell in range((D - 2) * P + v, v, -P):
                weight = load(ages, cell - P) * stay
                store(ages, cell, weight)
                leave, mass = leave + weight * load(factors, cell), mass + weight
            if D > 1:
                store(ages, v, enter)
                leave, mass = leave + enter * load(factors, v), mass + enter
            store(ages, (D - 1) * P + v, oldest)
            store(room.enter, here + v, enter)
            store(room.stay, here + v, stay)
            store(room.oldest, here + v, oldest)
            store(room.kept, here + v, where(oldest != 0, past / oldest, 0))
            store(room.leave, here + v, leave)
            store(room.staying, v, mass)
            step = step + mass
        witnesses = _Witnesses(chain.live, ages, room.levels, at(room.witness, P - here))
        if tiny and not _only_unreachable(job, witnesses, n):
            return np.nan
        log_scale += top + level
        if n < length - 1:
            inverse, scale = one / total(step), scale * total(step)
            if not 1e-100 < scale < 1e100:
                log_scale, scale = log_scale + log(scale), 1.0
    top, step = soften(chain.end, chain.grad, P)[0], splat(ages, 0)
    for v in range(0, P, lanes):
        step = step + load(room.leave, (length - 1) * P + v) * load(chain.grad, v)
    for v in range(0, P, lanes):
        store(chain.grad, v, load(chain.grad, v) / total(step))
    return log_scale + top + log(scale * total(step)) if total(step) >= floor(ages) else np.nan


@inline
def unwind(room: Room, n: int, offset: int) -> None:
    """Take the law of the state, in `ages`, back to step n, and add the segments that end there.

    `chain.grad` is the cotangent of `leave`, and `offset` finds the scores of the lengths and their counts.
    """
    D, P, ages = room.D, room.P, room.ages
    factors, counts, enter, stay = at(room.factors, offset), at(room.counts, offset), room.enter, room.stay
    for v in range(0, P, width(ages)):
        since, marginal, step = load(room.chain.grad, v), splat(ages, 0), n * P + v
        for cell in range(v, (D - 1) * P, P):
            ended = load(enter, step) * load(factors, cell) * since
            store(counts, cell, load(counts, cell) + ended)
            state = load(ages, cell + P) + ended
            store(ages, cell, state)
            since, marginal, step = since * load(stay, step), marginal + state, step - P
        cell = (D - 1) * P + v
        ended = load(room.oldest, n * P + v) * load(factors, cell) * load(room.chain.grad, v)
        store(counts, cell, load(counts, cell) + ended)
        state = load(ages, cell + P) + ended
        store(ages, cell, state)
        store(room.marginal, v, marginal + state)


@inline
def retreat(job: Job, room: Room, n: int, target: Pointer) -> None:
    """From the segments that start at step n, set `chain.grad` for the step before.

    The counts of per-position moves are added to `target`. Shared ones wait for `count_moves`.
    """
    K, P, zero, ratio = job.K, room.P, splat(room.ages, 0), at(room.incoming, n * room.P)
    for v in range(0, P, width(ratio)):
        incoming = load(ratio, v)
        store(ratio, v, load(room.ages, v) * where(incoming >= _TINY, 1 / incoming, 0))
    if not job.per_position:
        sum_product(ratio, room.transposed, K, P, room.chain.grad)
        return
    _read_step(job, room, room.chain.live[n])
    for i in range(K):
        mass, row = zero, at(target, i * K)
        for v in range(0, P, width(ratio)):
            share = load(room.matrix, i * P + v) * load(ratio, v)
            write(row, v, K, read(row, v, K, zero) + share * room.leave[(n - 1) * P + i])
            mass = mass + share
        room.chain.grad[i] = total(mass)


@routine
def count_moves(job: Job, room: Room, length: int) -> None:
    """Count a row's shared moves between segments, as one matrix product."""
    K, P, zero = job.K, room.P, splat(room.pairs, 0)
    fill(room.pairs, (K + 3) * P, 0.0)
    for n in range(1, length, 256):
        add_outer(
            at(room.leave, (n - 1) * P), at(room.incoming, n * P), min(256, length - n), K, P, 1.0, room.pairs
        )
    for i in range(K):
        row = at(count(room, MOVES), i * K)
        for v in range(0, P, width(row)):
            write(
                row, v, K, read(row, v, K, zero) + load(room.pairs, i * P + v) * load(room.matrix, i * P + v)
            )
