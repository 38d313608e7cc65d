"""Each primitive's way to its back end: through a custom operator, autograd, or neither."""

import torch
from torch import Tensor

from . import backends, reference
from .autograd import Sweep, attach, needs_grad
from .faults import may_wait, refuse, require_paths
from .goal import Goal
from .potentials import Potentials


def likelihood(p: Potentials, tags: Tensor | None, goal: Goal) -> Tensor:
    """The value of `goal`, differentiable. A NaN row raises, where the host may look."""
    if backends.compiles(p):
        from . import operators

        return operators.likelihood(*p, tags, *goal)
    kernels = backends.kernels(p)
    rows: Tensor | None
    if kernels is None:
        rows = reference.likelihood(p, tags, goal)
        value = goal.reduce(rows, p)
    else:
        p, tags = p.contiguous(), None if tags is None else tags.contiguous()
        training = needs_grad(p)
        value, rows, gradients = kernels.likelihood(p, tags, goal, training)
        if training:
            value = attach([value, gradients, kernels, goal, p.mask, p.legal, tags], *p[:4])
    if rows is not None and may_wait(value):
        refuse(rows.isnan(), p, tags)
    return value


def expectations(p: Potentials) -> tuple[Tensor, Tensor, Tensor] | None:
    """The log-partition, and its gradients in the emissions and the transitions, in one fused pass.

    None where the answer must be differentiable, or there is no kernel: use sweeps then.
    """
    if torch.compiler.is_compiling() or needs_grad(p) or (kernels := backends.kernels(p)) is None:
        return None
    total, _, gradients = kernels.likelihood(p.contiguous(), None, Goal(), True)
    return total, *gradients(total.new_ones(()).expand(len(total)))[:2]


def sweep(p: Potentials, costs: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Log messages, log-partition and expected costs of float64 scores, differentiable.

    Messages are defined up to a constant for each position: use them only in ways that ignore it.
    """
    if backends.compiles(p):
        from . import operators

        return operators.sweep(costs, *p)
    kernels = backends.kernels(p)
    if kernels is None:
        return reference.sweep(p, costs)
    p, costs = p.contiguous(), None if costs is None else costs.contiguous()
    if needs_grad(p) or (costs is not None and costs.requires_grad):
        return Sweep.apply(kernels, costs, *p)
    return kernels.sweep(p, costs)


def best(p: Potentials, keep: bool = False, check: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """The best path, its score, and if `keep` the max messages. With `check`, a row without one raises."""
    if not keep and (torch.compiler.is_exporting() or torch.jit.is_tracing()):
        from . import portable

        return portable.best(_detached(p))
    if backends.compiles(p):
        from . import operators

        return operators.best(*_detached(p), keep, check)
    kernels = backends.kernels(p)
    result = reference.best(_detached(p), keep) if kernels is None else kernels.best(p.contiguous(), keep)
    if check and may_wait(result[1]):
        require_paths(result[1], p)
    return result


def backtrace(p: Potentials, forced: Tensor | None = None, uniform: Tensor | None = None) -> Tensor:
    """Best or sampled paths [n,B,T]. `p` is in float64, and its emissions hold messages plus emissions."""
    if backends.compiles(p):
        from . import operators

        return operators.backtrace(*_detached(p), forced, uniform)
    kernels = backends.kernels(p)
    if kernels is None:
        return reference.backtrace(_detached(p), forced, uniform)
    return kernels.backtrace(p.contiguous(), *(x if x is None else x.contiguous() for x in (forced, uniform)))


def _detached(p: Potentials) -> Potentials:
    return Potentials(*[x if x is None else x.detach() for x in p])  # type: ignore[arg-type]
