"""What every kernel does with a job's scores: read them into padded vectors, and multiply.

`P` is K rounded up to whole registers. A padded score is -inf, and a padded weight 0.
"""

import operator
from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from .job import Job, Pointer, inline, routine
from .simd import (
    at,
    bits,
    exp,
    given,
    largest,
    load,
    maximum,
    pointer,
    prefetch,
    read,
    read_flags,
    repeat,
    splat,
    store,
    total,
    where,
    widen,
    width,
    write,
)


@inline
def padded(job: Job, like: Pointer) -> int:
    """P, for vectors of the dtype of `like`."""
    return (job.K + width(like) - 1) & -width(like)


@inline
def floor(like: Pointer) -> float:
    """The least sum of weights to which terms that underflowed add nothing, within rounding."""
    return 1e-27 if width(like) > width(pointer(like, np.float64)) else 1e-150


@routine
def find_live(job: Job, b: int, live: Pointer) -> int:
    """List row b's live positions, as indices into [B·T], and return how many there are."""
    count = 0
    for position in range(b * job.T, (b + 1) * job.T):
        live[count] = position
        count += job.mask[position] != 0 if given(job.mask) else True
    return count


@routine
def fill(target: Pointer, size: int, value: float) -> None:
    for i in range(size):
        target[i] = value


@routine
def clear_masked(job: Job, b: int, target: Pointer, size: int, value: float) -> None:
    """Fill the `size` entries that `target` has for each of row b's masked positions."""
    if given(job.mask):
        for position in range(b * job.T, (b + 1) * job.T):
            if not job.mask[position]:
                fill(at(target, position * size), size, value)


@inline
def emit(target: Pointer, source: Pointer, K: int) -> None:
    """Copy a padded vector out to K entries."""
    for v in range(0, K, width(source)):
        write(target, v, K, load(source, v))


@inline
def peak(scores: Pointer, P: int) -> Any:
    top = load(scores, 0)
    for v in range(width(scores), P, width(scores)):
        top = maximum(top, load(scores, v))
    return largest(top)


@routine
def soften(scores: Pointer, weights: Pointer, P: int) -> tuple[Any, Any]:
    """Set `weights` to exp(scores - max). Returns the max (0 if it is -inf) and their sum."""
    top = peak(scores, P)
    top = top if top > -inf else total(splat(scores, 0))
    mass = splat(scores, 0)
    for v in range(0, P, width(scores)):
        weight = exp(load(scores, v) - top)
        store(weights, v, weight)
        mass = mass + weight
    return top, total(mass)


@routine
def read_edges(job: Job, b: int, start: Pointer, end: Pointer) -> bool:
    """Row b's start and end scores. Returns whether all are below +inf."""
    K, valid = job.K, True
    for j in range(K, padded(job, start)):
        start[j] = end[j] = -inf
    for j in range(K):
        start[j] = job.start[b * job.start_stride + j] if given(job.start) else 0
        end[j] = job.end[b * job.end_stride + j] if given(job.end) else 0
        if given(job.legal):
            start[j] = start[j] if job.legal[K * (K + 1) + j] else -inf
            end[j] = end[j] if job.legal[j * (K + 1) + K] else -inf
        valid &= (start[j] < inf) & (end[j] < inf)
    return valid


@inline
def move_score(job: Job, position: int, i: int, j: int) -> float:
    """The score of the move from i into j at a position."""
    K = job.K
    if given(job.legal) and not job.legal[i * (K + 1) + j]:
        return -inf
    return job.transitions[(position * K * K if job.per_position else 0) + i * K + j]


@inline
def poison(flaws: Any, scores: Any) -> Any:
    """Add NaN to `flaws` in the lanes where `scores` is NaN or +inf, and 0 elsewhere."""
    return flaws + maximum(0, scores) * 0


@routine
def read_moves(job: Job, position: int, matrix: Pointer, tops: Pointer, as_weights: bool) -> bool:
    """A position's transitions [K,P], and each column's max. Returns whether all are below +inf.

    With `as_weights`, the matrix holds exp(score - column max).
    """
    K, P = job.K, padded(job, matrix)
    source = at(job.transitions, position * K * K if job.per_position else 0)
    nothing, flaws = splat(matrix, -inf), splat(matrix, 0)
    for v in range(0, P, width(matrix)):
        top = nothing
        for i in range(K):
            scores = read(at(source, i * K), v, K, nothing)
            if given(job.legal):
                scores = where(read_flags(at(job.legal, i * (K + 1)), v, K, nothing), scores, nothing)
            store(matrix, i * P + v, scores)
            top, flaws = maximum(top, scores), poison(flaws, scores)
        store(tops, v, top)
        if as_weights:
            top = where(top != -inf, top, 0)
            for i in range(K):
                store(matrix, i * P + v, exp(load(matrix, i * P + v) - top))
                prefetch(source, K * K + v * K + i * width(matrix))  # the next position, in order
    return bits(flaws != 0) == 0


@routine
def transpose(job: Job, matrix: Pointer, target: Pointer) -> None:
    """Transpose [K,P] into [K,P], keeping the padding."""
    K, P = job.K, padded(job, matrix)
    for j in range(K):
        for i in range(P):
            target[j * P + i] = matrix[i * P + j] if i < K else matrix[i]


def _product(plus: Callable[..., Any], times: Callable[..., Any], zero: float) -> Any:
    """A semiring's `out[:P] = Σ_i x[i] · matrix[i, :P]`, summed in up to eight registers."""

    @inline
    def columns(empty: Any, x: Pointer, matrix: Pointer, rows: int, P: int, out: Pointer) -> None:
        even = odd = empty
        for pair in range(rows >> 1):
            i = 2 * pair
            even = plus(even, times(x[i], load(matrix, i * P, empty)))
            odd = plus(odd, times(x[i + 1], load(matrix, (i + 1) * P, empty)))
        if rows & 1:
            odd = plus(odd, times(x[rows - 1], load(matrix, (rows - 1) * P, empty)))
        store(out, 0, plus(even, odd))

    @routine
    def product(x: Pointer, matrix: Pointer, rows: int, P: int, out: Pointer) -> None:
        empty, lanes, v = splat(matrix, zero), width(matrix), 0
        while P - v >= 4 * lanes:
            columns(repeat(empty, 4), x, at(matrix, v), rows, P, at(out, v))
            v += 4 * lanes
        if P - v >= 2 * lanes:
            columns(repeat(empty, 2), x, at(matrix, v), rows, P, at(out, v))
            v += 2 * lanes
        if P - v:
            columns(empty, x, at(matrix, v), rows, P, at(out, v))

    return product


sum_product = _product(operator.add, operator.mul, 0.0)
max_plus = _product(maximum, operator.add, -inf)


@inline
def _outer_tile(
    zero: Any, left: Pointer, right: Pointer, count: int, P: int, weight: float, out: Pointer
) -> None:
    a = b = c = d = zero
    for n in range(count):
        x, row = at(left, n * P), load(right, n * P, zero)
        a, b, c, d = a + x[0] * row, b + x[1] * row, c + x[2] * row, d + x[3] * row
    for i, sums in enumerate((widen(a), widen(b), widen(c), widen(d))):
        store(out, i * P, load(out, i * P, sums) + sums * weight)


@routine
def add_outer(left: Pointer, right: Pointer, count: int, K: int, P: int, weight: float, out: Pointer) -> None:
    """Add `weight · leftᵀ right`, of two [count,P] arrays, to the float64 `out`, four rows at a time."""
    zero, lanes = splat(left, 0), width(left)
    for v in range(0, P, 2 * lanes):
        for i in range(0, K, 4):
            if P - v > lanes:
                _outer_tile(repeat(zero, 2), at(left, i), at(right, v), count, P, weight, at(out, i * P + v))
            else:
                _outer_tile(zero, at(left, i), at(right, v), count, P, weight, at(out, i * P + v))
