"""The scratch memory of the kernels with durations, with the tags along the lanes.

A segment's weight at age d + 1 is its `enter` times the d values of `stay` since then. So a row keeps a few
vectors for each position, and never one for each age.
"""

from collections import namedtuple
from math import inf

import numpy as np

from ..cpu import logdomain
from ..cpu.job import Job, Pointer, inline, routine
from ..cpu.simd import at, given, pointer
from ..cpu.tables import fill, padded
from ..potentials import UNKNOWN

# `chain` is the log-domain sweep's room. `scores`, `factors` and the start of `counts` are [2D+1,P]: by
# length for a segment that ends, the same for a row's last segment, and then the tail's stay. The other
# counts are one vector each for the start, the end, the diagonal and the value, and then [K,K] for the moves.
# For each position: `oldest` is the weight of ages from D on, and `kept` the share of it that is past D,
# or in the max semiring, by how much that part leads.
Room = namedtuple(
    "Room",
    "D P chain scores factors counts matrix transposed pairs legal ages spare tops diagonal cover staying "
    "witness levels clamp marginal enter stay oldest kept leave incoming",
)

STAYS, START, END, DIAGONAL, VALUE, MOVES = range(6)
"""Where each of the counts is, in vectors after the 2D of the lengths."""


def room_needed(T: int, K: int, D: int) -> int:
    """The scratch that `lay_out` uses, in the vectors of `run`, which are padded to 16."""
    vectors = logdomain.room_needed(K) + 5 * K + 10 * D + 6 * T + 25
    return vectors * ((K + 7) // 8) // ((K + 15) // 16 * 2) + 1


@inline
def lay_out(job: Job, part: int, D: int) -> Room:
    chain = logdomain._room(job, part)
    K, T, P = job.K, job.T, padded(job, chain.tops)
    scores = at(chain.cost_grads, K * P)  # the last of that room
    counts = at(scores, (4 * D + 2) * P)
    matrix = at(counts, (2 * D + MOVES + K) * P)
    ages = at(matrix, (4 * K + 6) * P)
    v = at(ages, (2 * D + 1) * P)
    enter = at(v, (10 + D) * P)  # `enter` and `stay` each have D vectors before position 0
    rest = at(enter, (2 * T + D) * P)
    return Room(
        D, P, chain, scores, at(scores, (2 * D + 1) * P), counts, matrix, at(matrix, K * P),
        at(matrix, 2 * K * P), pointer(at(matrix, (3 * K + 3) * P), np.uint8), ages,
        at(ages, (D + 1) * P), v, at(v, P), at(v, 2 * P),
        at(v, 3 * P), at(v, 4 * P), at(v, 6 * P), at(v, 8 * P), at(v, 9 * P), enter, at(enter, (T + D) * P),
        rest, at(rest, T * P), at(rest, 2 * T * P), at(rest, 3 * T * P),
    )  # fmt: skip


@inline
def count(room: Room, kind: int) -> Pointer:
    """One of the counts that follow those of the lengths."""
    return at(room.counts, (2 * room.D + kind) * room.P)


@routine
def read_lengths(job: Job, room: Room) -> bool:
    """Set `scores` from the extras that every kernel starts with: D, durations, tail and survival.

    Returns whether all are below +inf.
    """
    D, P, x, real = room.D, room.P, job.extra, job.emissions
    durations, tail, survival = pointer(x[1], real), pointer(x[2], real), pointer(x[3], real)
    fill(room.scores, (2 * D + 1) * P, 0.0)
    valid = True
    for j in range(job.K):
        for d in range(D):
            score = durations[j * D + d]
            if given(tail) and d == D - 1:
                score += tail[2 * j + 1]
            room.scores[d * P + j] = score
            room.scores[(D + d) * P + j] = survival[j * D + d] if given(survival) else score
            valid &= score < inf
        if given(tail):
            room.scores[2 * D * P + j] = tail[2 * j]
            valid &= tail[2 * j] < inf
    return valid


@routine
def forget(room: Room, nothing: float) -> None:
    """Say that no segment started before position 0."""
    size = room.D * room.P
    fill(at(room.enter, -size), size, nothing)
    fill(at(room.stay, -size), size, nothing)


@inline
def emissions_at(job: Job, room: Room, position: int, tags: Pointer) -> Pointer:
    """A position's emissions, with -inf for all but its tag if that is given and known."""
    source = at(job.emissions, position * job.K)
    if not given(tags) or tags[position] == UNKNOWN:
        return source
    fill(room.clamp, job.K, -inf)
    room.clamp[tags[position]] = source[tags[position]]
    return room.clamp
