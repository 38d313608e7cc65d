"""The Numba back end: allocates each primitive's results and runs its kernel."""

from array import array

import torch
from torch import Tensor

from ..goal import Evaluation, Goal, Gradients, through_sweeps
from ..potentials import Potentials
from ..reference import path_count
from . import decode, fused, logdomain
from .job import CPU, address, empty, empty_like, run


def sweep(p: Potentials, costs: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    B, _, K = shape = p.emissions.shape
    messages, total = empty(shape, torch.float64), empty((B,), torch.float64)
    expected = empty((0,) if costs is None else shape, torch.float64)
    run(
        logdomain.sweep,
        p,
        logdomain.room_needed(K),
        *map(address, (costs, messages, total, expected)),
        passes=4,
    )
    return messages, total, expected


def adjoint(p: Potentials, costs: Tensor | None, messages: Tensor, *cotangents: Tensor) -> Gradients:
    B, _, K = p.emissions.shape
    grads = [None if x is None else torch.zeros_like(x) for x in (costs, p.emissions, p.transitions)]
    start, end = messages.new_zeros(B, K), messages.new_zeros(B, K)
    extra = map(address, (costs, messages, *cotangents, *grads, start, end))
    run(logdomain.adjoint, p, logdomain.room_needed(K), *extra, passes=8)
    return *grads, *p.edge_gradients(start, end)


def _fused(
    p: Potentials, tags: Tensor | None, goal: Goal, weights: Tensor | None, training: bool
) -> tuple[Tensor, Gradients] | None:
    """The goal's value and, when `training`, its gradients for these row weights; None if declined."""
    emissions = p.emissions
    (B, T, K), dtype, reduction = emissions.shape, emissions.dtype, goal.reduction
    scale = 1 / B if reduction == "mean" else 1
    numbers = array("d", (*goal.coefficients(), scale, reduction == "token_mean", 0, 0))
    rows = empty((B,), dtype) if reduction == "none" else None
    grads = [x if x is None else empty_like(x) for x in p[:4]] if training else (None,) * 4
    extra = numbers.buffer_info()[0], address(tags), address(rows), address(weights), *map(address, grads)
    run(fused.likelihood, p, fused.room_needed(T, K, dtype.itemsize), *extra, passes=3 if training else 1)
    if numbers[fused.DECLINED]:
        return None
    return torch.scalar_tensor(numbers[fused.VALUE], dtype=dtype, device=CPU) if rows is None else rows, grads


def likelihood(p: Potentials, tags: Tensor | None, goal: Goal, training: bool) -> Evaluation:
    """Takes the gradients along with the value, while the row is in the cache, for a cotangent of ones."""
    result = _fused(p, tags, goal, None, training)
    if result is None:
        return through_sweeps(sweep, adjoint, p, tags, goal)
    value, grads = result

    def gradients(cotangent: Tensor) -> Gradients:
        first, *others = cotangent.tolist() if cotangent.dim() else [cotangent.item()]
        if others.count(first) < len(others):
            weighted = _fused(p, tags, goal, cotangent.contiguous(), True)
            assert weighted is not None  # declining does not depend on the weights
            return weighted[1]
        return grads if first == 1 else [x if x is None else x.mul_(first) for x in grads]

    return value, None, gradients


def best(p: Potentials, keep: bool) -> tuple[Tensor, Tensor, Tensor]:
    B, T, K = shape = p.emissions.shape
    path, score = empty((B, T), torch.int64), empty((B,), torch.float64)
    alpha = empty(shape if keep else (0,), torch.float64)
    kept = alpha.data_ptr() if keep else 0
    run(decode.best, p, decode.room_needed(T, K), path.data_ptr(), score.data_ptr(), kept, passes=3)
    return path, score, alpha


def backtrace(p: Potentials, forced: Tensor | None, uniform: Tensor | None) -> Tensor:
    B, T, K = p.emissions.shape
    count = path_count(forced, uniform)
    paths = empty((count, B, T), torch.int64)
    extra = map(address, (forced, uniform, paths))
    run(decode.backtrace, p, decode.room_needed(T, K), count, *extra, passes=count)
    return paths
