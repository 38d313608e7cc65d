"""The estimator of a `Gaussian`: one weighted regression for each law, in standard units.

Let `x` be 1 followed by the past. A normal log-density is linear in the products `x xᵀ`, `x yᵀ` and `y yᵀ`
(or `y²`), and their weighted sums are all that the M-step needs. So scoring and counting are one matrix
product each.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, from_numpy

from pmmtorch.em.corpus import Batch
from pmmtorch.em.tables import Frequencies, as_array, tied
from pmmtorch.nets.gaussian import Gaussian

PRIOR_SHARE = 0.01
"""The share of `prior` that a normal law gets. Its pseudo-observations are as wide as all the data together,
and a whole one would blur a narrow state. Laws of the first position, which see little data, get it all."""

LEAST_SCALE = 1e-5
"""The floor under `min_scale`. A smaller variance would be lost in the rounding of the products."""

_EMPTY = 1e-100  # A law with less weight than this stays as it is.
_PRODUCTS_AT_ONCE = 2**18
_SERIAL = 2**18  # The multiply-adds that NumPy does on one thread.
_PRODUCTS_KEPT = 2**25  # A corpus with more has them made again at each use.


class _Vectors(NamedTuple):
    stacked: ndarray  # [len(x)+F,B,T], x and then y
    kept: ndarray | None  # [Q,B·T], their products


class Normals:
    """The laws `[R,S,M]` of `nets.gaussian.Law`. Counts are `[R,S,M,Q]`, for the Q products."""

    def __init__(self, model: Gaussian, values: Tensor, prior: float, tie: int) -> None:
        self.model, self.prior, self.tie = model, prior, tie
        self.standard, values = copy.deepcopy(model.standard).cpu(), from_numpy(values.numpy().T.copy()).T
        self.standard.measure(values)
        self.centre, self.spread = as_array(self.standard.centre), as_array(self.standard.spread)
        self.vectors = (values.numpy() - self.centre) / self.spread
        self.is_pairwise, self.is_full, self.components = model.pairwise, model.is_full, model.components
        self.has_first, self.floor = len(model.mean) > 1, max(model.min_scale, LEAST_SCALE) ** 2
        self.width, size = 1 + model.order * model.size, model.size
        self.ends = self.width**2, self.width * (self.width + size)
        self.totals = np.zeros(self.ends[1] + size ** (1 + model.is_full))
        self.constant = -np.log(self.spread).sum() - size * math.log(2 * math.pi) / 2

    def read(self, batch: Batch) -> _Vectors:
        """A batch in standard units. This also adds it to the pooled law, so read all before `begin`."""
        size, places = self.model.size, batch.places.numpy()
        stacked = np.zeros((self.width + size, *places.shape))
        stacked[0] = 1
        y = self.vectors.T.take(places, 1, stacked[-size:], "clip")
        for lag in range(1, self.model.order + 1):
            stacked[1 + (lag - 1) * size : 1 + lag * size, :, lag:] = y[:, :, :-lag]
        if batch.live is not None:
            stacked *= batch.live.numpy()
        keeps = len(self.vectors) * len(self.totals) <= _PRODUCTS_KEPT
        vectors = _Vectors(stacked, self._products(stacked.reshape(len(stacked), -1)) if keeps else None)
        for _, products in self._blocks(vectors):
            self.totals += products.sum(1)
        return vectors

    def _products(self, stacked: ndarray) -> ndarray:
        """`[Q,N]`, for N positions."""
        products, x, y = np.empty((len(self.totals), stacked.shape[1])), *np.split(stacked, [self.width])
        xx, xy, yy = (np.moveaxis(part, 0, -1) for part in self._parts(products.T))
        np.multiply(x[:, None], x, out=xx)
        np.multiply(x[:, None], y, out=xy)
        np.multiply(y[:, None] if self.is_full else y, y, out=yy)
        return products

    def _parts(self, products: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        """Views of `x xᵀ`, `x yᵀ` and `y yᵀ` (or `y²`), from `[...,Q]`."""
        (first, second), outer, size = self.ends, products.shape[:-1], self.model.size
        xx, xy = (
            part.reshape(*outer, self.width, -1)
            for part in (products[..., :first], products[..., first:second])
        )
        return (
            xx,
            xy,
            products[..., second:].reshape(*outer, size, size) if self.is_full else products[..., second:],
        )

    def _blocks(self, vectors: _Vectors, laws: int = 1) -> Iterator[tuple[slice, ndarray]]:
        """Runs of positions and their products. With few laws, a run is short enough for one thread."""
        stacked, kept = vectors.stacked.reshape(len(vectors.stacked), -1), vectors.kept
        step = _SERIAL // (laws * len(self.totals))
        if step < 256:
            step = max(_PRODUCTS_AT_ONCE // len(self.totals), 64) if kept is None else stacked.shape[1]
        for block in (slice(at, at + step) for at in range(0, stacked.shape[1], step)):
            yield block, self._products(stacked[:, block]) if kept is None else kept[:, block]

    def _firsts(self, vectors: _Vectors) -> _Vectors:
        kept = None if vectors.kept is None else vectors.kept[:, :: vectors.stacked.shape[2]].copy()
        return _Vectors(vectors.stacked[:, :, :1], kept)

    def score(self, vectors: _Vectors, terms: ndarray) -> None:
        def scores(laws: ndarray, vectors: _Vectors, out: ndarray) -> ndarray:
            columns = laws.reshape(-1, len(self.totals)).T.copy()
            flat = out.reshape(-1, columns.shape[1])
            for block, products in self._blocks(vectors, columns.shape[1]):
                _multiply(products.T, columns, flat[block])
            return out

        scores(self.natural[: terms.shape[2]], vectors, terms)
        if self.has_first:
            terms[:, 0] = scores(self.natural[-1], self._firsts(vectors), np.empty(terms[:, 0, :1].shape))

    def zeros(self) -> ndarray:
        return np.zeros(self.natural.shape)

    def count(self, counts: ndarray, vectors: _Vectors, weights: ndarray) -> None:
        def add(laws: ndarray, vectors: _Vectors, shares: ndarray) -> None:
            rows = laws.reshape(-1, len(self.totals))
            flat, sums = shares.reshape(-1, len(rows)), np.empty(rows.T.shape)
            for block, products in self._blocks(vectors, len(rows)):
                _multiply(products, flat[block], sums)
                rows += sums.T

        if self.has_first:
            add(counts[-1], self._firsts(vectors), weights[:, 0, 0])
            weights[:, 0] = 0
        add(counts[: weights.shape[2]], vectors, weights)

    def begin(self, afresh: bool) -> None:
        shape, self.mixture = self.model.log_weights.shape, Frequencies(self.prior)
        pooled = np.tile(self.totals / self.totals[0], (*shape, 1))  # One observation from all the data.
        self.pseudo_counts = PRIOR_SHARE * self.prior * pooled
        if self.has_first:
            xx, xy, _ = self._parts(pooled[-1])
            xx[..., 1:, :] = xx[..., 1:] = xy[..., 1:, :] = 0
            self.pseudo_counts[-1] = self.prior / self.components * pooled[-1]
        if afresh:
            self.mixture.take(np.zeros(shape))
            self._take(*self._regress(pooled))
            return
        mean, covariance, slopes, weights = law = [as_array(part) for part in self.model.law()]
        if not all(np.isfinite(part).all() for part in law):
            raise ValueError("the head's laws hold NaN or infinity, so EM cannot start from them")
        centre, spread, order = self.centre, self.spread, self.model.order
        mean = mean + slopes @ np.tile(centre, order) - centre
        coefficients = (
            np.concatenate([mean[..., None], slopes * np.tile(spread, order)], -1) / spread[:, None]
        )
        self.mixture.take(np.log(weights))
        self._take(
            _transposed(coefficients), covariance / spread / (spread[:, None] if self.is_full else spread)
        )

    def update(self, counts: ndarray) -> None:
        counts = tied(counts, self.tie, 0 if self.is_pairwise else None, 1)
        if self.components > 1:
            self.mixture = copy.copy(self.mixture)
            self.mixture.update(counts[..., 0])
        counts = counts + self.pseudo_counts
        mass = counts[..., :1]
        coefficients, covariance = self._regress(counts / np.maximum(mass, _EMPTY))
        if mass.min() < _EMPTY:
            is_empty = mass[..., 0] < _EMPTY
            coefficients[is_empty], covariance[is_empty] = (
                self.coefficients[is_empty],
                self.covariance[is_empty],
            )
        self._take(coefficients, covariance)

    def _regress(self, means: ndarray) -> tuple[ndarray, ndarray]:
        """Least squares `[R,S,M,len(x),F]` from the means of the products, and the residual covariance."""
        xx, xy, yy = self._parts(means)
        fitted = np.linalg.pinv(xx, 1e-12, hermitian=True) @ xy if self.width > 1 else xy
        excess = xx @ fitted - 2 * xy if self.width > 1 else -xy
        if not self.is_full:
            return fitted, yy + (fitted * excess).sum(-2)
        product = _transposed(fitted) @ excess
        return fitted, yy + (product + _transposed(product)) / 2

    def _take(self, coefficients: ndarray, covariance: ndarray) -> None:
        """Take these laws. Lifting each principal variance to the floor gives the likeliest law above it."""
        if self.is_full:
            variances, axes = np.linalg.eigh(covariance)
            variances = np.maximum(variances, self.floor)
            covariance, precision = (
                (axes * variances[..., None, :] ** power) @ _transposed(axes) for power in (1, -1)
            )
            xy = coefficients @ precision
        else:
            variances = covariance = np.maximum(covariance, self.floor)
            precision = 1 / covariance
            xy = coefficients * precision[..., None, :]
        parts = xy @ _transposed(coefficients), -2 * xy, precision
        natural = -0.5 * np.concatenate([part.reshape(*xy.shape[:3], -1) for part in parts], 3)
        natural[..., 0] -= np.log(variances).sum(-1) / 2
        self.own_log_prior = float((self.pseudo_counts * natural).sum()) if self.prior else 0.0
        natural[..., 0] += self.mixture.law + self.constant
        self.coefficients, self.covariance, self.natural = coefficients, covariance, natural

    def log_prior(self) -> float:
        """The expected log-density of the pseudo-observations, up to a constant."""
        return self.own_log_prior + (self.mixture.log_prior() if self.components > 1 else 0.0)

    def write(self) -> None:
        mean, slopes = self.coefficients[..., 0, :], _transposed(self.coefficients[..., 1:, :])
        self.model._anchor(*map(from_numpy, (mean, self.covariance, slopes, np.exp(self.mixture.law))))
        self.model.standard.load_state_dict(self.standard.state_dict())


def _multiply(left: ndarray, right: ndarray, out: ndarray) -> None:
    """NumPy is quicker on thin matrices, but on large ones its threads would fight the scan's for cores."""
    if left.size * right.shape[1] <= _SERIAL:
        np.matmul(left, right, out=out)
    else:
        torch.mm(from_numpy(left), from_numpy(right), out=from_numpy(out))


def _transposed(matrices: ndarray) -> ndarray:
    return matrices.swapaxes(-1, -2)
