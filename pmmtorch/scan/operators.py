"""The kernels as custom operators, for compiled graphs alone: eager calls would pay for the dispatch."""

from typing import Any

import torch
from torch import Tensor

from . import backends, primitives, reference
from .goal import Goal, Gradients
from .potentials import Potentials

_SCORES = "Tensor emissions, Tensor transitions, Tensor? start, Tensor? end, Tensor? mask, Tensor? legal"
_GOAL = "Tensor? tags, int kind, str reduction, float weight"


def _operator(name: str, arguments: str, results: str) -> Any:
    return torch.library.custom_op(f"pmmtorch::{name}", mutates_args=(), schema=f"({arguments}) -> {results}")


def _laid_out(*tensors: Any) -> list[Any]:
    return [x if x is None else x.contiguous() for x in tensors]


def _kernels(*fields: Any) -> tuple[Any, Potentials]:
    p = Potentials(*_laid_out(*fields))
    return backends.kernels(p), p


def _present(grads: Gradients) -> list[Tensor]:
    """An operator returns only tensors, and none that shares memory with another."""
    return [x if x._base is None else x.clone() for x in grads if x is not None]


def _fresh(inputs: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in inputs if x is not None]


def _spread(grads: list[Tensor], inputs: Any) -> Gradients:
    found = iter(grads)
    return [None if x is None else next(found) for x in inputs]


@_operator("likelihood", f"{_SCORES}, {_GOAL}", "Tensor")
def likelihood(*args: Any) -> Tensor:
    kernels, p = _kernels(*args[:6])
    return kernels.likelihood(p, *_laid_out(args[6]), Goal(*args[7:]), False)[0]


@_operator("likelihood_gradients", f"Tensor grad, {_SCORES}, {_GOAL}", "Tensor[]")
def _likelihood_gradients(grad: Tensor, *args: Any) -> list[Tensor]:
    kernels, p = _kernels(*args[:6])
    return _present(kernels.likelihood(p, *_laid_out(args[6]), Goal(*args[7:]), True)[2](grad))


def _save_likelihood(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:7])
    ctx.goal = inputs[7:]


def _likelihood_backward(ctx: Any, grad: Tensor) -> Gradients:
    saved = ctx.saved_tensors
    return *_spread(_likelihood_gradients(grad, *saved, *ctx.goal), saved[:4]), *[None] * 6


likelihood.register_fake(lambda e, *args: e.new_empty(e.shape[:1] if args[7] == "none" else ()))
likelihood.register_autograd(_likelihood_backward, setup_context=_save_likelihood)
_likelihood_gradients.register_fake(lambda grad, *args: _fresh(args[:4]))


@_operator("sweep", f"Tensor? costs, {_SCORES}", "(Tensor, Tensor, Tensor)")
def sweep(costs: Tensor | None, *fields: Any) -> tuple[Tensor, Tensor, Tensor]:
    kernels, p = _kernels(*fields)
    return kernels.sweep(p, *_laid_out(costs))


@_operator("adjoint", f"Tensor[] results, Tensor? costs, {_SCORES}", "Tensor[]")
def _adjoint(results: list[Tensor], costs: Tensor | None, *fields: Any) -> list[Tensor]:
    kernels, p = _kernels(*fields)
    return _present(kernels.adjoint(p, *_laid_out(costs, *results)))


def _sweep_backward(ctx: Any, *grads: Tensor) -> Gradients:
    messages, *inputs = ctx.saved_tensors
    return *_spread(_adjoint([messages, *grads], *inputs), inputs[:5]), None, None


sweep.register_fake(
    lambda costs, e, *_: (
        e.new_empty(e.shape),
        e.new_empty(e.shape[:1]),
        e.new_empty(0 if costs is None else e.shape),
    )
)
sweep.register_autograd(
    _sweep_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output[0], *inputs)
)
_adjoint.register_fake(lambda results, *inputs: _fresh(inputs[:5]))


@_operator("best", f"{_SCORES}, bool keep, bool check", "(Tensor, Tensor, Tensor)")
def best(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    return primitives.best(Potentials(*args[:6]), *args[6:])


@best.register_fake
def _(e: Tensor, *args: Any) -> tuple[Tensor, Tensor, Tensor]:
    score = e.new_empty(e.shape[:1], dtype=torch.float64)
    return e.new_empty(e.shape[:2], dtype=torch.int64), score, score.new_empty(e.shape if args[5] else 0)


@_operator("backtrace", f"{_SCORES}, Tensor? forced, Tensor? uniform", "Tensor")
def backtrace(*args: Any) -> Tensor:
    return primitives.backtrace(Potentials(*args[:6]), *args[6:])


@backtrace.register_fake
def _(e: Tensor, *args: Any) -> Tensor:
    return e.new_empty(reference.path_count(*args[5:]), *e.shape[:2], dtype=torch.int64)
