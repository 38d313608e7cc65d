"""What the three kinds of model share: sizes, checks of y, and the results' types."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import inputs


class Estimate(NamedTuple):
    """The law of each hidden `x[t]`: given `y[:t+1]` from a filter, and given all of y from a smoother."""

    mean: Tensor
    """[B,T,n]."""
    covariance: Tensor
    """[B,T,n,n]. Rows that share it are views of one tensor."""
    log_prob: Tensor
    """[B], `log p(y)`."""


class Forecast(NamedTuple):
    """The law of x and of y at each of the next steps, given the y so far."""

    mean: Tensor
    covariance: Tensor
    observed_mean: Tensor
    observed_covariance: Tensor


class ParticleEstimate(NamedTuple):
    """An `Estimate` from particles."""

    mean: Tensor
    covariance: Tensor
    log_prob: Tensor
    """[B], the log of an unbiased estimate of `p(y)`."""
    effective_size: Tensor
    """[B,T], `1 / Σ w²` over the weights that the answer gives to the step's particles."""


class SwitchingEstimate(NamedTuple):
    """A `ParticleEstimate`, with the probabilities of the regimes [B,T,K]."""

    mean: Tensor
    covariance: Tensor
    log_prob: Tensor
    effective_size: Tensor
    regimes: Tensor


class Model:
    """A Markov chain `z = (x, auxiliary, y)` whose last coordinates are observed."""

    def __init__(
        self, values: dict[str, Tensor], dtype: torch.dtype, hidden_size: int, auxiliary_size: int
    ) -> None:
        self.size = values["mean"].shape[1]
        self.hidden_size = inputs.count("hidden_size", hidden_size)
        self.auxiliary_size = inputs.count("auxiliary_size", auxiliary_size, 0)
        self.observed_size = self.size - self.hidden_size - self.auxiliary_size
        if self.observed_size < 1:
            raise ValueError(
                f"z = (x, y) has {self.size} coordinates, so {self.size - self.observed_size} hidden ones "
                "leave none for y"
            )
        self.dtype, self.batch_size, self._like = dtype, inputs.rows(values), values["mean"]
        lengths = [x.shape[1] for name, x in values.items() if name not in inputs.INITIAL]
        self.max_steps = min((length + 1 for length in lengths if length > 1), default=None)

    def __repr__(self) -> str:
        auxiliary = f"auxiliary_size={self.auxiliary_size}, " if self.auxiliary_size else ""
        sizes = f"hidden_size={self.hidden_size}, {auxiliary}observed_size={self.observed_size}"
        return f"{type(self).__name__}({sizes})"

    def _reach(self, steps: int) -> None:
        if self.max_steps is not None and steps > self.max_steps:
            raise ValueError(
                f"the time-varying parameters reach {self.max_steps} steps, but {steps} are needed"
            )

    def _read(self, y: Any, first_step: int = 0) -> tuple[Tensor, Tensor | None, torch.dtype]:
        """y with 0 for NaN, where it is observed (None if everywhere), and the dtype of the results."""
        y = inputs.tensor(y, self._like.device)
        values, seen = inputs.observations(y, self.observed_size, self.batch_size, self._like, first_step)
        self._reach(first_step + y.shape[1])
        return values, seen, inputs.result_dtype([self.dtype, y.dtype])

    def _read_masked(self, y: Any, first_step: int = 0) -> tuple[Tensor, Tensor, torch.dtype]:
        y, seen, dtype = self._read(y, first_step)
        return y, torch.ones_like(y, dtype=torch.bool) if seen is None else seen, dtype

    def _split(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """x and y."""
        return z[..., : self.hidden_size].to(self.dtype), z[..., -self.observed_size :].to(self.dtype)
