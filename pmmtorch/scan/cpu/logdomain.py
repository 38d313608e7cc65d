"""The sweep on float64 log messages, and its adjoint. Exact for any scores.

A step still multiplies weights. A tag whose incoming weight is so small that underflow may have changed
it has its column redone from the logarithms.
"""

from collections import namedtuple
from math import inf, log

import numpy as np

from . import simd
from .job import Job, Pointer, inline, routine, scratch
from .simd import at, below, bits, claim, given, load, pointer, read, splat, store, total, where, width, write
from .tables import (
    clear_masked,
    emit,
    fill,
    find_live,
    floor,
    move_score,
    padded,
    poison,
    read_edges,
    read_moves,
    soften,
    sum_product,
)

Room = namedtuple(
    "Room",
    "live matrix costly pair_grads cost_grads tops start end alpha weights incoming message expected column "
    "grad ratio cost_ratio",
)


def room_needed(K: int) -> int:
    """The vectors of scratch that `_room` lays out."""
    return 4 * K + 12


@inline
def _room(job: Job, part: int) -> Room:
    live, v = scratch(job, part)
    P = padded(job, v)
    size, m = job.K * P, at(v, 12 * P)
    return Room(
        live, m, at(m, size), at(m, 2 * size), at(m, 3 * size), v, at(v, P), at(v, 2 * P), at(v, 3 * P),
        at(v, 4 * P), at(v, 5 * P), at(v, 6 * P), at(v, 7 * P), at(v, 8 * P), at(v, 9 * P), at(v, 10 * P),
        at(v, 11 * P),
    )  # fmt: skip


@inline
def _table(job: Job, tables: Pointer, position: int) -> Pointer:
    return at(tables, position * job.K * job.K if job.per_position else 0)


@routine
def _read_step(job: Job, room: Room, position: int, costs: Pointer) -> bool:
    """Read a position's move weights, and their products with the costs."""
    K, P = job.K, padded(job, room.alpha)
    valid = read_moves(job, position, room.matrix, room.tops, True)
    for i in range(K if given(costs) else 0):
        for v in range(0, P, width(costs)):
            cost = read(at(_table(job, costs, position), i * K), v, K, splat(costs, 0))
            store(room.costly, i * P + v, cost * load(room.matrix, i * P + v))
    return valid


@inline
def _absorb(job: Job, room: Room, message: Pointer, position: int) -> float:
    """Set `alpha` to a message plus the emissions, and `weights` to exp(alpha - shift). Returns the shift."""
    K, P, nothing = job.K, padded(job, message), splat(message, -inf)
    flaws = splat(message, 0)
    for v in range(0, P, width(message)):
        emission = read(at(job.emissions, position * K), v, K, nothing)
        store(room.alpha, v, read(message, v, K, nothing) + emission)
        flaws = poison(flaws, emission)
    return soften(room.alpha, room.weights, P)[0] + total(flaws)


@routine
def _close(job: Job, room: Room, shift: float) -> float:
    """The log of a row's last total. Leaves the last tag's law in `column`."""
    P = padded(job, room.alpha)
    for v in range(0, P, width(room.alpha)):
        store(room.column, v, (load(room.alpha, v) - shift) + load(room.end, v))
    return _normalise(room.column, P)


@routine
def _normalise(scores: Pointer, P: int) -> float:
    """Turn scores into their softmax (zeros if all are -inf), and return their logsumexp."""
    top, mass = soften(scores, scores, P)
    for v in range(0, P if mass else 0, width(scores)):
        store(scores, v, load(scores, v) / mass)
    return top + log(mass)


@routine
def _redo(job: Job, room: Room, position: int, j: int, shift: float, costs: Pointer) -> None:
    """Tag j's message and expected cost from the logarithms. Leaves its predecessor's law in `column`."""
    K, P = job.K, padded(job, room.alpha)
    for i in range(P):
        room.column[i] = (room.alpha[i] - shift) + move_score(job, position, i, j) if i < K else -inf
    room.message[j] = _normalise(room.column, P)
    for i in range(K if given(costs) else 0):
        room.expected[j] += room.column[i] * _table(job, costs, position)[i * K + j]


@inline
def _advance(job: Job, room: Room, position: int, costs: Pointer) -> bool:
    """Set `incoming` and `expected` from `weights`. Returns whether some column must be redone."""
    K, P = job.K, padded(job, room.alpha)
    sum_product(room.weights, room.matrix, K, P, room.incoming)
    if given(costs):
        sum_product(room.weights, room.costly, K, P, room.expected)
    tiny = 0
    for v in range(0, P, width(costs)):
        incoming = load(room.incoming, v)
        emission = read(at(job.emissions, position * K), v, K, splat(costs, -inf))
        tiny |= bits(below(incoming, floor(costs)) & (emission != -inf))
        if given(costs):
            store(room.expected, v, where(incoming >= floor(costs), load(room.expected, v) / incoming, 0))
    return tiny != 0


@inline
def _is_tiny(job: Job, room: Room, position: int, j: int) -> bool:
    return not room.incoming[j] >= floor(room.alpha) and job.emissions[position * job.K + j] != -inf


@routine
def sweep(job: Job, part: int) -> None:
    """Extras: costs, messages, totals, expected costs. The first and the last may be null."""
    x, K, P, real = job.extra, job.K, padded(job, job.emissions), job.emissions
    costs, messages = pointer(x[0], real), pointer(x[1], real)
    totals, expected = pointer(x[2], real), pointer(x[3], real)
    room = _room(job, part)
    valid_moves = job.per_position or _read_step(job, room, 0, costs)
    for b in range(part, job.B, job.parts):
        length, valid = find_live(job, b, room.live), read_edges(job, b, room.start, room.end)
        clear_masked(job, b, messages, K, 0.0)
        if given(costs):
            fill(at(expected, b * job.T * K), job.T * K, 0.0)
        shift = log_scale = 0.0
        for n in range(length):
            position, message = room.live[n], room.message if n else room.start
            if n:
                valid &= _read_step(job, room, position, costs) if job.per_position else valid_moves
                tiny = _advance(job, room, position, costs)
                for v in range(0, P, width(real)):
                    incoming = load(room.incoming, v)
                    logarithm = simd.log(incoming) + load(room.tops, v)
                    store(message, v, where(incoming >= floor(real), logarithm, -inf))
                for j in range(K if tiny else 0):
                    if _is_tiny(job, room, position, j):
                        _redo(job, room, position, j, shift, costs)
                if given(costs):
                    emit(at(expected, position * K), room.expected, K)
            emit(at(messages, position * K), message, K)
            shift = _absorb(job, room, message, position)
            log_scale += shift
        totals[b] = (log_scale + _close(job, room, shift) if valid else np.nan) if length else 0.0


@routine
def _step_back(job: Job, room: Room, position: int, shift: float, costs: Pointer, cost_grad: Pointer) -> None:
    """From `message`, the cotangent of a position's message, set `grad` to that of the `alpha` before it.

    With w(i|j) the law of j's predecessor, the move (i, j) gets
    w·(message_j + cost_grad_j·(cost - expected_j)).
    """
    K, P, zero = job.K, padded(job, costs), splat(costs, 0)
    tiny = _advance(job, room, position, costs)
    for v in range(0, P, width(costs)):
        incoming = load(room.incoming, v)
        inverse, ratio = where(incoming >= floor(costs), 1 / incoming, 0), load(room.message, v)
        if given(costs):
            store(room.cost_ratio, v, read(cost_grad, v, K, zero) * inverse)
            ratio = ratio - read(cost_grad, v, K, zero) * load(room.expected, v)
        store(room.ratio, v, ratio * inverse)
    for i in range(K):
        mass = zero
        for v in range(0, P, width(costs)):
            cell, weight = i * P + v, room.weights[i]
            grad = load(room.matrix, cell) * load(room.ratio, v) * weight
            if given(costs):
                share = load(room.cost_ratio, v) * weight
                grad = grad + load(room.costly, cell) * share
                store(room.cost_grads, cell, load(room.cost_grads, cell) + load(room.matrix, cell) * share)
            store(room.pair_grads, cell, load(room.pair_grads, cell) + grad)
            mass = mass + grad
        room.grad[i] = total(mass)
    for j in range(K if tiny else 0):
        if _is_tiny(job, room, position, j):
            cotangent = room.message[j]
            _redo(job, room, position, j, shift, costs)
            for i in range(K):
                share = room.column[i] * cotangent
                if given(costs):
                    cost = _table(job, costs, position)[i * K + j]
                    room.cost_grads[i * P + j] += room.column[i] * cost_grad[j]
                    share += room.column[i] * cost_grad[j] * (cost - room.expected[j])
                room.pair_grads[i * P + j] += share
                room.grad[i] += share


@routine
def _flush(job: Job, source: Pointer, target: Pointer) -> None:
    """Add a padded matrix to a [K,K] one, and clear it."""
    K, P, zero = job.K, padded(job, source), splat(source, 0)
    for i in range(K):
        for v in range(0, P, width(source)):
            write(at(target, i * K), v, K, read(at(target, i * K), v, K, zero) + load(source, i * P + v))
            store(source, i * P + v, zero)


@routine
def adjoint(job: Job, part: int) -> None:
    """Extras: costs and messages; the cotangents of messages, totals and expected costs; then the gradients
    of costs, emissions, transitions, start [B,K] and end [B,K], which must hold zeros."""
    x, K, P, real = job.extra, job.K, padded(job, job.emissions), job.emissions
    costs, messages = pointer(x[0], real), pointer(x[1], real)
    d_messages, d_totals, d_expected = pointer(x[2], real), pointer(x[3], real), pointer(x[4], real)
    d_costs, d_emissions, d_moves = pointer(x[5], real), pointer(x[6], real), pointer(x[7], real)
    d_start, d_end = pointer(x[8], real), pointer(x[9], real)
    room = _room(job, part)
    fill(room.pair_grads, 2 * K * P, 0.0)
    if not job.per_position:
        _read_step(job, room, 0, costs)
    for b in range(part, job.B, job.parts):
        length = find_live(job, b, room.live)
        read_edges(job, b, room.start, room.end)
        for n in range(length - 1, -1, -1):
            position = room.live[n]
            if n == length - 1:
                _close(job, room, _absorb(job, room, at(messages, position * K), position))
                for v in range(0, P, width(real)):
                    store(room.grad, v, load(room.column, v) * d_totals[b])
                emit(at(d_end, b * K), room.grad, K)
            emit(at(d_emissions, position * K), room.grad, K)
            for v in range(0, P, width(real)):
                own = read(at(d_messages, position * K), v, K, splat(real, 0))
                store(room.message, v, load(room.grad, v) + own)
            if n == 0:
                emit(at(d_start, b * K), room.message, K)
                break
            if job.per_position:
                _read_step(job, room, position, costs)
            shift = _absorb(job, room, at(messages, room.live[n - 1] * K), room.live[n - 1])
            _step_back(job, room, position, shift, costs, at(d_expected, position * K))
            if job.per_position:
                _flush(job, room.pair_grads, _table(job, d_moves, position))
                if given(costs):
                    _flush(job, room.cost_grads, _table(job, d_costs, position))
    if claim(at(job.counters, 1)) == job.parts - 1 and not job.per_position:
        for other in range(job.parts):
            _flush(job, _room(job, other).pair_grads, d_moves)
            if given(costs):
                _flush(job, _room(job, other).cost_grads, d_costs)
