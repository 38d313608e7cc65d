"""Marginals and information measures: plain torch on top of the sweep, and so differentiable."""

from math import inf

import torch
from torch import Tensor

from .. import scan
from ..scan import Potentials


def _checked(result: Tensor, total: Tensor, p: Potentials) -> Tensor:
    if scan.may_wait(result):
        scan.require_paths(total, p)
    return result


def forward_scores(p: Potentials) -> tuple[Tensor, Tensor]:
    """Messages plus emissions [B,T,K], 0 where masked, and the log-partition [B]. `p` is wide."""
    messages, total, _ = scan.sweep(p)
    return _live(messages + p.emissions, p), total


def _backward_messages(p: Potentials) -> Tensor:
    return scan.sweep(p.reversed())[0].flip(1)


def _live(values: Tensor, p: Potentials) -> Tensor:
    return values if p.mask is None else values.where(p.mask[..., None], 0)


def filtered(p: Potentials) -> Tensor:
    """p(x_t | scores up to t) [B,T,K]."""
    wide = p.wide()
    wide = wide._replace(transitions=wide.moves(), start=wide.edges()[0], end=None, legal=None)
    alpha, total = forward_scores(wide)
    return _checked(_live(alpha.softmax(-1), p).to(p.emissions.dtype), total, wide)


def marginals(p: Potentials) -> Tensor:
    """p(x_t) [B,T,K]."""
    if (fused := scan.expectations(p)) is not None:
        return _checked(fused[1], fused[0], p)
    wide = p.wide()
    alpha, total = forward_scores(wide)
    return _checked(_live((alpha + _backward_messages(wide)).softmax(-1), p).to(p.emissions.dtype), total, p)


def pair_marginals(p: Potentials) -> Tensor:
    """p(x_previous, x_t) [B,T,K,K]."""
    B, T, K = p.emissions.shape
    if (fused := scan.expectations(p._replace(transitions=p.transitions.expand(B, T, K, K)))) is not None:
        return _checked(fused[2], fused[0], p)
    wide = p.wide()
    alpha, total = forward_scores(wide)
    previous = p.previous()
    arrives = (p.live() & (previous >= 0))[..., None, None]
    before = alpha.gather(1, previous.clamp(min=0)[..., None].expand(B, T, K))
    after = wide.emissions + _backward_messages(wide)
    scores = (before[..., :, None] + wide.moves() + after[..., None, :]).where(arrives, 0)
    pairs = scores.flatten(2).softmax(-1).view(B, T, K, K).where(arrives, 0)
    return _checked(pairs.to(p.emissions.dtype), total, p)


def _finite(scores: Tensor) -> Tensor:
    """Scores with 0 for -inf: what has probability 0 adds nothing to an expectation."""
    return scores.nan_to_num(0, 0, 0)


def _expected(p: Potentials, nodes: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
    """The expected sum of node and move costs along a path of `p` [B], and its log-partition [B]."""
    _, total, move_costs = scan.sweep(p._replace(transitions=p.transitions.expand_as(moves)), moves)
    return (marginals(p) * (nodes + move_costs)).sum((1, 2)), total


def entropy(p: Potentials) -> Tensor:
    """H = log Z - E[score] [B]."""
    wide = p.wide()
    score, total = _expected(wide, _finite(wide.nodes()), _finite(wide.transitions))
    return (total - score).clamp(min=0).to(p.emissions.dtype)


def kl(p: Potentials, q: Potentials) -> Tensor:
    """KL(p || q) = E_p[score_p - score_q] - log Z_p + log Z_q [B]."""
    dtype = torch.promote_types(p.emissions.dtype, q.emissions.dtype)
    p, q = p.wide(), q.wide()
    nodes, moves = (p.nodes(), q.nodes()), (p.moves(), q.moves())
    gap, total = _expected(p, *(_finite(ours) - _finite(theirs) for ours, theirs in (nodes, moves)))
    other_total = scan.likelihood(q, None, scan.Goal())
    divergence = _checked((gap - total + other_total).clamp(min=0), other_total, q)
    # However unlikely, a path of p that q forbids makes the divergence infinite. Look for one by counting.
    counts = ((theirs == -inf).float().masked_fill(ours == -inf, -inf) for ours, theirs in (nodes, moves))
    offences = scan.best(Potentials(next(counts), next(counts), None, None, p.mask, None), check=False)[1]
    return divergence.masked_fill(offences > 0, inf).to(dtype)
