"""The filter, and best or sampled paths, which are chosen a segment at a time from the end."""

from math import exp, inf

import numpy as np

from ..cpu.job import Job, Pointer, inline, routine
from ..cpu.simd import at, given, pointer, width
from ..cpu.tables import clear_masked, find_live, move_score, read_edges
from ..potentials import UNKNOWN
from . import logs
from .room import Room, lay_out, read_lengths


@inline
def _choose(scores: Pointer, stride: int, size: int, uniform: Pointer, index: int) -> int:
    """The best of `size` scores, or if `uniform` is given, one drawn by inverting their law."""
    choice, top = 0, -inf
    for i in range(size):
        if scores[i * stride] > top:
            choice, top = i, scores[i * stride]
    if given(uniform):
        left = 0.0
        for i in range(size):
            scores[i * stride] = exp(scores[i * stride] - top)
            left += scores[i * stride]
        left *= uniform[index]
        for i in range(size):
            choice = i if (left >= 0) & (scores[i * stride] > 0) else choice
            left -= scores[i * stride]
    return choice


@routine
def _trace(job: Job, room: Room, length: int, uniform: Pointer, path: Pointer) -> None:
    """Choose a row's tags. A segment takes the two numbers that `uniform` has for its last position."""
    K, D, P, live, options = job.K, room.D, room.P, room.chain.live, room.chain.message
    n, tag = length - 1, 0
    while n >= 0:
        is_last = n == length - 1
        for i in range(K):
            onward = room.chain.end[i] if is_last else move_score(job, live[n + 1], i, tag)
            options[i] = room.leave[n * P + i] + onward if is_last or i != tag else -inf
        tag, scores = _choose(options, 1, K, uniform, 2 * live[n]), at(room.scores, D * P * is_last)
        v = tag & -width(scores)
        logs.with_oldest(room, n, v, scores, room.spare, logs.recall(room, n, v, scores, room.spare)[0])
        age = _choose(at(room.spare, tag), P, D, uniform, 2 * live[n] + 1)
        if age == D - 1 and n >= D:  # how far past D, with a number that nothing else depends on
            bound = uniform[2 * live[n - (D > 1)] + 1] if given(uniform) else 0.5
            longer = room.kept[n * P + tag]
            while longer > bound:
                path[live[n]], n = tag, n - 1
                longer *= room.kept[n * P + tag]
        for step in range(max(n - age, 0), n + 1):
            path[live[step]] = tag
        n -= age + 1


@routine
def decode_with_durations(job: Job, part: int) -> None:
    """Extras after the lengths: float64 totals and filter, a number of paths a row, noise, and the paths.

    The filter and the noise may be null. Paths without noise are the best ones.
    """
    x, size = job.extra, job.B * job.T
    totals, filtered, draws = pointer(x[4], np.float64), pointer(x[5], np.float64), x[6]
    uniform, paths, no_tags = pointer(x[7], np.float64), pointer(x[8], np.int64), pointer(0, np.int64)
    room = lay_out(job, part, x[0])
    valid = read_lengths(job, room)
    for b in range(part, job.B, job.parts):
        length, total = find_live(job, b, room.chain.live), 0.0
        if length and valid and read_edges(job, b, room.chain.start, room.chain.end):
            total = logs.forward(job, room, length, no_tags, draws > 0 and not given(uniform), filtered)
        elif length:
            total = np.nan
        totals[b] = total
        if given(filtered):
            clear_masked(job, b, filtered, job.K, 0.0)
        for draw in range(draws):
            path = at(paths, draw * size)
            clear_masked(job, b, path, 1, UNKNOWN)
            if abs(total) < inf:
                _trace(job, room, length, at(uniform, 2 * draw * size * given(uniform)), path)
