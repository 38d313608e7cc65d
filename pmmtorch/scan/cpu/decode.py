"""The max sweep and the backtrace. They add in float64 whatever the scores' dtype, so near ties are safe."""

from collections import namedtuple
from math import inf

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ..potentials import UNKNOWN
from .job import Job, Pointer, inline, routine, scratch
from .simd import at, bits, given, largest, load, maximum, pointer, read, splat, store, total, width
from .tables import (
    clear_masked,
    emit,
    find_live,
    max_plus,
    move_score,
    padded,
    poison,
    read_edges,
    read_moves,
    soften,
    transpose,
)

Room = namedtuple("Room", "live matrix transposed tops start end scores alpha")


def room_needed(T: int, K: int) -> int:
    """The vectors of scratch that `_room` lays out."""
    return 2 * K + 4 + T


@inline
def _room(job: Job, part: int) -> Room:
    live, matrix = scratch(job, part)
    P = padded(job, matrix)
    v = at(matrix, 2 * job.K * P)
    return Room(live, matrix, at(matrix, job.K * P), v, at(v, P), at(v, 2 * P), at(v, 3 * P), at(v, 4 * P))


@routine
def _read_shared(job: Job, room: Room) -> bool:
    if job.per_position:
        return True
    valid = read_moves(job, 0, room.matrix, room.tops, False)
    transpose(job, room.matrix, room.transposed)
    return valid


@inline
def _weigh(job: Job, room: Room, n: int, length: int, following: int) -> float:
    """Set `scores` for step n, given the tag that follows it. Returns their max."""
    P = padded(job, room.alpha)
    onward = room.end if n == length - 1 else at(room.transposed, following * P)
    if job.per_position and n < length - 1:
        onward = room.tops
        for i in range(P):
            onward[i] = move_score(job, room.live[n + 1], i, following) if i < job.K else -inf
    top = splat(onward, -inf)
    for v in range(0, P, width(onward)):
        scores = load(room.alpha, n * P + v) + load(onward, v)
        store(room.scores, v, scores)
        top = maximum(top, scores)
    return largest(top)


@routine
def _trace(job: Job, room: Room, length: int, forced: Pointer, uniform: Pointer, path: Pointer) -> None:
    """Choose a row's tags from `alpha`, last first. The three arrays are indexed by position."""
    P, tag = padded(job, room.alpha), 0
    for n in range(length - 1, -1, -1):
        position = room.live[n]
        if given(forced) and forced[position] != UNKNOWN:
            tag = min(max(forced[position], 0), job.K - 1)
        else:
            top = _weigh(job, room, n, length, tag)
            tag = 0
            if given(uniform):
                left = uniform[position] * soften(room.scores, room.scores, P)[1]
                for j in range(job.K):
                    tag = j if (left >= 0) & (room.scores[j] > 0) else tag
                    left -= room.scores[j]
            else:
                for v in range(P - width(uniform), -1, -width(uniform)):
                    found = bits(load(room.scores, v) >= top)
                    tag = v + trailing_zeros(found) if found else tag  # type: ignore[call-arg]
                tag = min(tag, job.K - 1)
        path[position] = tag


@routine
def best(job: Job, part: int) -> None:
    """Extras: paths, float64 scores, and float64 messages plus emissions, which may be null."""
    x, K = job.extra, job.K
    paths, totals, kept = pointer(x[0], np.int64), pointer(x[1], np.float64), pointer(x[2], np.float64)
    P, nothing = padded(job, totals), splat(totals, -inf)
    room = _room(job, part)
    valid_moves, valid_edges = _read_shared(job, room), True
    for b in range(part, job.B, job.parts):
        if b == part or job.start_stride or job.end_stride:
            valid_edges = read_edges(job, b, room.start, room.end)
        length, valid = find_live(job, b, room.live), valid_edges
        flaws, shift, offset = splat(totals, 0), 0.0, 0.0
        for n in range(length):
            position, alpha = room.live[n], at(room.alpha, n * P)
            if n:
                valid &= (
                    read_moves(job, position, room.matrix, room.tops, False)
                    if job.per_position
                    else valid_moves
                )
                max_plus(at(alpha, -P), room.matrix, K, P, alpha)
            top, message = nothing, alpha if n else room.start
            for v in range(0, P, width(totals)):
                emission = read(at(job.emissions, position * K), v, K, nothing)
                scores = (load(message, v) - shift) + emission
                store(alpha, v, scores)
                top, flaws = maximum(top, scores), poison(flaws, emission)
            offset, shift = offset + shift, largest(top)
            shift = shift if shift > -inf else 0.0
            if given(kept):
                emit(at(kept, position * K), alpha, K)
        if given(kept):
            clear_masked(job, b, kept, K, 0.0)
        clear_masked(job, b, paths, 1, UNKNOWN)
        _trace(job, room, length, pointer(0, paths), pointer(0, totals), paths)
        totals[b] = 0.0
        if length:
            totals[b] = offset + total(flaws) + _weigh(job, room, length - 1, length, 0) if valid else np.nan


@routine
def backtrace(job: Job, part: int) -> None:
    """Extras: the number of paths for each row, forced tags, uniform noise (both may be null), and paths."""
    x, K, P, real = job.extra, job.K, padded(job, job.emissions), job.emissions
    room = _room(job, part)
    _read_shared(job, room)
    for b in range(part, job.B, job.parts):
        length = find_live(job, b, room.live)
        read_edges(job, b, room.start, room.end)
        for n in range(length):
            for v in range(0, P, width(real)):
                store(
                    room.alpha, n * P + v, read(at(job.emissions, room.live[n] * K), v, K, splat(real, -inf))
                )
        for draw in range(x[0]):
            skip = 8 * draw * job.B * job.T
            forced, uniform = pointer(x[1] and x[1] + skip, np.int64), pointer(x[2] and x[2] + skip, real)
            path = pointer(x[3] + skip, np.int64)
            clear_masked(job, b, path, 1, UNKNOWN)
            _trace(job, room, length, forced, uniform, path)
