"""`LinearGaussian` as an `nn.Module`, to be fitted by gradient."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from . import inputs
from .gaussian import root, symmetric, variances
from .linear import LinearGaussian


def as_covariance(raw: Tensor) -> Tensor:
    """A positive definite matrix from any [...,D,D], by its lower triangle. Zeros give the identity."""
    factor = raw.tril(-1) + variances(raw).exp().diag_embed()
    return symmetric(factor @ factor.mT)


class LinearGaussianModule(nn.Module):
    """A model's parameters, to be learned. Calling the module gives the `LinearGaussian` that they make.

    A learned covariance is a positive definite multiple of the starting one, so it keeps that one's range
    and learns at the same pace in any units.

    Args:
        model: the form and the starting values.
        fixed: the names of its parameters to hold.
        networks: for any of its parameters, a module that computes it from the inputs of `forward`, with row
            and time axes if it likes. `as_covariance` suits one that gives a covariance.
    """

    def __init__(self, model: LinearGaussian, fixed: Iterable[str] = (), **networks: nn.Module) -> None:
        super().__init__()
        fixed, computed = model.require(fixed), model.require(networks)
        if fixed & computed:
            raise ValueError(f"{min(fixed & computed)} cannot both be fixed and come from a network")
        start = {name: x.detach().clone() for name, x in model.parameters.items()}
        self.template = model._with(start)
        self.networks, self.learned, self.held = nn.ModuleDict(networks), nn.ParameterDict(), nn.Module()
        for name, value in start.items():
            if name in fixed:
                self.held.register_buffer(name, value.clone())
            elif name not in computed and name in inputs.COVARIANCES:
                self.held.register_buffer(name, root(inputs.widen(name, value)).to(value.dtype))
                self.learned[name] = torch.zeros_like(value)
            elif name not in computed:
                self.learned[name] = value.clone()

    def forward(self, *features: Any) -> LinearGaussian:
        """The model. Each network is called on `features`."""
        values = dict(self.held.named_buffers())
        for name, raw in self.learned.items():
            values[name] = raw
            if name in inputs.COVARIANCES:
                factor = self.held.get_buffer(name)
                values[name] = symmetric(factor @ as_covariance(raw) @ factor.mT)
        return self.template.replace(
            **values, **{name: net(*features) for name, net in self.networks.items()}
        )

    def loss(self, y: Tensor, *features: Any) -> Tensor:
        """`-log p(y)` for each observed value, to be minimised."""
        model = self(*features)
        y = inputs.tensor(y, model.system.mean.device)
        return -model.log_prob(y).sum() / (~y.isnan()).sum().clamp(min=1)
