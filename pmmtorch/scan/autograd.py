"""Autograd for the kernels. First derivatives come from kernels, higher ones from the torch reference."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from . import reference
from .goal import Gradients
from .potentials import Potentials


def needs_grad(p: Potentials) -> bool:
    """Whether autograd is recording any of the scores."""
    return torch.is_grad_enabled() and (
        p.emissions.requires_grad
        or p.transitions.requires_grad
        or (p.start is not None and p.start.requires_grad)
        or (p.end is not None and p.end.requires_grad)
    )


def _aliases(inputs: Sequence[Any]) -> list[Any]:
    """Fresh views, so that an input which was computed from another is not counted twice."""
    return [None if x is None else x.view_as(x) for x in inputs]


def _with_graph(outputs: Sequence[Tensor], grads: Sequence[Tensor], inputs: Sequence[Any]) -> Gradients:
    """Gradients of reference outputs that can be differentiated again."""
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    used = [(output, grad) for output, grad in zip(outputs, grads, strict=True) if output.requires_grad]
    outputs, grads = zip(*used, strict=True)
    found = iter(torch.autograd.grad(outputs, wanted, grads, create_graph=True, materialize_grads=True))
    return [next(found) if x is not None and x.requires_grad else None for x in inputs]


class Likelihood(torch.autograd.Function):
    """Ties a goal's value, which a back end has computed already, to the scores."""

    @staticmethod
    def forward(ctx: Any, call: list[Any], *scores: Tensor | None) -> Tensor:
        value, ctx.gradients, ctx.kernels, ctx.goal, mask, legal, tags = call
        ctx.save_for_backward(*scores, mask, legal, tags)
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        *fields, tags = ctx.saved_tensors
        gradients, ctx.gradients = ctx.gradients, None
        if torch.is_grad_enabled():
            p = Potentials(*_aliases(fields))
            value = ctx.goal.reduce(reference.likelihood(p, tags, ctx.goal), p)
            return None, *_with_graph([value], [grad], p[:4])
        if gradients is None:  # a second pass through a retained graph
            gradients = ctx.kernels.likelihood(Potentials(*fields), tags, ctx.goal, True)[2]
        return None, *gradients(grad)


attach: Any = super(torch.autograd.Function, Likelihood).apply  # type: ignore[misc]
"""`Likelihood.apply` without its slow preamble for torch.func, whose tensors never reach a kernel."""


class Sweep(torch.autograd.Function):
    """The log-semiring sweep with its adjoint."""

    @staticmethod
    def forward(ctx: Any, kernels: ModuleType, costs: Tensor | None, *fields: Any) -> tuple[Tensor, ...]:
        messages, total, expected = kernels.sweep(Potentials(*fields), costs)
        ctx.kernels = kernels
        ctx.save_for_backward(messages, costs, *fields)
        return messages, total, expected

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        messages, costs, *fields = ctx.saved_tensors
        if torch.is_grad_enabled():
            costs, *fields = _aliases([costs, *fields])
            outputs = reference.sweep(Potentials(*fields), costs)
            return None, *_with_graph(outputs, grads, [costs, *fields])
        found = ctx.kernels.adjoint(Potentials(*fields), costs, messages, *(g.contiguous() for g in grads))
        return None, *found, None, None
