"""The scan in plain torch: the definition that the kernels follow.

It runs on any device, and autograd differentiates it to any order.
"""

from math import inf

import torch
from torch import Tensor

from .goal import Goal
from .potentials import UNKNOWN, Potentials


def _shift(scores: Tensor, dim: int) -> Tensor:
    """The largest score, as a constant to subtract; 0 if all are -inf."""
    top = scores.detach().amax(dim, keepdim=True)
    return top.masked_fill(top == -inf, 0)


def _log_sum(scores: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """logsumexp and softmax. Where every score is -inf they are -inf and 0, with zero gradients."""
    shift = _shift(scores, dim)
    weights = (scores - shift).exp()
    total = weights.sum(dim, keepdim=True)
    dead = total == 0
    total = total.masked_fill(dead, 1)
    return (total.log() + shift).masked_fill(dead, -inf).squeeze(dim), weights / total


def _at(tables: Tensor, live: Tensor) -> list[Tensor]:
    """Each position's [K,K] or [B,K,K] table, with 0 wherever no move arrives."""
    if tables.dim() == 2:
        return [tables] * live.shape[1]
    arrives = live & (live.cumsum(1) > 1)
    return list(tables.where(arrives[..., None, None], 0).unbind(1))


def _stack(steps: list[Tensor], p: Potentials) -> Tensor:
    return torch.stack(steps, 1).where(p.live()[..., None], 0) if steps else p.emissions


def sweep(p: Potentials, costs: Tensor | None = None, maximum: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """The forward recursion, in the log semiring or, with `maximum`, the max semiring.

    Returns:
        messages [B,T,K]: the total score of the paths that reach each tag, *before* its emission, up to a
            constant for each position. 0 where masked.
        total [B]: the log-partition, or the best score.
        expected [B,T,K]: for finite `costs` shaped like the transitions, the expected cost of the move into
            each tag, given that tag. 0 where no move arrives; empty without `costs`.
    """
    live = p.live()
    start, end = p.edges()
    moves = _at(p.moves(), live)
    move_costs = None if costs is None else _at(costs, live)
    alpha = torch.zeros_like(start)
    total = alpha[:, :1]
    started = torch.zeros_like(total, dtype=torch.bool)
    messages, expected = [], []
    for t, emission in enumerate(p.emissions.where(live[..., None], 0).unbind(1)):
        here = live[:, t, None]
        scores = alpha[:, :, None] + moves[t]
        if maximum:
            message = scores.amax(1)
        else:
            message, weights = _log_sum(scores, 1)
            if move_costs is not None:
                expected.append((weights * move_costs[t]).sum(1).where(started, 0))
        messages.append(message.where(started, start))
        scores = messages[-1] + emission
        shift = _shift(scores, 1)
        alpha = (scores - shift).where(here, alpha)
        total = total + shift.where(here, 0)
        started = started | here
    last = alpha + end.where(started, 0)
    total = total[:, 0] + (last.amax(1) if maximum else _log_sum(last, 1)[0])
    zero = sum(x.flatten()[:0].sum() for x in p[:4] if x is not None)  # gives every score a gradient
    total = total.where(started[:, 0], 0) + zero
    return _stack(messages, p), total, total.new_empty(0) if costs is None else _stack(expected, p)


def likelihood(p: Potentials, tags: Tensor | None, goal: Goal) -> Tensor:
    """Each row's value [B] of `goal`, before its reduction."""
    p = p.wide()
    free = sweep(p)[1]
    return goal.rows(free, free if tags is None else sweep(p.clamped(tags))[1])


def path_count(forced: Tensor | None, uniform: Tensor | None) -> int:
    """How many paths a backtrace gives each row."""
    return next((x.shape[0] for x in (forced, uniform) if x is not None), 1)


def backtrace(p: Potentials, forced: Tensor | None, uniform: Tensor | None) -> Tensor:
    """Paths [n,B,T], chosen from the end backwards. `p.emissions` holds messages plus emissions.

    With `uniform` [n,B,T] in [0, 1), each tag is drawn by inverting its distribution function; without,
    it is the best one. A tag of `forced` [n,B,T] other than -100 is taken as it is.
    """
    live = p.live()
    B, T, K = p.emissions.shape
    n = path_count(forced, uniform)
    paths = torch.full((n, B, T), UNKNOWN, device=live.device)
    rows = torch.arange(B, device=live.device)
    moves = _at(p.moves(), live)
    onward = p.edges()[1].expand(n, B, K)
    for t in reversed(range(T)):
        scores = p.emissions[:, t] + onward
        if uniform is None:
            tag = scores.argmax(-1)
        else:
            below = (scores - _shift(scores, -1)).exp().cumsum(-1)
            tag = (below <= uniform[:, :, t, None] * below[..., -1:]).sum(-1).clamp(max=K - 1)
        if forced is not None:
            tag = tag.where(forced[:, :, t] == UNKNOWN, forced[:, :, t])
        paths[:, :, t] = tag.where(live[:, t], UNKNOWN)
        onward = moves[t].expand(B, K, K)[rows, :, tag].where(live[:, t, None], onward)
    return paths


def best(p: Potentials, keep: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The best path [B,T], its score [B], and if `keep` the max messages plus emissions [B,T,K]."""
    p = p.wide()
    messages, score, _ = sweep(p, maximum=True)
    alpha = (messages + p.emissions).where(p.live()[..., None], 0)
    return backtrace(p._replace(emissions=alpha), None, None)[0], score, alpha if keep else alpha.new_empty(0)
