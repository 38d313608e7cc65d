"""`reference.solve` as loops, with the likelihood's derivatives as a by-product of the backward passes.

A group's covariances go first, and leave a slot for each step: the rows [gainᵀ | whiten] of the update, the
filtered covariance, and the log-scale. Once they have converged, steps share a slot until the pattern of
missing values changes. The means then pass in blocks of rows, one row to a lane.
"""

import math
from typing import Any, cast

import numba
import numpy as np
from numba.extending import intrinsic

from ...scan.cpu.job import Job, Pointer, inline, routine
from ...scan.cpu.simd import at, load, pointer, splat, store, width
from ..gaussian import LOG_2PI
from ..system import CANCELS, SETTLED, SINGULAR
from .dense import ADD, ONE, SET, SUBTRACT, clear, copy, export, mirror, product, transpose

BLOCK = np.int64(16)
MATRICES = 8
FULL = -2
_FLOOR = SINGULAR * np.finfo(np.float64).eps

_FIELDS = (
    # Sizes. Transitions are zero past `read` columns; scratch matrices have the stride `ld`, and in a slot,
    # the update has the stride `ldu` and the covariance `ldp`.
    "B G T D n m s read fixed smooth single ld ldu ldp slots slot_size tape_size room room_size "
    # Inputs, with their strides between rows and between steps.
    "transition transition_row transition_step noise noise_row noise_step offset offset_row offset_step "
    "mean mean_row covariance covariance_row y seen seen_row "
    # Results, null if unwanted.
    "log_prob failed means covariances doubt scores curvature curvature_steps"
)
TASK = np.dtype([(name, np.int64) for name in _FIELDS.split()])
Task = Any


@cast(Any, intrinsic)
def _task(typing: Any, block: Any) -> Any:
    """A block of integers, with `TASK`'s names."""
    kind = numba.from_dtype(TASK)
    return kind(block), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(kind)
    )


@inline
def _floats(address: int, offset: int) -> Pointer:
    return at(pointer(address, np.float64), offset)


@inline
def _transition(k: Task, g: int, t: int) -> Pointer:
    """The transition into step t > 0."""
    return _floats(k.transition, g * k.transition_row + (t - 1) * k.transition_step)


@inline
def _seen(k: Task, g: int, t: int) -> Pointer:
    return at(pointer(k.seen, np.uint8), g * k.seen_row + t * k.m)


@inline
def _matrix(k: Task, work: Pointer, index: int) -> Pointer:
    return at(work, index * k.D * k.ld)


@inline
def _filtered(k: Task, update: Pointer) -> Pointer:
    """The covariance in a slot."""
    return at(update, k.m * k.ldu)


@inline
def _settled(size: int, a: Pointer, b: Pointer, ld: int, scale: Pointer, diagonal: int) -> bool:
    for i in range(size):
        for j in range(i + 1):
            bound = SETTLED**2 * abs(scale[i * diagonal] * scale[j * diagonal])
            if not (a[i * ld + j] - b[i * ld + j]) ** 2 <= bound < np.inf:
                return False
    return True


@inline
def _whiten(k: Task, update: Pointer, predicted: Pointer, seen: Pointer) -> float:
    """Eliminate on [observed rows of the covariance | identity]: the log-scale, or NaN if singular."""
    D, n, m, ld, ldu, log_scale = k.D, k.n, k.m, k.ld, k.ldu, 0.0
    clear(update, m * ldu)
    for j in range(m):
        if not seen[j]:
            continue
        row, source = at(update, j * ldu), at(predicted, (n + j) * ld)
        pivot = source[n + j]
        for i in range(j):
            pivot -= update[i * ldu + n + j] ** 2
        if not pivot > _FLOOR * abs(source[n + j]):
            return np.nan
        scale = 1 / math.sqrt(pivot)
        log_scale += math.log(scale) - LOG_2PI / 2
        for c in range(0, D + j, width(row)):
            value = load(source, c)
            for i in range(j):
                value = value - load(update, i * ldu + c) * update[i * ldu + n + j]
            store(row, c, value * scale)
        row[D + j] = scale
    return log_scale


@routine
def _forward(k: Task, g: int, work: Pointer, slots: Pointer, place: Pointer) -> int:
    """Fill the slots and each step's `place` among them. Returns the step that failed, FULL, or -1."""
    D, n, m, s, ld, ldu, ldp = k.D, k.n, k.m, k.s, k.ld, k.ldu, k.ldp
    predicted, half, turned = _matrix(k, work, 0), _matrix(k, work, 1), _matrix(k, work, 2)
    used, settled, before = 0, False, slots
    for t in range(k.T):
        seen = _seen(k, g, t)
        if settled:
            for j in range(m):
                settled &= seen[j] == seen[j - m]
            if settled:
                place[t] = place[t - 1]
                continue
        if used == k.slots * k.slot_size:
            return FULL
        place[t], update = used, at(slots, used)
        used += k.slot_size
        noise = _floats(k.noise, g * k.noise_row + (t - 1) * k.noise_step)
        if t == 0:
            noise = _floats(k.covariance, g * k.covariance_row)
        for i in range(D):
            for j in range(D):
                predicted[i * ld + j] = noise[i * D + j]
            clear(at(predicted, i * ld + D), m + width(work))  # the identity's place in `_whiten`
        if t > 0:
            transition = _transition(k, g, t)
            product(half, ld, SET, transition, D, ONE, before, ldp, D, s, s)
            transpose(turned, ld, half, ld, D, s)
            for i in range(s):
                clear(at(turned, i * ld + D), width(work))
            product(predicted, ld, ADD, transition, D, ONE, turned, ld, D, s, D)
        update[k.slot_size - 1] = _whiten(k, update, predicted, seen)
        if math.isnan(update[k.slot_size - 1]):
            return t
        filtered = _filtered(k, update)
        copy(filtered, ldp, predicted, ld, s, s)
        product(filtered, ldp, SUBTRACT, update, ONE, ldu, update, ldu, s, m, s)
        mirror(filtered, ldp, s)
        for i in range(n, s):
            if seen[i - n]:
                for j in range(s):
                    filtered[i * ldp + j] = filtered[j * ldp + i] = 0.0
        settled = t > 0 and k.fixed != 0 and _settled(s, filtered, before, ldp, predicted, ld + 1)
        before = filtered
    return -1


@routine
def _pull(k: Task, update: Pointer, x: Pointer, innovation: Pointer, ld: int, columns: int) -> None:
    """Take scores of the filtered state, in the first s rows of `x`, to scores of the predicted z."""
    D, m, s, ldu = k.D, k.m, k.s, k.ldu
    for i in range(s, D):
        clear(at(x, i * ld), columns)
    product(innovation, ld, SUBTRACT, update, ldu, ONE, x, ld, m, s, columns)
    product(at(x, k.n * ld), ld, ADD, at(update, D), ONE, ldu, innovation, ld, m, m, columns)


@routine
def _backward(k: Task, g: int, work: Pointer, slots: Pointer, place: Pointer) -> None:
    """Write the smoothed covariances `P - P N P`, and the terms of the derivatives that hold N."""
    T, D, n, m, s, ld, ldp = k.T, k.D, k.n, k.m, k.s, k.ld, k.ldp
    information, before, full = _matrix(k, work, 0), _matrix(k, work, 1), _matrix(k, work, 2)
    half, small, smoothed = _matrix(k, work, 3), _matrix(k, work, 4), _matrix(k, work, 5)
    cross, largest = _matrix(k, work, 6), _matrix(k, work, 7)
    clear(work, MATRICES * D * ld)
    settled = doubt = False
    for t in range(T - 1, -1, -1):
        if not (settled and t > 0 and place[t - 1] == place[t + 1]):
            update = at(slots, place[t])
            filtered, doubt = _filtered(k, update), False
            if k.covariances:
                product(half, ld, SET, information, ld, ONE, filtered, ldp, s, s, s)
                copy(smoothed, ld, filtered, ldp, s, s)
                product(smoothed, ld, SUBTRACT, filtered, ldp, ONE, half, ld, s, s, s)
                mirror(smoothed, ld, s)
                for i in range(s):
                    largest[i] = max(largest[i], information[i * ld + i])
                    doubt |= largest[i] * filtered[i * ldp + i] > CANCELS
            copy(before, ld, information, ld, s, s)
            for j in range(m):
                clear(at(small, j * ld), D)
            _pull(k, update, information, small, ld, s)
            transpose(full, ld, information, ld, D, s)
            for j in range(m):
                clear(at(small, j * ld), D)
                for i in range(j + 1):
                    small[j * ld + n + i] = update[j * k.ldu + D + i]
            _pull(k, update, full, small, ld, D)
            if t > 0:
                transition = _transition(k, g, t)
                product(half, ld, SET, transition, ONE, D, full, ld, s, D, D)
                transpose(small, ld, half, ld, s, D)
                product(information, ld, SET, transition, ONE, D, small, ld, s, D, s)
                mirror(information, ld, s)
                if k.curvature:
                    product(
                        cross, ld, SET, small, ld, ONE, _filtered(k, at(slots, place[t - 1])), ldp, D, s, s
                    )
                settled = place[t] == place[t - 1] and _settled(s, information, before, ld, before, ld + 1)
        if k.covariances:
            export(k.covariances, k.single, (g * T + t) * s * s, s, smoothed, ld, ONE, s, s)
            pointer(k.doubt, np.uint8)[g * T + t] = doubt
        if k.curvature:
            out = _floats(k.curvature, (g * k.curvature_steps + min(t, k.curvature_steps - 1)) * D * (D + s))
            for i in range(D):
                for j in range(D):
                    out[i * (D + s) + j] += full[i * ld + j]
                for j in range(s):
                    out[i * (D + s) + D + j] += cross[i * ld + j]


@routine
def _means(
    k: Task, first: int, count: int, work: Pointer, slots: Pointer, place: Pointer, tape: Pointer
) -> None:
    """Filter, and smooth if asked, `count` rows of one group."""
    T, D, n, m, s, ldu, g = k.T, k.D, k.n, k.m, k.s, k.ldu, first // (k.B // k.G)
    state, moved, residual = _matrix(k, work, 0), _matrix(k, work, 1), _matrix(k, work, 2)
    innovation, squares, observed = _matrix(k, work, 3), _matrix(k, work, 4), _matrix(k, work, 5)
    clear(work, MATRICES * D * k.ld)
    y, lanes, log_scale = _floats(k.y, first * T * m), width(work), 0.0
    for t in range(T):
        update, seen = at(slots, place[t]), _seen(k, g, t)
        offset, stride = _floats(k.offset, first * k.offset_row + (t - 1) * k.offset_step), k.offset_row
        if t == 0:
            offset, stride = _floats(k.mean, first * k.mean_row), k.mean_row
        for i in range(D):
            if stride:
                for r in range(count):
                    moved[i * BLOCK + r] = offset[r * stride + i]
            else:
                for r in range(0, count, lanes):
                    store(moved, i * BLOCK + r, splat(work, offset[i]))
        for r in range(count):
            for j in range(m):
                observed[j * BLOCK + r] = y[(r * T + t) * m + j]
        if t > 0:
            product(moved, BLOCK, ADD, _transition(k, g, t), D, ONE, state, BLOCK, D, k.read, count)
        for j in range(m):
            for r in range(j * BLOCK, j * BLOCK + count, lanes):
                store(residual, r, load(observed, r) - load(moved, n * BLOCK + r))
        product(innovation, BLOCK, SET, at(update, D), ldu, ONE, residual, BLOCK, m, m, count)
        product(moved, BLOCK, ADD, update, ONE, ldu, innovation, BLOCK, s, m, count)
        for j in range(m):
            for r in range(0, count, lanes):
                value = load(innovation, j * BLOCK + r)
                store(squares, r, load(squares, r) + value * value)
                if seen[j]:
                    store(moved, (n + j) * BLOCK + r, load(observed, j * BLOCK + r))
        state, moved = moved, state
        log_scale += update[k.slot_size - 1]
        if k.smooth:
            copy(at(tape, t * (s + m) * count), count, state, BLOCK, s, count)
            copy(at(tape, (t * (s + m) + s) * count), count, innovation, BLOCK, m, count)
        elif k.means:
            export(k.means, k.single, (first * T + t) * s, T * s, state, ONE, BLOCK, count, s)
    for r in range(count):
        _floats(k.log_prob, first)[r] = log_scale - squares[r] / 2
    if not k.smooth:
        return
    score, earlier = moved, residual
    clear(score, D * BLOCK)
    for t in range(T - 1, -1, -1):
        update = at(slots, place[t])
        copy(state, BLOCK, at(tape, t * (s + m) * count), count, s, count)
        copy(innovation, BLOCK, at(tape, (t * (s + m) + s) * count), count, m, count)
        product(state, BLOCK, ADD, _filtered(k, update), k.ldp, ONE, score, BLOCK, s, s, count)
        export(k.means, k.single, (first * T + t) * s, T * s, state, ONE, BLOCK, count, s)
        _pull(k, update, score, innovation, BLOCK, count)
        if k.scores:
            export(k.scores, SET, (first * T + t) * D, T * D, score, ONE, BLOCK, count, D)
        if t > 0:
            product(earlier, BLOCK, SET, _transition(k, g, t), ONE, D, score, BLOCK, s, D, count)
            score, earlier = earlier, score


@routine
def kalman(job: Job, part: int) -> None:
    """Solve a range of rows. A group that straddles parts has its covariances written by the first."""
    k = _task(job.extra)
    work = _floats((k.room + 63) & -64, part * k.room_size)
    tape = _matrix(k, work, MATRICES)
    slots = at(tape, k.tape_size)
    place = pointer(at(slots, k.slots * k.slot_size), np.int64)
    rows, row, stop = k.B // k.G, k.B * part // job.parts, k.B * (part + 1) // job.parts
    while row < stop:
        g = row // rows
        end = min((g + 1) * rows, stop)
        failed = _forward(k, g, work, slots, place)
        if failed == -1:
            for first in range(row, end, BLOCK):
                _means(k, first, min(BLOCK, end - first), work, slots, place, tape)
        if row == g * rows:
            pointer(k.failed, np.int64)[g] = failed
            if failed == -1 and k.smooth and (k.covariances or k.curvature):
                _backward(k, g, work, slots, place)
            elif failed == -1 and k.covariances:
                for t in range(k.T):
                    start, filtered = (g * k.T + t) * k.s * k.s, _filtered(k, at(slots, place[t]))
                    export(k.covariances, k.single, start, k.s, filtered, k.ldp, ONE, k.s, k.s)
        row = end
