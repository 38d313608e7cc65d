"""Chains whose hidden state is continuous: linear, nonlinear and switching. See docs/statespace.md."""

from .em import Fit, fit_em
from .linear import LinearGaussian, Stream
from .model import Estimate, Forecast, ParticleEstimate, SwitchingEstimate
from .module import LinearGaussianModule, as_covariance
from .nonlinear import Nonlinear
from .switching import Switching

__all__ = [
    "Estimate",
    "Fit",
    "Forecast",
    "LinearGaussian",
    "LinearGaussianModule",
    "Nonlinear",
    "ParticleEstimate",
    "Stream",
    "Switching",
    "SwitchingEstimate",
    "as_covariance",
    "fit_em",
]
