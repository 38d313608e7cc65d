"""Expectation-maximisation for `LinearGaussian`.

Each equation of a model is a regression, `target = Σ coefficient @ regressor + N(0, noise)`. By Fisher's
identity, the likelihood's gradient holds the expected products of its residuals, so the exact M step needs
only that gradient and the regressors' moments. A singular noise is never inverted, and keeps its range.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from . import forms, inputs, kalman
from .gaussian import divide, identity, mixture, root, symmetric
from .linear import LinearGaussian


class Fit(NamedTuple):
    """The result of `fit_em`."""

    model: LinearGaussian
    log_probs: list[float]
    """`log p(y)`, summed over the rows, at the start and after each iteration."""
    converged: bool


class _Regression(NamedTuple):
    noise: str
    slope: str
    offset: str | None
    regressors: slice  # of z
    lag: int  # 1 if they are the previous step's


def _regressions(model: LinearGaussian) -> list[_Regression]:
    n = model.hidden_size
    if model.form is forms.pairwise:
        return [_Regression("noise", "transition", "offset", slice(model.size), 1)]
    if model.form is forms.classical:
        return [
            _Regression("noise", "transition", "offset", slice(n), 1),
            _Regression("observation_noise", "observation", "observation_offset", slice(n), 0),
        ]
    v = n + model.parameters["memory"].shape[-1]
    return [
        _Regression("noise", "memory", None, slice(n, v), 1),
        _Regression("observation_noise", "observation_memory", None, slice(v, n + model.auxiliary_size), 1),
    ]


def _free(model: LinearGaussian, fixed: set[str], rows: int) -> set[str]:
    free = set(model.parameters) - fixed - {"noise_covariance"}
    if rows <= model.parameters["mean"].shape[-1]:  # it would collapse, as a sample covariance does
        free.discard("covariance")
    fitted = {"mean", "covariance", *(name for regression in _regressions(model) for name in regression[:3])}
    if stuck := sorted(free - fitted):
        raise ValueError(
            f"EM cannot move {', '.join(stuck)}, whose equations have no noise of their own: name them in "
            "`fixed`, or fit by gradient with LinearGaussianModule"
        )
    for name in sorted(free):
        if model.parameters[name].dim() > (1 if name.endswith(("mean", "offset")) else 2):
            raise ValueError(
                f"EM fits parameters that all rows and steps share, but {name} has shape "
                f"{list(model.parameters[name].shape)}: name it in `fixed`"
            )
    return free


@torch.inference_mode(False)
def fit_em(
    model: LinearGaussian,
    y: Tensor,
    fixed: Iterable[str] = (),
    iterations: int = 1000,
    tolerance: float = 1e-8,
) -> Fit:
    """Raise `log p(y)` from `model`, keeping its form. No iteration lowers it.

    Args:
        model: the starting point, which is not changed.
        y: [B,T,m], with NaN for missing values.
        fixed: the names of the constructor's parameters to hold. The initial `covariance` is also held unless
            there are more rows than it has, and so is a coloured model's `noise_covariance`.
        iterations: the most to run.
        tolerance: stop once an iteration gains less than this for each observed value.
    """
    y = inputs.tensor(y, model.system.mean.device).detach().clone()
    fixed, (values, seen, _) = model.require(fixed), model._read(y)
    free, observed = _free(model, fixed, len(values)), values.numel() if seen is None else int(seen.sum())
    if values.shape[1] < 2 or not observed:
        raise ValueError(
            f"EM needs 2 steps or more and an observed value, got {observed} in {values.shape[1]} steps"
        )
    start = {name: x.detach().clone() for name, x in model.parameters.items()}
    if model.form is forms.coloured and "noise_covariance" not in start:
        noises = slice(model.hidden_size, -model.observed_size)
        start["noise_covariance"] = (
            model.system.covariance[:, noises, noises].detach().squeeze(0).to(model.dtype)
        )
    current = {name: inputs.widen(name, x) for name, x in start.items()}
    log_probs: list[float] = []
    converged = False
    for iteration in range(inputs.count("iterations", iterations, 0) + 1):
        with torch.enable_grad():
            leaves = {name: current[name].detach().requires_grad_() for name in free}
            trial = model._with(current | leaves)
            try:
                total = trial.log_prob(y).sum()
            except ValueError as error:
                if not iteration:
                    raise
                raise ValueError(
                    f"iteration {iteration}: a noise has collapsed, as when y is constant, repeats a "
                    "coordinate or has too few values. Hold observation_noise or noise in `fixed`."
                ) from error
        log_probs.append(total.item())
        converged = not free or (iteration > 0 and log_probs[-1] - log_probs[-2] < tolerance * observed)
        if converged or iteration == iterations:
            break
        gradients = dict(zip(leaves, torch.autograd.grad(total, list(leaves.values())), strict=True))
        with torch.no_grad():
            current |= _maximise(trial, gradients, values, seen)
    return Fit(
        model._with(start | {name: current[name].to(model.dtype) for name in free}), log_probs, converged
    )


def _maximise(model: LinearGaussian, gradients: forms.Values, y: Tensor, seen: Tensor | None) -> forms.Values:
    """The M step for the parameters that have gradients."""
    old, new = model.parameters, {}
    whole = seen is not None and model.form is forms.pairwise
    mean, covariance, _ = kalman.moments(kalman.pose(model.system, y, seen, whole), y.dtype, smooth=True)
    if model.form is forms.pairwise and not whole:
        mean = torch.cat([mean, y], 2)
    size, (B, T, _) = old["mean"].shape[-1], y.shape
    if "mean" in gradients:
        new["mean"] = mean[:, 0, :size].mean(0)
    if "covariance" in gradients:
        first = pad(covariance[:, 0], (0, size - covariance.shape[2]) * 2)
        error, spread = mixture(
            y.new_full((B,), 1 / B), mean[:, 0, :size] - new.get("mean", old["mean"]), first
        )
        new["covariance"] = spread + error.outer(error)
    for noise, slope, offset, regressors, lag in _regressions(model):
        steps, names = T - lag, [name for name in (slope, offset) if name in gradients]
        factor = root(old[noise][(None,) * (4 - old[noise].dim())][:, :steps])
        explained: Tensor | float = 0.0
        if names:
            regressors = regressors if slope in names else slice(0)
            points = pad(mean[:, :steps, regressors], (0, int(offset in names)), value=1)
            moments = _moments(points, covariance[:, :steps, regressors, regressors], factor.shape[:2])
            gradient = torch.column_stack([gradients[name] for name in names])
            change, explained = _regress(gradient, moments, factor)
            for name in names:
                new[name] = old[name] + (
                    change[:, : old[slope].shape[-1]] if name == slope else change[:, -1]
                )
        if noise in gradients:  # as a ratio to the old noise, where rounding is simple to keep positive
            factor = factor[0, 0]
            excess = (2 * factor.mT @ gradients[noise] @ factor - explained) / (B * steps)
            ratios, axes = torch.linalg.eigh(identity(len(factor), y) + excess)
            new[noise] = symmetric(factor @ (axes * ratios.clamp(min=0)) @ axes.mT @ factor.mT)
    return new


def _moments(points: Tensor, covariances: Tensor, shape: torch.Size) -> Tensor:
    """The regressors' second moments, summed over the rows and steps that share a noise."""
    size = points.shape[2]
    covariances = covariances.sum_to_size(*shape, *covariances.shape[2:])
    products = torch.einsum(f"bti,btj->{'b' * (shape[0] > 1)}{'t' * (shape[1] > 1)}ij", points, points)
    return products.reshape(*shape, size, size) + pad(covariances, (0, size - covariances.shape[2]) * 2)


def _regress(gradient: Tensor, moments: Tensor, factor: Tensor) -> tuple[Tensor, Tensor | float]:
    """The coefficients' change and, for a shared noise, the whitened sum of squares that it explains."""
    if factor.shape[:2] == (1, 1):
        whitened = factor[0, 0].mT @ gradient
        change = divide(whitened, moments[0, 0])
        return factor[0, 0] @ change, change @ whitened.mT
    noise = factor @ factor.mT  # it varies, so this is weighted least squares
    precision = divide(identity(noise.shape[-1], noise).expand_as(noise), noise)
    curvature = torch.einsum("btik,btjl->ijkl", precision, moments).flatten(2).flatten(0, 1)
    return divide(gradient.reshape(1, -1), curvature).view_as(gradient), 0.0
