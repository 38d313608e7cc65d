"""The recursion on logarithms, in the log or the max semiring. Exact for any scores.

Moves between segments are those of the plain log-domain sweep, on a job that forbids the diagonal.
"""

from math import inf
from typing import Any

import numpy as np

from ..cpu import logdomain, simd
from ..cpu.job import Job, Pointer, inline, routine
from ..cpu.simd import (
    at,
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
)
from ..cpu.tables import emit, fill, floor, max_plus, move_score, peak, poison, read_moves, soften
from .room import Room, emissions_at, forget

_LEGAL = Job._fields.index("legal")
_AFTER = _LEGAL + 1


@inline
def between(job: Job, room: Room) -> Job:
    """The job without moves from a tag to itself, once `forward` has run."""
    return Job(*(job[:_LEGAL] + (room.legal,) + job[_AFTER:]))


@routine
def _read_step(job: Job, room: Room, position: int, as_weights: bool) -> bool:
    """Read a position's moves between tags, and in `chain.expected` the scores of the diagonal."""
    valid = read_moves(between(job, room), position, room.chain.matrix, room.chain.tops, as_weights)
    for j in range(job.K):
        room.chain.expected[j] = move_score(job, position, j, j)
        valid &= room.chain.expected[j] < inf
    return valid


@inline
def recall(room: Room, n: int, v: int, scores: Pointer, target: Pointer) -> tuple[Any, Any, Any]:
    """Set `target[d]`, for ages below D, to the state at step n plus `scores[d]`, in one vector of tags.

    Returns the best of those, the best state, and the state of age exactly D.
    """
    P, step = room.P, n * room.P + v
    since, top, highest = splat(target, 0), splat(target, -inf), splat(target, -inf)
    for cell in range(v, (room.D - 1) * P, P):
        state = load(room.enter, step) + since
        score = state + load(scores, cell)
        store(target, cell, score)
        top, highest = maximum(top, score), maximum(highest, state)
        since, step = since + load(room.stay, step), step - P
    return top, highest, load(room.enter, step) + since


@inline
def _exponentiate(room: Room, v: int, target: Pointer, top: Any) -> Any:
    """Turn the scores of all ages into weights, and return their sum: at least 1, even if all are 0."""
    top, mass = where(top != -inf, top, 0), splat(target, 0)
    for cell in range(v, room.D * room.P, room.P):
        weight = exp(load(target, cell) - top)
        store(target, cell, weight)
        mass = mass + weight
    return maximum(mass, 1)


@inline
def with_oldest(room: Room, n: int, v: int, scores: Pointer, target: Pointer, top: Any) -> Any:
    """Complete `recall` with the ages from D on. Returns the best score."""
    cell = (room.D - 1) * room.P + v
    score = load(room.oldest, n * room.P + v) + load(scores, cell)
    store(target, cell, score)
    return maximum(top, score)


@routine
def _ending(room: Room, n: int, v: int, scores: Pointer) -> tuple[Any, Any]:
    """Set `spare` to the weights of the ages that may end at step n. Returns their top score and sum."""
    top = with_oldest(room, n, v, scores, room.spare, recall(room, n, v, scores, room.spare)[0])
    return top, _exponentiate(room, v, room.spare, top)


@inline
def _absorb(room: Room, n: int) -> float:
    """Give the plain sweep the segments that end at step n. Returns the shift of its weights."""
    for v in range(0, room.P, width(room.leave)):
        store(room.chain.alpha, v, load(room.leave, n * room.P + v))
    return soften(room.chain.alpha, room.chain.weights, room.P)[0]


@routine
def _advance(job: Job, room: Room, n: int) -> None:
    """Set `chain.message` to the scores of starting a segment at step n."""
    chain, others, position = room.chain, between(job, room), room.chain.live[n]
    shift, no_costs = _absorb(room, n - 1), pointer(0, np.float64)
    tiny = logdomain._advance(others, chain, position, no_costs)
    for v in range(0, room.P, width(no_costs)):
        incoming = load(chain.incoming, v)
        score = simd.log(incoming) + load(chain.tops, v) + shift
        store(chain.message, v, where(incoming >= floor(no_costs), score, -inf))
    for j in range(job.K if tiny else 0):
        if logdomain._is_tiny(others, chain, position, j):
            logdomain._redo(others, chain, position, j, shift, no_costs)
            chain.message[j] += shift


@routine
def forward(job: Job, room: Room, length: int, tags: Pointer, is_max: bool, filtered: Pointer) -> float:
    """A row's log-partition or best score, clamped to `tags` if given. The filter is written if given.

    Leaves the scores of the last tag in `chain.column`, and their law in `chain.grad`.
    """
    K, D, P, chain, lanes = job.K, room.D, room.P, room.chain, width(room.ages)
    nothing, flaws, last = splat(room.ages, -inf), splat(room.ages, 0), at(room.scores, D * P)
    for cell in range(K * (K + 1)):
        room.legal[cell] = job.legal[cell] if given(job.legal) else 1
    for j in range(K):
        room.legal[j * (K + 2)] = 0
    forget(room, -inf)
    fill(chain.expected, P, -inf)
    valid, shift, offset = job.per_position or length == 1 or _read_step(job, room, 0, not is_max), 0.0, 0.0
    for n in range(length):
        position, here = chain.live[n], n * P
        if n and job.per_position:
            valid &= _read_step(job, room, position, not is_max)
        if n and is_max:
            max_plus(at(room.leave, here - P), chain.matrix, K, P, chain.message)
        elif n:
            _advance(job, room, n)
        source, best = emissions_at(job, room, position, tags), nothing
        scores = last if n == length - 1 else room.scores
        for v in range(0, P, lanes):
            emission = read(source, v, K, nothing) - shift
            stay, flaws = load(chain.expected, v) + emission, poison(flaws, emission)
            store(room.enter, here + v, load(chain.message if n else chain.start, v) + emission)
            store(room.stay, here + v, stay)
            top, highest, newest = recall(room, n, v, scores, room.spare)
            past = load(room.oldest, here - P + v) + load(room.scores, 2 * D * P + v) + stay if n else nothing
            oldest = maximum(past, newest)
            kept = past - newest
            if not is_max:
                base = where(oldest != -inf, oldest, 0)
                kept = exp(past - base)
                mass = maximum(kept + exp(newest - base), 1)
                oldest, kept = oldest + simd.log(mass), kept / mass
            store(room.oldest, here + v, oldest)
            store(room.kept, here + v, kept)
            top = with_oldest(room, n, v, scores, room.spare, top)
            store(
                room.leave,
                here + v,
                top if is_max else top + simd.log(_exponentiate(room, v, room.spare, top)),
            )
            best = maximum(best, maximum(highest, oldest))
            if given(filtered):
                top, mass = _ending(room, n, v, last)
                store(chain.column, v, top + simd.log(mass))
        if given(filtered):
            logdomain._normalise(chain.column, P)
            emit(at(filtered, position * K), chain.column, K)
        offset, shift = offset + shift, largest(best)
        shift = shift if shift > -inf else 0.0
    for v in range(0, P, lanes):
        score = load(room.leave, (length - 1) * P + v) + load(chain.end, v)
        store(chain.column, v, score)
        store(chain.grad, v, score)
    closing = peak(chain.column, P) if is_max else logdomain._normalise(chain.grad, P)
    return offset + closing + total(flaws) if valid else np.nan


@routine
def unwind(room: Room, n: int, offset: int) -> None:
    """As `weights.unwind`. `chain.grad` is the probability that each tag's segment ends at step n."""
    P, ages, counts = room.P, room.ages, at(room.counts, offset)
    for v in range(0, P, width(ages)):
        share = load(room.chain.grad, v) / _ending(room, n, v, at(room.scores, offset))[1]
        marginal = splat(ages, 0)
        for cell in range(v, room.D * P, P):
            ended = load(room.spare, cell) * share
            store(counts, cell, load(counts, cell) + ended)
            state = load(ages, cell + P) + ended
            store(ages, cell, state)
            marginal = marginal + state
        store(room.marginal, v, marginal)


@routine
def retreat(job: Job, room: Room, n: int, target: Pointer) -> None:
    """As `weights.retreat`. The counts of shared moves wait in `chain.pair_grads`."""
    chain, no_costs = room.chain, pointer(0, np.float64)
    if job.per_position:
        _read_step(job, room, chain.live[n], True)
    for v in range(0, room.P, width(room.ages)):
        store(chain.message, v, load(room.ages, v))
    logdomain._step_back(between(job, room), chain, chain.live[n], _absorb(room, n - 1), no_costs, no_costs)
    if job.per_position:
        logdomain._flush(job, chain.pair_grads, target)
