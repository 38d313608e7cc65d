"""The estimator of a `Gaussian`: one weighted regression for each law, in standard units."""

from __future__ import annotations

import copy
import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor, from_numpy

from pmmtorch.em.corpus import Batch
from pmmtorch.em.products import Layout, Products
from pmmtorch.em.tables import Frequencies, as_array, tied
from pmmtorch.nets.gaussian import Gaussian

PRIOR_SHARE = 1e-4
"""The share of `prior` that a normal law gets. Its pseudo-observations are as wide as all the data together,
and more would blur a narrow state. Laws of the first position, which see little data, get it all."""

LEAST_SCALE = 1e-5
"""The floor under `min_scale`. A smaller variance would be lost in the rounding of the products."""

_ROUNDING = 1e-12  # A variance below this is 0, as far as the products can tell.
_EMPTY = 1e-100  # A law with less weight than this stays as it is.


class _Vectors(NamedTuple):
    every: Products  # of all B·T positions
    first: Products | None  # of each row's first, if that has a law of its own


class Normals:
    """The laws `[R,S,M]` of `nets.gaussian.Law`. Counts are sums of the Q products, `[R,S,M,Q]`, and
    `natural` holds what multiplies each in a log-density."""

    def __init__(self, model: Gaussian, values: Tensor, prior: float, tie: int) -> None:
        self.model, self.prior, self.tie = model, prior, tie
        self.standard, values = copy.deepcopy(model.standard).cpu(), from_numpy(values.numpy().T.copy()).T
        self.standard.measure(values)
        self.centre, self.spread = as_array(self.standard.centre), as_array(self.standard.spread)
        self.vectors = (values.numpy() - self.centre) / self.spread
        self.is_pairwise, self.is_full, self.components = model.pairwise, model.is_full, model.components
        self.has_first, self.floor = len(model.mean) > 1, max(model.min_scale, LEAST_SCALE) ** 2
        self.width, size = 1 + model.order * model.size, model.size
        self.layout = Layout(self.width, size, model.is_full)
        self.totals = np.zeros(self.layout.length)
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
        every = Products(stacked.reshape(len(stacked), -1), self.layout, len(self.vectors))
        every.count(np.ones((places.size, 1)), self.totals[None])
        first = Products(stacked[:, :, 0].copy(), self.layout, len(self.vectors)) if self.has_first else None
        return _Vectors(every, first)

    def score(self, vectors: _Vectors, terms: ndarray) -> None:
        later = self.natural[: terms.shape[2]].reshape(-1, len(self.totals))
        vectors.every.score(later, terms.reshape(-1, len(later)))
        if vectors.first is not None:
            first = np.empty(terms[:, 0, :1].shape)
            vectors.first.score(self.natural[-1].reshape(-1, len(self.totals)), first.reshape(len(first), -1))
            terms[:, 0] = first

    def zeros(self) -> ndarray:
        return np.zeros(self.natural.shape)

    def count(self, counts: ndarray, vectors: _Vectors, weights: ndarray) -> None:
        if vectors.first is not None:
            vectors.first.count(
                weights[:, 0, 0].reshape(len(weights), -1), counts[-1].reshape(-1, len(self.totals))
            )
            weights[:, 0] = 0
        later = counts[: weights.shape[2]].reshape(-1, len(self.totals))
        vectors.every.count(weights.reshape(-1, len(later)), later)

    def begin(self, afresh: bool) -> None:
        shape, self.mixture = self.model.log_weights.shape, Frequencies(self.prior)
        pooled = np.tile(self.totals / self.totals[0], (*shape, 1))  # One observation from all the data.
        self.pseudo_counts = PRIOR_SHARE * self.prior * pooled
        if self.has_first:
            xx, xy, _ = self.layout.parts(pooled[-1])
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
        self.counts, counts = counts, counts + self.pseudo_counts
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
        xx, xy, yy = self.layout.parts(means)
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
        natural = np.empty((*xy.shape[:3], len(self.totals)))
        of_xx, of_xy, of_yy = self.layout.parts(natural)
        of_xx[:], of_xy[:], of_yy[:] = xy @ _transposed(coefficients) / -2, xy, precision / -2
        natural[..., 0] -= np.log(variances).sum(-1) / 2
        self.own_log_prior = float((self.pseudo_counts * natural).sum()) if self.prior else 0.0
        natural[..., 0] += self.mixture.law + self.constant
        self.coefficients, self.covariance, self.natural = coefficients, covariance, natural

    def log_prior(self) -> float:
        """The expected log-density of the pseudo-observations, up to a constant."""
        return self.own_log_prior + (self.mixture.log_prior() if self.components > 1 else 0.0)

    def warn_if_floored(self) -> None:
        """The floor is meant for variances of 0. Any other that it lifts may be what tells states apart."""
        counts = self.counts[self.counts[..., 0] > 4 * (self.width + self.model.size)]  # enough to tell
        covariance = self._regress(counts / counts[:, :1])[1] if len(counts) else np.zeros((0, 1, 1))
        variances = np.linalg.eigvalsh(covariance) if self.is_full else covariance
        lifted = variances[(variances > _ROUNDING) & (variances < self.floor / 2)]
        if lifted.size:
            warnings.warn(
                f"a deviation of {lifted.min() ** 0.5:.1e} times its feature's was raised to the floor of "
                f"{self.floor**0.5:.1e}, which may blur the states. Lower the Gaussian's min_scale (down to "
                f"{LEAST_SCALE:.0e}), or remove trends and outliers.",
                RuntimeWarning,
                stacklevel=3,
            )

    def write(self) -> None:
        mean, slopes = self.coefficients[..., 0, :], _transposed(self.coefficients[..., 1:, :])
        self.model._anchor(*map(from_numpy, (mean, self.covariance, slopes, np.exp(self.mixture.law))))
        self.model.standard.load_state_dict(self.standard.state_dict())


def _transposed(matrices: ndarray) -> ndarray:
    return matrices.swapaxes(-1, -2)
