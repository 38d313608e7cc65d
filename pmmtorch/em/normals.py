"""The M-step of a `Gaussian`: one weighted regression for each law, in standard units."""

from __future__ import annotations

import torch
from torch import Tensor

from pmmtorch.em import tables
from pmmtorch.nets.gaussian import Gaussian, Signal

PRIOR_SHARE = 0.01
"""The share of `prior` that a normal law gets. Its pseudo-observations are as wide as all the data together,
and a whole one would blur a narrow state. Laws of the first position, which see little data, get it all."""

_EMPTY = 1e-100  # A law with less weight than this stays as it is.
_PRODUCTS_AT_ONCE = 2**18


class Normals:
    """Counts are sums of `x xᵀ`, `x yᵀ` and `y yᵀ` (or `y²`), flat, where `x` is 1 followed by the past."""

    def __init__(self, model: Gaussian, prior: float, tie: int) -> None:
        self.model, self.prior, self.tie = model, prior, tie
        self.is_pairwise, self.components = model.pairwise, model.components
        self.has_first = len(model.mean) > 1
        width, size = 1 + model.order * model.size, model.size
        self.shapes = (width, width), (width, size), (size, size) if model.is_full else (size,)
        self.sizes = [torch.Size(shape).numel() for shape in self.shapes]
        self.totals = model.mean.new_zeros(
            2, sum(self.sizes)
        )  # Over all positions, with their past and without.
        self.strength = torch.full_like(model.log_weights, PRIOR_SHARE * prior)
        if self.has_first:
            self.strength[-1] = prior / model.components

    def read(self, values: Tensor, live: Tensor | None) -> Signal:
        """A batch as the model reads it. This also adds it to the pooled law."""
        signal = self.model.read(values, live)
        vectors, past = signal.vectors.flatten(0, 1), signal.past.flatten(0, 1)
        weights = torch.ones_like(vectors[:, :1]) if live is None else live.reshape(-1, 1).double()
        self.totals[1] += self._moments(vectors, torch.zeros_like(past), weights)[0]
        self.totals[0] += self._moments(vectors, past, weights)[0]
        return signal

    def terms(self, signal: Signal) -> Tensor:
        return self.model.component_terms(signal, None)

    def _moments(self, vectors: Tensor, past: Tensor, weights: Tensor) -> Tensor:
        """`[laws, moments]`, from N positions and their weights `[N, laws]`."""
        total, step = (
            weights.new_zeros(sum(self.sizes), weights.shape[1]),
            _PRODUCTS_AT_ONCE // sum(self.sizes),
        )
        for y, before, share in zip(
            *(part.split(max(step, 16)) for part in (vectors, past, weights)), strict=True
        ):
            products = y.new_empty(len(total), len(y))
            xx, xy, yy = (
                part.unflatten(0, shape)
                for part, shape in zip(products.split(self.sizes), self.shapes, strict=True)
            )
            x, y = torch.cat([y.new_ones(1, len(y)), before.T]), y.T.contiguous()
            torch.mul(x[:, None], x, out=xx)
            torch.mul(x[:, None], y, out=xy)
            torch.mul(y[:, None] if self.model.is_full else y, y, out=yy)
            total.addmm_(products, share)
        return total.T

    def zeros(self) -> Tensor:
        return self.totals.new_zeros(*self.strength.shape, sum(self.sizes))

    def count(self, counts: Tensor, signal: Signal, weights: Tensor) -> None:
        laws, weights = counts.flatten(0, 2), weights.flatten(2)
        if self.has_first and not self.is_pairwise:
            laws, first = laws.chunk(2)
            first += self._moments(signal.vectors[:, 0], signal.past[:, 0], weights[:, 0])
            weights[:, 0] = 0
        laws += self._moments(signal.vectors.flatten(0, 1), signal.past.flatten(0, 1), weights.flatten(0, 1))

    def _pooled(self) -> Tensor:
        """The moments of one observation drawn from all the data, for each row of laws."""
        pooled = self.totals / self.totals[0, 0]
        return torch.cat([pooled[:1].expand(len(self.strength) - 1, -1), pooled[1:]])[:, None, None]

    def _parts(self, moments: Tensor) -> list[Tensor]:
        parts = zip(moments.split(self.sizes, -1), self.shapes, strict=True)
        return [part.unflatten(-1, shape) for part, shape in parts]

    def _residual(self, moments: Tensor, coefficients: Tensor) -> Tensor:
        """The second moments of `y - coefficientsᵀ x`."""
        xx, xy, yy = self._parts(moments)
        if not self.model.is_full:
            return yy + (coefficients * (xx @ coefficients - 2 * xy)).sum(-2)
        half = coefficients.mT @ (xx @ coefficients / 2 - xy)
        return yy + half + half.mT

    def _coefficients(self) -> Tensor:
        return torch.cat([self.model.mean[..., None], self.model.slopes], -1).mT

    def _solve(self, moments: Tensor, log_weights: Tensor) -> None:
        """Set each law to the most likely one whose deviation is at least `min_scale` in every direction."""
        model, floor = self.model, self.model.min_scale**2
        is_used = moments[..., :1, None] > _EMPTY
        moments = moments / moments[..., :1].clamp(min=_EMPTY)
        xx, coefficients, _ = self._parts(moments)
        if model.order:
            coefficients = torch.linalg.pinv(xx, rtol=1e-12, hermitian=True) @ coefficients
        covariance = self._residual(moments, coefficients)
        if model.is_full:
            values, axes = torch.linalg.eigh(covariance)
            covariance = covariance + (axes * (floor - values).clamp(min=0).unsqueeze(-2)) @ axes.mT
            covariance = covariance.where(is_used, model.factor @ model.factor.mT)
        else:
            covariance = covariance.clamp(min=floor).where(is_used[..., 0], model.factor.square())
        coefficients = coefficients.where(is_used, self._coefficients())
        model._anchor(coefficients[..., 0, :], covariance, coefficients[..., 1:, :].mT, log_weights.exp())

    def begin(self, afresh: bool) -> None:
        if afresh:
            self._solve(self.zeros() + self._pooled(), torch.zeros_like(self.strength).log_softmax(-1))

    def update(self, counts: Tensor) -> None:
        def tie(counts: Tensor) -> Tensor:
            counts = tables.tied(counts, self.tie, 1)
            return (
                torch.cat([tables.tied(counts[:-1], self.tie, 0), counts[-1:]])
                if self.is_pairwise
                else counts
            )

        weights = self.model.log_weights
        if self.components > 1:
            weights = tables.normalised(
                tie(counts[..., 0] + tables.pseudo_counts(weights, self.prior)), weights
            )
        self._solve(tie(counts + self.strength[..., None] * self._pooled()), weights)

    def log_prior(self) -> float:
        """The expected log-density of the pseudo-observations, up to a constant."""
        if not self.prior:
            return 0.0
        factor, residual = self.model.factor, self._residual(self._pooled(), self._coefficients())
        if self.model.is_full:
            distances = torch.cholesky_solve(residual, factor).diagonal(dim1=-2, dim2=-1)
            factor = factor.diagonal(dim1=-2, dim2=-1)
        else:
            distances = residual / factor.square()
        expected = -(self.strength * (factor.log() + distances / 2).sum(-1)).sum()
        return float(expected) + tables.log_prior(self.model.log_weights, self.prior)
