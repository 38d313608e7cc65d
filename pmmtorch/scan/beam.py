"""A beam search for the best tag sequences of a chain whose states are numbered `tag * U + u`, in Numba.

With backward messages, a beginning's score is the exact probability of all the sequences that have it. So no
sequence that was missed is more probable than the best beginning that was dropped.
"""

from collections import namedtuple
from math import exp, inf, log

import numpy as np
import torch
from torch import Tensor

from .cpu.job import Job, Pointer, inline, routine, run, scratch
from .cpu.simd import at, pointer
from .cpu.tables import fill, find_live
from .potentials import UNKNOWN, Potentials

_FIRST_MARGIN = 5  # A beam this much wider than k certifies most rows, and only the rest get the full one.
_NEGLIGIBLE = 45  # Nats below a sum, from where terms no longer change it in float64.

# A beginning's code is `parent * K + tag`. `alpha` [2,beam,U] holds log p(beginning, u) less the backward
# message, for this position and the one before. `heap` and `codes` keep the best candidates, worst on top.
Room = namedtuple("Room", "U live start scores heap codes log_probs alpha arrived terms tops history")


def search(p: Potentials, futures: Tensor, num_latent: int, k: int, beam: int) -> tuple[Tensor, ...]:
    """Tags [k,B,T], their log-probabilities [k,B], and that of the best beginning that was dropped [B].

    The scores, and their backward messages `futures` [B,T,S], are float64 and on the CPU.
    """
    B, T, S = p.emissions.shape
    tags = torch.where(p.live(), -1, UNKNOWN).repeat(k, 1, 1)
    log_probs, dropped = futures.new_full((k, B), -inf), futures.new_full((B,), -inf)
    log_probs[0] = 0
    if futures.numel():
        size = 3 * (beam + 1) + 2 * (beam + 1) * num_latent + S + T * beam
        tensors = (p.emissions + futures).contiguous(), p.edges()[0].contiguous(), tags, log_probs, dropped
        addresses = (tensor.data_ptr() for tensor in tensors)
        p = p._replace(transitions=p.moves()).contiguous()
        run(_search, p, size // max(S, 16) + 2, num_latent, k, beam, *addresses, passes=8)
    return tags, log_probs, dropped


@inline
def _log_sum(terms: Pointer, count: int) -> float:
    top, mass = -inf, 0.0
    for i in range(count):
        top = max(top, terms[i])
    for i in range(count):
        if terms[i] > top - _NEGLIGIBLE:
            mass += exp(terms[i] - top)
    return top + log(max(mass, 1.0))


@inline
def _parent(job: Job, room: Room, n: int, beam: int, parent: int) -> tuple[Pointer, Pointer, int]:
    """A beginning's `alpha`, the moves [count,S] from its last states, and that count."""
    before, S, U = at(room.alpha, ((~n & 1) * beam + parent) * room.U), job.K, room.U
    if not n:
        return before, room.start, 1
    last = room.history[(n - 1) * beam + parent] % (S // U)
    return before, at(job.transitions, (job.per_position * room.live[n] * S + last * U) * S), U


@inline
def _arrive(room: Room, before: Pointer, moves: Pointer, count: int, S: int, scores: Pointer) -> None:
    """Set `arrived` for one tag. `moves` and `scores` point at its first state."""
    for v in range(room.U):
        for u in range(count):
            room.terms[u] = before[u] + moves[u * S + v]
        room.arrived[v] = scores[v] + _log_sum(room.terms, count)


@routine
def _offer(job: Job, room: Room, n: int, beam: int, parent: int) -> float:
    """Offer a beginning's successors to the heap. For the best beginning, returns their total score."""
    S, U, heap, tops, total = job.K, room.U, room.heap, room.tops, -inf
    before, moves, count = _parent(job, room, n, beam, parent)
    scores, slack = at(room.scores, room.live[n] * S), 2 * log(U)
    fill(tops, S, -inf)
    for u in range(count):
        weight, row = before[u], at(moves, u * S)
        for j in range(S):
            tops[j] = max(tops[j], weight + row[j])
    for tag in range(S // U):
        first, top = tag * U, -inf
        for j in range(first, first + U):
            top = max(top, tops[j] + scores[j])
        if top + slack <= (heap[0] if parent else min(heap[0], total - _NEGLIGIBLE)):
            continue  # Even U² terms as large as its largest would not matter.
        _arrive(room, before, at(moves, first), count, S, at(scores, first))
        score = _log_sum(room.arrived, U)
        if score > heap[0]:
            _replace_worst(heap, room.codes, beam + 1, score, parent * (S // U) + tag)
        if not parent:
            total = np.logaddexp(total, score)
    return total


@routine
def _replace_worst(heap: Pointer, codes: Pointer, size: int, score: float, code: int) -> None:
    slot = 0
    while 2 * slot + 1 < size:
        left, right = 2 * slot + 1, min(2 * slot + 2, size - 1)
        child = right if heap[right] < heap[left] else left
        if heap[child] >= score:
            break
        heap[slot], codes[slot], slot = heap[child], codes[child], child
    heap[slot], codes[slot] = score, code


@routine
def _row(job: Job, room: Room, length: int, beam: int) -> float:
    """Fill `history` and `log_probs`, best first. Returns the log-probability of the best one dropped."""
    U, K, heap, dropped = room.U, job.K // room.U, room.heap, -inf
    fill(room.log_probs, beam, -inf)
    room.log_probs[0] = room.alpha[beam * U] = 0
    for n in range(length):
        fill(heap, beam + 1, -inf)
        offset = 0.0  # Messages are known up to a constant, which the best beginning's successors give.
        for parent in range(beam):
            if parent and not room.log_probs[parent] > heap[0] - offset:
                break
            total = _offer(job, room, n, beam, parent)
            offset = offset if parent else total - room.log_probs[0]
        dropped = max(dropped, heap[0] - offset)
        for rank in range(beam - 1, -1, -1):
            _replace_worst(heap, room.codes, rank + 1, heap[rank + 1], room.codes[rank + 1])
            room.log_probs[rank] = min(heap[0] - offset, 0.0)
            if heap[0] > -inf:
                code = room.history[n * beam + rank] = room.codes[0]
                before, moves, count = _parent(job, room, n, beam, code // K)
                first = code % K * U
                _arrive(
                    room,
                    before,
                    at(moves, first),
                    count,
                    job.K,
                    at(job.emissions, room.live[n] * job.K + first),
                )
                for v in range(U):
                    room.alpha[((n & 1) * beam + rank) * U + v] = room.arrived[v] - offset
    return dropped


@inline
def _room(job: Job, part: int, b: int) -> Room:
    x, (live, heap) = job.extra, scratch(job, part)
    U, size = x[0], x[2] + 1
    alpha = at(heap, 3 * size)
    arrived = at(alpha, 2 * x[2] * U)
    return Room(
        U, live, at(pointer(x[4], heap), b * job.K), pointer(x[3], heap), heap, pointer(at(heap, size), live),
        at(heap, 2 * size), alpha, arrived, at(arrived, U), at(arrived, 2 * U),
        pointer(at(arrived, 2 * U + job.K), live),
    )  # fmt: skip


@routine
def _search(job: Job, part: int) -> None:
    """Extras: U, k, the beam's width, emissions plus backward messages, start scores, and the results."""
    x, K = job.extra, job.K // job.extra[0]
    k, tags = x[1], pointer(x[5], np.int64)
    log_probs, dropped = pointer(x[6], np.float64), pointer(x[7], np.float64)
    for b in range(part, job.B, job.parts):
        room = _room(job, part, b)
        length, beam = find_live(job, b, room.live), min(k + _FIRST_MARGIN, x[2])
        while True:
            dropped[b] = _row(job, room, length, beam)
            if beam == x[2] or room.log_probs[k - 1] >= dropped[b]:
                break
            beam = x[2]
        for rank in range(k):
            log_probs[rank * job.B + b], slot = room.log_probs[rank], rank
            for n in range(length - 1 if room.log_probs[rank] > -inf else -1, -1, -1):
                code = room.history[n * beam + slot]
                tags[rank * job.B * job.T + room.live[n]], slot = code % K, code // K
