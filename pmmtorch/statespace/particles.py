"""Weights, resampling and backward simulation, for particles on axis 1."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

CANDIDATES = 16
"""How many predecessors a smoothed path chooses among at each step."""


def take(values: Tensor, index: Tensor) -> Tensor:
    """`values[b, index[b, ...]]`."""
    rows = torch.arange(len(index), device=index.device)
    return values[rows.view(-1, *[1] * (index.dim() - 1)), index]


def normalise(log_weights: Tensor, step: int) -> tuple[Tensor, Tensor]:
    """Log-weights [B,P] that sum to one, and the log of what they summed to. NaN counts as no weight."""
    log_weights = log_weights.where(log_weights.isfinite(), -math.inf)
    total = log_weights.logsumexp(1)
    if total.isinf().any():
        raise ValueError(
            f"row {int(total.isinf().nonzero()[0])}, step {step}: every particle's weight vanished. Either y "
            "is impossible under the model, or the model gave values that are not finite."
        )
    return log_weights.log_softmax(1), total


def effective_size(weights: Tensor) -> Tensor:
    return 1 / weights.square().sum(-1)


def _uniform(like: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """[B,count] in (0, 1]."""
    return 1 - torch.rand(len(like), count, dtype=like.dtype, device=like.device, generator=generator)


def _invert(weights: Tensor, quantiles: Tensor) -> Tensor:
    """The particles at these quantiles, which are in (0, 1] so that none of zero weight is chosen."""
    cumulative = weights.detach().cumsum(1)
    return torch.searchsorted(cumulative, quantiles * cumulative[:, -1:])


def systematic(weights: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """[B,count] indices, at evenly spaced quantiles."""
    return _invert(
        weights, (torch.arange(count, device=weights.device) + _uniform(weights, 1, generator)) / count
    )


def prune(log_weights: Tensor, count: int, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
    """Keep `count` distinct particles without bias: their indices and new log-weights.

    Each survives with probability `min(1, weight / threshold)`, which loses nothing while no more than
    `count` have weight. This is Fearnhead and Clifford's resampling.
    """
    B, P = log_weights.shape
    if count >= P:
        return torch.arange(P, device=log_weights.device).expand(B, P), log_weights
    ordered = log_weights.detach().sort(1).values
    slots = torch.arange(1, count + 1, dtype=ordered.dtype, device=ordered.device)
    threshold = (ordered.logcumsumexp(1)[:, -count:] - slots.log()).amin(1, keepdim=True)
    log_chance = (log_weights.detach() - threshold).clamp(max=0).nan_to_num(-math.inf, neginf=-math.inf)
    alive = log_weights.isfinite()
    few = alive.sum(1, keepdim=True) <= count
    index = systematic(log_chance.exp(), count, generator).where(~few, log_weights.topk(count).indices)
    return index, take(log_weights - log_chance.where(alive, 0), index)


def trace(
    log_weights: list[Tensor],
    parents: list[Tensor],
    count: int,
    score: Callable[[int, Tensor, Tensor], Tensor | None],
    generator: torch.Generator | None,
) -> list[Tensor]:
    """Draw `count` smoothed paths through the filter's particles: the indices [B,count] at each step.

    A path's own parent competes with predecessors drawn from the filter, by how well each explains the
    path's future. That keeps the smoothing law, and costs O(count) a step where full backward simulation
    costs O(count²).

    Args:
        log_weights: each step's, [B,P].
        parents: for each step, the indices [B,P] of its particles' predecessors.
        score: `score(t, chosen, candidates)` is the log-density [B,count,C] of what follows each candidate
            at step t, given the particles `chosen` at t + 1. None, if there is no density, keeps the parent.
    """
    path = [systematic(log_weights[-1].exp(), count, generator)]
    for t in reversed(range(len(log_weights) - 1)):
        weights, chosen = log_weights[t].exp(), take(parents[t + 1], path[-1])
        rivals = _invert(weights, _uniform(weights, count * (CANDIDATES - 1), generator))
        candidates = torch.cat([chosen[..., None], rivals.unflatten(1, (count, -1))], 2)
        with torch.no_grad():
            scores = score(t, path[-1], candidates)
        if scores is not None:
            chances = scores.where(scores.isfinite(), torch.finfo(scores.dtype).min).softmax(2).flatten(0, 1)
            winner = _invert(chances, _uniform(chances, 1, generator))
            chosen = candidates.gather(2, winner.view(-1, count, 1))[..., 0]
        path.append(chosen)
    return path[::-1]


def shares(index: Tensor, like: Tensor) -> Tensor:
    """The share of the paths `index` [B,count] that each particle of `like` [B,P] has."""
    return torch.zeros_like(like).scatter_add(1, index, like.new_full(index.shape, 1 / index.shape[1]))
