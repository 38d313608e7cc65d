"""The filter, and sampled or k-best paths, which are chosen a segment at a time from the end.

Each path but the best is a detour from a better one: it makes the same choices up to one of them, differs
there, and then takes the best options. So each path traced offers its detours, and the cheapest is next.
"""

from collections import namedtuple
from math import exp, inf

import numpy as np

from ..cpu.job import Job, Pointer, inline, routine
from ..cpu.simd import at, given, pointer, width
from ..cpu.tables import clear_masked, find_live, move_score, read_edges
from ..potentials import UNKNOWN
from . import logs
from .room import Room, lay_out, read_lengths

# `uniform` is the noise of a sampled path. Otherwise this is path `rank` of the k in `detours` [k,4].
Search = namedtuple("Search", "uniform detours rank k")

REGRET, PARENT, MOMENT, OPTION = range(4)
"""A detour: how far below the best path it scores, the path that it leaves, at which choice, and how."""


@inline
def _draw(scores: Pointer, stride: int, size: int, top: float, uniform: float) -> int:
    """One of `size` scores, by inverting their law."""
    choice, left = 0, 0.0
    for i in range(size):
        scores[i * stride] = exp(scores[i * stride] - top)
        left += scores[i * stride]
    left *= uniform
    for i in range(size):
        choice = i if (left >= 0) & (scores[i * stride] > 0) else choice
        left -= scores[i * stride]
    return choice


@inline
def _offer(search: Search, regret: float, moment: int, option: int) -> None:
    """Insert a detour among those that wait after the current path, if it is one of the k cheapest."""
    detours, place = search.detours, 4 * search.k
    while place > 4 * search.rank + 4 and regret < detours[place - 4 + REGRET]:
        for cell in range(place, min(place + 4, 4 * search.k)):
            detours[cell] = detours[cell - 4]
        place -= 4
    if place < 4 * search.k:
        detours[place + REGRET], detours[place + PARENT] = regret, search.rank
        detours[place + MOMENT], detours[place + OPTION] = moment, option


@routine
def _choose(search: Search, scores: Pointer, stride: int, size: int, moment: int, noise: int) -> int:
    """One of `size` options. `moment` rises with each choice of a path, and `noise` indexes `uniform`."""
    choice, top = 0, -inf
    for i in range(size):
        if scores[i * stride] > top:
            choice, top = i, scores[i * stride]
    if given(search.uniform):
        return _draw(scores, stride, size, top, search.uniform[noise])
    detour = at(search.detours, 4 * search.rank)
    for i in range(size if moment > detour[MOMENT] and search.rank < search.k - 1 else 0):
        if i != choice:
            _offer(search, detour[REGRET] + (top - scores[i * stride]), moment, i)
    while detour[MOMENT] > moment:
        detour = at(search.detours, 4 * int(detour[PARENT]))
    return int(detour[OPTION]) if detour[MOMENT] == moment else choice


@routine
def _trace(job: Job, room: Room, length: int, search: Search, path: Pointer) -> None:
    """Choose a row's tags. A segment takes the two numbers that `uniform` has for its last position."""
    K, D, P, live, options = job.K, room.D, room.P, room.chain.live, room.chain.message
    n, tag = length - 1, 0
    while n >= 0:
        is_last = n == length - 1
        for i in range(K):
            onward = room.chain.end[i] if is_last else move_score(job, live[n + 1], i, tag)
            options[i] = room.leave[n * P + i] + onward if is_last or i != tag else -inf
        tag = _choose(search, options, np.int64(1), K, 3 * (length - n), 2 * live[n])
        scores, v = at(room.scores, D * P * is_last), tag & -width(options)
        logs.with_oldest(room, n, v, scores, room.spare, logs.recall(room, n, v, scores, room.spare)[0])
        age = _choose(search, at(room.spare, tag), P, D, 3 * (length - n) + 1, 2 * live[n] + 1)
        last, longer = n, 1.0
        while age == D - 1 and n >= D:  # how far past D it goes
            kept = room.kept[n * P + tag]
            if given(search.uniform):  # with a number that nothing else depends on
                longer *= kept
                if longer <= search.uniform[2 * live[last - (D > 1)] + 1]:
                    break
            else:
                options[0], options[1] = min(-kept, 0.0), min(kept, 0.0)
                if not _choose(search, options, np.int64(1), np.int64(2), 3 * (length - n) + 2, n):
                    break
            n -= 1
        for step in range(max(n - age, 0), last + 1):
            path[live[step]] = tag
        n -= age + 1


@routine
def decode_with_durations(job: Job, part: int) -> None:
    """Extras after the lengths: totals, the filter, a number of paths a row, noise, detours, and the paths.

    One of the filter, the noise and the detours is given, and the others are null.
    """
    x, size, real = job.extra, job.B * job.T, job.emissions
    totals, filtered, count, uniform = pointer(x[4], real), pointer(x[5], real), x[6], pointer(x[7], real)
    detours, paths, no_tags = pointer(x[8], real), pointer(x[9], np.int64), pointer(0, np.int64)
    room, is_max = lay_out(job, part, x[0]), given(detours)
    valid = read_lengths(job, room)
    for b in range(part, job.B, job.parts):
        length, total, own = find_live(job, b, room.chain.live), 0.0, at(detours, 4 * b * count * is_max)
        if length and valid and read_edges(job, b, room.chain.start, room.chain.end):
            total = logs.forward(job, room, length, no_tags, is_max, filtered)
        elif length:
            total = np.nan
        totals[b] = total
        if given(filtered):
            clear_masked(job, b, filtered, job.K, 0.0)
        for cell in range(4 * count * is_max):
            own[cell] = inf if cell >= 4 else 0.0
        for rank in range(count):
            path, noise = at(paths, rank * size), at(uniform, 2 * rank * size * given(uniform))
            clear_masked(job, b, path, 1, UNKNOWN)
            if abs(total) < inf and (not is_max or own[4 * rank + REGRET] < inf):
                _trace(job, room, length, Search(noise, own, rank, count), path)
