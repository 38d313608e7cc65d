"""Bring features of any offset and scale to standard units."""

import torch
from torch import Tensor, nn

from pmmtorch.nets.observations import refuse_rows

MAX_DEVIATIONS = 1e12  # Beyond this, a squared distance could overflow float32.


class Standardiser(nn.Module):
    """`(y - centre) / spread` in float64, so that a small signal on a large offset keeps its digits.

    It is the identity until `measure` has seen data.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(size, dtype=torch.float64))

    def measure(self, vectors: Tensor) -> None:
        """Take each feature's mean and standard deviation from `[N,size]`. A constant has spread 1."""
        vectors = vectors.double()
        is_constant = vectors.amax(0) == vectors.amin(0)
        self.centre.copy_(vectors.mean(0).where(~is_constant, vectors[0]))
        self.spread.copy_(vectors.std(0, correction=0).masked_fill(is_constant, 1))
        if (bad := ~(self.spread.isfinite() & (self.spread > 0))).any():
            raise ValueError(f"the square of feature {int(bad.nonzero()[0])} is out of float64's range")

    def log_volume(self) -> Tensor:
        """What to subtract from a log-density in standard units, to have it in the data's."""
        return self.spread.double().log().sum()

    def forward(self, vectors: Tensor, live: Tensor | None = None) -> Tensor:
        """Vectors `[...,size]` in standard units, as float64, and zero where `live` is false."""
        standard = (vectors.double() - self.centre) / self.spread
        if live is not None:
            standard = standard.where(live.unsqueeze(-1), 0)
        far = f"a value more than {MAX_DEVIATIONS:.0e} standard deviations from the mean"
        refuse_rows((standard.abs() > MAX_DEVIATIONS).flatten(1), far)
        return standard
