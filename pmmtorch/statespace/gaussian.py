"""Gaussian algebra in plain torch, for any leading axes. Covariances may be singular."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .system import SINGULAR

LOG_2PI = math.log(2 * math.pi)


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    """`matrix @ vector`. A shared matrix is not expanded."""
    return torch.einsum("...ij,...j->...i", matrix, vector)


def symmetric(matrix: Tensor) -> Tensor:
    return (matrix + matrix.mT) / 2


def variances(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


def normal(shape: tuple[int, ...], like: Tensor, generator: torch.Generator | None) -> Tensor:
    return torch.randn(shape, dtype=like.dtype, device=like.device, generator=generator)


def root(covariance: Tensor, rounding: float | None = None) -> Tensor:
    """The Cholesky factor, with a zero column for each coordinate that those before it determine."""
    size = covariance.shape[-1]
    rounding = rounding or SINGULAR * torch.finfo(covariance.dtype).eps
    floor = size * rounding * variances(covariance).detach()
    factor, info = torch.linalg.cholesky_ex(covariance)
    if not (info.any() or (variances(factor).square() <= floor).any()):
        return factor
    columns = []
    for j in range(size):
        pivot = covariance[..., j, j, None]
        live = pivot > floor[..., j, None]
        column = covariance[..., j] * pivot.where(live, 1).rsqrt() * live
        covariance = covariance - column[..., None] * column[..., None, :]
        columns.append(column)
    return torch.stack(columns, -1).tril()


def divide(numerator: Tensor, covariance: Tensor) -> Tensor:
    """`numerator @ covariance⁻¹` for rows in the covariance's range, whatever the units of each axis."""
    diagonal = variances(covariance)
    ridge = (SINGULAR * torch.finfo(covariance.dtype).eps * diagonal).where(diagonal > 0, 1)
    factors = torch.linalg.lu_factor(covariance + ridge.diag_embed())
    first = torch.linalg.lu_solve(*factors, numerator.mT)
    return (first + torch.linalg.lu_solve(*factors, ridge[..., None] * first)).mT  # undo the ridge's bias


class Update(NamedTuple):
    """How observing some of the last m coordinates changes a Gaussian. It does not depend on their values."""

    whiten: Tensor  # [...,m,m], takes the residual to independent unit normals; 0 for missing coordinates
    gain: Tensor  # [...,D,m], takes those to the change of the mean
    covariance: Tensor  # [...,D,D]
    log_scale: Tensor  # [...], the log-density of a zero residual
    singular: Tensor  # [...] bool, where the observed coordinates have no density

    def innovation(self, mean: Tensor, y: Tensor) -> Tensor:
        """The whitened residual. `y` must be finite where it is missing too."""
        return apply(self.whiten, y - mean[..., -y.shape[-1] :])

    def observe(self, mean: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The mean given `y`, and the log-density of `y`."""
        innovation = self.innovation(mean, y)
        return mean + apply(self.gain, innovation), self.log_scale - innovation.square().sum(-1) / 2


def update(covariance: Tensor, seen: Tensor) -> Update:
    """Condition `covariance` [...,D,D] on the coordinates that `seen` [...,m] marks among the last m."""
    m = seen.shape[-1]
    eye, rows = identity(m, covariance), covariance[..., -m:, :]
    block = rows[..., -m:].where(seen[..., None] & seen[..., None, :], eye)
    factor, info = torch.linalg.cholesky_ex(block)
    floor = SINGULAR * torch.finfo(block.dtype).eps * variances(block)
    singular = (info > 0) | ~(variances(factor).square() > floor).all(-1)
    if singular.any():  # keep NaN out of the other rows' gradients
        seen = seen & ~singular[..., None]
        factor = torch.linalg.cholesky_ex(block.where(~singular[..., None, None], eye)).L
    whiten = torch.linalg.solve_triangular(factor, seen.diag_embed().to(factor.dtype), upper=False)
    gain = (whiten @ rows).mT
    unknown = torch.nn.functional.pad(~seen, (covariance.shape[-1] - m, 0), value=True)
    left = symmetric(covariance - gain @ gain.mT) * (unknown[..., None] & unknown[..., None, :])
    log_scale = -(variances(factor).log() + seen.to(factor.dtype) * (LOG_2PI / 2)).sum(-1)
    return Update(whiten, gain, left, log_scale, singular)


def kalman_step(
    move: tuple[Tensor, Tensor, Tensor], mean: Tensor, covariance: Tensor, y: Tensor, seen: Tensor
) -> tuple[Tensor, Tensor, Update]:
    """Move by (transition, noise, offset) and observe: the new mean, the log-density of y, and the update."""
    transition, noise, offset = move
    change = update(transition @ covariance @ transition.mT + noise, seen)
    return *change.observe(apply(transition, mean) + offset, y), change


def mixture(weights: Tensor, means: Tensor, covariances: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The mean and covariance of a mixture: weights [...,P], means [...,P,n], covariances [...,P,n,n]."""
    mean = (weights[..., None] * means).sum(-2)
    spread = means - mean[..., None, :]
    covariance = (weights[..., None] * spread).mT @ spread
    if covariances is not None:
        covariance = covariance + (weights[..., None, None] * covariances).sum(-3)
    return mean, symmetric(covariance)
