"""Small float64 matrices in raw memory: a pointer, and a stride between rows.

A product computes whole registers, so it fills the rows of its result up to the next register's edge with
values that nothing reads.
"""

from typing import Any

import numpy as np

from ...scan.cpu.job import Pointer, inline, routine
from ...scan.cpu.simd import _REGISTER_BITS, load, pointer, repeat, splat, store, width

FLOAT64_LANES = _REGISTER_BITS // 64
SET, ADD, SUBTRACT = np.int64(0), np.int64(1), np.int64(-1)
ONE = np.int64(1)  # not a literal, for which Numba would compile each routine again


@inline
def _tile(c: Pointer, ldc: int, a: Pointer, rows: Any, ak: int, b: Pointer, ldb: int, inner: int, at: int,
          mode: int, zero: Any, ai: int) -> None:  # fmt: skip
    i0, i1, i2, i3 = rows
    s0 = s1 = s2 = s3 = zero
    for k in range(inner):
        v = load(b, k * ldb + at, zero)
        s0 = s0 + v * a[i0 * ai + k * ak]
        s1 = s1 + v * a[i1 * ai + k * ak]
        s2 = s2 + v * a[i2 * ai + k * ak]
        s3 = s3 + v * a[i3 * ai + k * ak]
    if mode != SET:
        s0 = load(c, i0 * ldc + at, zero) + s0 * mode
        s1 = load(c, i1 * ldc + at, zero) + s1 * mode
        s2 = load(c, i2 * ldc + at, zero) + s2 * mode
        s3 = load(c, i3 * ldc + at, zero) + s3 * mode
    store(c, i0 * ldc + at, s0)
    store(c, i1 * ldc + at, s1)
    store(c, i2 * ldc + at, s2)
    store(c, i3 * ldc + at, s3)


@routine
def product(c: Pointer, ldc: int, mode: int, a: Pointer, ai: int, ak: int, b: Pointer, ldb: int, rows: int,
            inner: int, columns: int) -> None:  # fmt: skip
    """Set, add or subtract `a @ b` at `c`. `a` may be transposed by its strides, and is read exactly."""
    zero, lanes, last = splat(c, 0.0), width(c), rows - 1
    for i in range(0, rows, 4):
        four = i, min(i + 1, last), min(i + 2, last), min(i + 3, last)
        at = 0
        while at + lanes < columns:
            _tile(c, ldc, a, four, ak, b, ldb, inner, at, mode, repeat(zero, 2), ai)
            at += 2 * lanes
        if at < columns:
            _tile(c, ldc, a, four, ak, b, ldb, inner, at, mode, zero, ai)


@inline
def clear(c: Pointer, count: int) -> None:
    for i in range(0, count, width(c)):
        store(c, i, splat(c, 0.0))


@inline
def copy(c: Pointer, ldc: int, a: Pointer, lda: int, rows: int, columns: int) -> None:
    """Copy whole registers, row after row: what one row spills into the next is then overwritten."""
    for i in range(rows):
        for j in range(0, columns, width(c)):
            store(c, i * ldc + j, load(a, i * lda + j))


@routine
def transpose(c: Pointer, ldc: int, a: Pointer, lda: int, rows: int, columns: int) -> None:
    """Write the transpose of `a`, which has these rows and columns."""
    last = rows - 1
    for i in range(0, rows, 4):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for j in range(columns):
            c[j * ldc + i] = a[i * lda + j]
            c[j * ldc + i1] = a[i1 * lda + j]
            c[j * ldc + i2] = a[i2 * lda + j]
            c[j * ldc + i3] = a[i3 * lda + j]


@inline
def mirror(c: Pointer, ldc: int, size: int) -> None:
    """Copy the lower triangle onto the upper."""
    for i in range(size):
        for j in range(i):
            c[j * ldc + i] = c[i * ldc + j]


@inline
def _export(c: Pointer, start: int, ldc: int, a: Pointer, ai: int, aj: int, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            c[start + i * ldc + j] = a[i * ai + j * aj]


@routine
def export(address: int, single: int, start: int, ldc: int, a: Pointer, ai: int, aj: int, rows: int,
           columns: int) -> None:  # fmt: skip
    """Write exactly these rows and columns into a float32 or float64 result."""
    if single:
        _export(pointer(address, np.float32), start, ldc, a, ai, aj, rows, columns)
    else:
        _export(pointer(address, np.float64), start, ldc, a, ai, aj, rows, columns)
