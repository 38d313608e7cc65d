"""The products `x xᵀ`, `x yᵀ` and `y yᵀ` (or `y²`) of each position, where `x` is 1 followed by the past.

A normal log-density is linear in them, and their weighted sums are all that its M-step needs. Where they are
few they are stored, and scoring and counting are one matrix product each.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import from_numpy

_STORED_AT_A_POSITION = 256
_STORED = 2**25
_AT_ONCE = 2**18  # Entries that stay in the cache, and multiply-adds that NumPy does on one thread.


class Layout(NamedTuple):
    """How the Q products lie along one axis."""

    width: int  # of x
    size: int  # of y
    is_full: bool

    @property
    def length(self) -> int:
        """Q."""
        return self.width * (self.width + self.size) + self.size ** (1 + self.is_full)

    def parts(self, products: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        """The three kinds, as views of `[...,Q]`."""
        cut, outer = self.width * (self.width + self.size), products.shape[:-1]
        of_x, yy = products[..., :cut].reshape(*outer, self.width, -1), products[..., cut:]
        yy = yy.reshape(*outer, self.size, self.size) if self.is_full else yy
        return of_x[..., : self.width], of_x[..., self.width :], yy


class Products:
    """Those of N positions, from `x` above `y` as `[width+size,N]`. A column of zeros counts for nothing."""

    def __init__(self, stacked: ndarray, layout: Layout, corpus_length: int) -> None:
        self.stacked, self.layout, self.stored = stacked, layout, None
        if layout.length <= _STORED_AT_A_POSITION and corpus_length * layout.length <= _STORED:
            x, y = stacked[: layout.width], stacked[layout.width :]
            self.stored = np.empty((layout.length, stacked.shape[1]))
            xx, xy, yy = (np.moveaxis(part, 0, -1) for part in layout.parts(self.stored.T))
            np.multiply(x[:, None], x, out=xx)
            np.multiply(x[:, None], y, out=xy)
            np.multiply(y[:, None] if layout.is_full else y, y, out=yy)

    def _blocks(self, laws: int) -> list[slice]:
        (width, size, is_full), count = self.layout, self.stacked.shape[1]
        if self.stored is None:
            step = max(_AT_ONCE // (laws * max(width, size * is_full) + size), 64)
        elif (step := _AT_ONCE // (laws * len(self.stored))) < 256:
            step = count
        return [slice(at, at + step) for at in range(0, count, step)]

    def score(self, laws: ndarray, out: ndarray) -> None:
        """Fill `out [N,L]` with each position's products times each of `laws [L,Q]`."""
        if self.stored is not None:
            columns = laws.T.copy()
            for block in self._blocks(len(laws)):
                _multiply(self.stored[:, block].T, columns, out[block])
            return
        xx, xy, yy = (from_numpy(part) for part in self.layout.parts(laws))
        of_x, yy = torch.cat([xx, xy], 2).flatten(0, 1), yy.reshape(-1, self.layout.size)
        for block in self._blocks(len(laws)):
            z = from_numpy(self.stacked[:, block])
            x, y = z.split(self.layout[:2])
            total = (of_x @ z).view(-1, *x.shape).mul_(x).sum(1)
            total += (yy @ y).view(-1, *y.shape).mul_(y).sum(1) if self.layout.is_full else yy @ y.square()
            out[block] = total.T.numpy()

    def count(self, weights: ndarray, sums: ndarray) -> None:
        """Add to `sums [L,Q]` the products under each column of `weights [N,L]`."""
        if self.stored is not None:
            more = np.empty(sums.T.shape)
            for block in self._blocks(len(sums)):
                _multiply(self.stored[:, block], weights[block], more)
                sums += more.T
            return
        xx, xy, yy = (from_numpy(part) for part in self.layout.parts(sums))
        for block in self._blocks(len(sums)):
            z, shares = from_numpy(self.stacked[:, block]), from_numpy(weights[block].T.copy())
            x, y = z.split(self.layout[:2])
            of_x = (shares[:, None] * x) @ z.T
            xx += of_x[..., : len(x)]
            xy += of_x[..., len(x) :]
            yy += (shares[:, None] * y) @ y.T if self.layout.is_full else shares @ y.square().T


def _multiply(left: ndarray, right: ndarray, out: ndarray) -> None:
    """NumPy is quicker on thin matrices, but on large ones its threads would fight the scan's for cores."""
    if left.size * right.shape[1] <= _AT_ONCE:
        np.matmul(left, right, out=out)
    else:
        torch.mm(from_numpy(left), from_numpy(right), out=from_numpy(out))
