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

import torch
from torch import Tensor

from pmmtorch.em.tables import Frequencies, tied
from pmmtorch.nets.gaussian import Gaussian

PRIOR_SHARE = 0.01
"""The share of `prior` that a normal law gets. Its pseudo-observations are as wide as all the data together,
and a whole one would blur a narrow state. Laws of the first position, which see little data, get it all."""

LEAST_SCALE = 1e-5
"""The floor under `min_scale`. A smaller variance would be lost in the rounding of the products."""

_EMPTY = 1e-100  # A law with less weight than this stays as it is.
_PRODUCTS_AT_ONCE = 2**18
_PRODUCTS_KEPT = 2**25  # A corpus with more has them made again at each use.


class _Vectors(NamedTuple):
    x: Tensor  # [B,T,1+order·F]
    y: Tensor  # [B,T,F]
    kept: Tensor | None  # [Q,B·T], their products


class Normals:
    """The laws `[R,S,M]` of `nets.gaussian.Law`. Counts are `[R,S,M,Q]`, for the Q products."""

    def __init__(self, model: Gaussian, values: Tensor, prior: float, tie: int) -> None:
        self.target, self.model, self.prior, self.tie = model, copy.deepcopy(model).cpu(), prior, tie
        self.model.standard.measure(values)
        self.model.double()
        self.is_pairwise, self.is_full, self.components = model.pairwise, model.is_full, model.components
        self.has_first, self.floor = len(model.mean) > 1, max(model.min_scale, LEAST_SCALE) ** 2
        width, size = 1 + model.order * model.size, model.size
        self.shapes = (width, width), (width, size), (size, size) if model.is_full else (size,)
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.keeps = len(values) * sum(self.sizes) <= _PRODUCTS_KEPT
        self.constant = -float(self.model.standard.log_volume()) - size * math.log(2 * math.pi) / 2
        self.totals = values.new_zeros(sum(self.sizes))
        self.mixture = Frequencies(prior)

    def read(self, values: Tensor, live: Tensor | None) -> _Vectors:
        """A batch in standard units. This also adds it to the pooled law, so read all before `begin`."""
        y, past, _ = self.model.read(values, live)
        vectors = _Vectors(torch.cat([torch.ones_like(y[..., :1]), past], 2), y, None)
        if self.keeps:
            vectors = vectors._replace(kept=self._products(vectors.x.flatten(0, 1), y.flatten(0, 1)))
        for block, products in self._blocks(vectors):
            self.totals += products.sum(1) if live is None else products @ live.flatten()[block].double()
        return vectors

    def _products(self, x: Tensor, y: Tensor) -> Tensor:
        """`[Q,N]`, for N positions."""
        products, x, y = y.new_empty(sum(self.sizes), len(y)), x.T.contiguous(), y.T.contiguous()
        xx, xy, yy = self._parts(products, 0)
        torch.mul(x[:, None], x, out=xx)
        torch.mul(x[:, None], y, out=xy)
        torch.mul(y[:, None] if self.is_full else y, y, out=yy)
        return products

    def _parts(self, products: Tensor, axis: int = -1) -> list[Tensor]:
        parts = zip(products.split_with_sizes(self.sizes, axis), self.shapes, strict=True)
        return [torch.unflatten(part, axis, shape) for part, shape in parts]

    def _blocks(self, vectors: _Vectors) -> Iterator[tuple[slice, Tensor]]:
        if vectors.kept is not None:
            yield slice(None), vectors.kept
            return
        x, y = vectors.x.flatten(0, 1), vectors.y.flatten(0, 1)
        step = max(_PRODUCTS_AT_ONCE // sum(self.sizes), 64)
        for block in (slice(at, at + step) for at in range(0, len(y), step)):
            yield block, self._products(x[block], y[block])

    def _firsts(self, vectors: _Vectors) -> Iterator[tuple[slice, Tensor]]:
        kept = None if vectors.kept is None else vectors.kept[:, :: vectors.y.shape[1]].contiguous()
        return self._blocks(_Vectors(vectors.x[:, :1], vectors.y[:, :1], kept))

    def score(self, vectors: _Vectors, terms: Tensor) -> None:
        later, flat = self.natural[: terms.shape[2]].flatten(0, 2), terms.flatten(2).flatten(0, 1)
        for block, products in self._blocks(vectors):
            torch.mm(products.T, later.T, out=flat[block])
        for block, products in self._firsts(vectors) if self.has_first else ():
            terms[block, 0] = (self.natural[-1:] @ products).movedim(-1, 0)

    def zeros(self) -> Tensor:
        return torch.zeros_like(self.natural)

    def count(self, counts: Tensor, vectors: _Vectors, weights: Tensor) -> None:
        if self.has_first:
            for block, products in self._firsts(vectors):
                counts[-1].flatten(0, 1).addmm_(weights[block, 0, 0].flatten(1).T, products.T)
            weights[:, 0] = 0
        later, flat = counts[: weights.shape[2]].flatten(0, 2), weights.flatten(2).flatten(0, 1)
        for block, products in self._blocks(vectors):
            later.addmm_(flat[block].T, products.T)

    def begin(self, afresh: bool) -> None:
        model, shape = self.model, self.model.log_weights.shape
        pooled = (self.totals / self.totals[0]).repeat(*shape, 1)  # One observation drawn from all the data.
        self.pseudo_counts = PRIOR_SHARE * self.prior * pooled
        if self.has_first:
            xx, xy, _ = self._parts(pooled[-1])
            xx[..., 1:, :] = xx[..., 1:] = xy[..., 1:, :] = 0
            self.pseudo_counts[-1] = self.prior / self.components * pooled[-1]
        if afresh:
            self.mixture.take(torch.zeros(shape))
            self._take(*self._regress(pooled))
            return
        model.set_law(*self.target.law())
        self.mixture.take(model.log_weights)
        covariance = model.factor @ model.factor.mT if self.is_full else model.factor.square()
        self._take(torch.cat([model.mean[..., None], model.slopes], -1).mT, covariance)

    def update(self, counts: Tensor) -> None:
        if self.components > 1:
            self.mixture = copy.copy(self.mixture)
            self.mixture.update(self._tied(counts[..., 0]) / self._tied(torch.ones_like(counts[..., 0])))
        counts = self._tied(counts + self.pseudo_counts)
        mass = counts[..., :1]
        coefficients, covariance = self._regress(counts / mass.clamp(min=_EMPTY))
        if mass.min() < _EMPTY:
            is_used = mass[..., None] >= _EMPTY
            coefficients = coefficients.where(is_used, self.coefficients)
            covariance = covariance.where(is_used if self.is_full else is_used[..., 0], self.covariance)
        self._take(coefficients, covariance)

    def _tied(self, counts: Tensor) -> Tensor:
        counts = tied(counts, self.tie, 1)
        if self.is_pairwise and self.tie > 1:
            counts[:-1] = tied(counts[:-1], self.tie, 0)
        return counts

    def _regress(self, means: Tensor) -> tuple[Tensor, Tensor]:
        """Least squares `[R,S,M,len(x),F]` from the means of the products, and the residual covariance."""
        xx, xy, yy = self._parts(means)
        fitted = torch.linalg.pinv(xx, rtol=1e-12, hermitian=True) @ xy if self.model.order else xy
        excess = xx @ fitted / 2 - xy if self.model.order else xy / -2
        if not self.is_full:
            return fitted, yy.add((fitted * excess).sum(-2), alpha=2)
        half = fitted.mT @ excess
        return fitted, yy + half + half.mT

    def _take(self, coefficients: Tensor, covariance: Tensor) -> None:
        """Take these laws. Lifting each principal variance to the floor gives the likeliest law above it."""
        if self.is_full:
            variances, axes = torch.linalg.eigh(covariance)
            variances = variances.clamp(min=self.floor)
            covariance, precision = ((axes * variances[..., None, :] ** power) @ axes.mT for power in (1, -1))
            xy = coefficients @ precision
        else:
            variances = covariance = covariance.clamp(min=self.floor)
            precision = covariance.reciprocal()
            xy = coefficients * precision.unsqueeze(-2)
        xx = (xy @ coefficients.mT).flatten(3)
        natural = torch.cat([xx, -2 * xy.flatten(3), precision.flatten(3)], 3)
        natural[..., 0].add_(variances.log().sum(-1))
        self.coefficients, self.covariance, self.natural = coefficients, covariance, natural.mul_(-0.5)
        self.own_log_prior = float((self.pseudo_counts * natural).sum()) if self.prior else 0.0
        natural[..., 0].add_(self.mixture.law + self.constant)

    def log_prior(self) -> float:
        """The expected log-density of the pseudo-observations, up to a constant."""
        return self.own_log_prior + (self.mixture.log_prior() if self.components > 1 else 0.0)

    def write(self) -> None:
        mean, slopes = self.coefficients[..., 0, :], self.coefficients[..., 1:, :].mT
        self.model._anchor(mean, self.covariance, slopes, self.mixture.law.exp())
        self.target.load_state_dict(self.model.state_dict())
