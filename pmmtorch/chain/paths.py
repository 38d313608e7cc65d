"""Sampled and k-best paths, on top of the backtrace."""

from math import inf

import torch
from torch import Tensor

from .. import scan
from ..scan import UNKNOWN, Potentials
from .posterior import forward_scores


@torch.no_grad()
def sample(p: Potentials, count: int, generator: torch.Generator | None) -> Tensor:
    """Paths [count,B,T], by filtering forwards and sampling backwards."""
    p = p.wide()
    alpha, total = forward_scores(p)
    if scan.may_wait(total):
        scan.require_paths(total, p)
    noise = {} if generator is None else {"generator": generator}
    uniform = torch.rand((count, *alpha.shape[:2]), dtype=alpha.dtype, device=alpha.device, **noise)  # type: ignore[call-overload]
    return scan.backtrace(p._replace(emissions=alpha), uniform=uniform)


@torch.no_grad()
def topk(p: Potentials, k: int) -> tuple[Tensor, Tensor]:
    """The k best paths [k,B,T] and their log-probabilities [k,B], in O(T·K² + k·T·K) a row.

    Every other path is a detour from a better one: it keeps that path's suffix, takes another tag at one
    position, and comes there by the best prefix. So after one max sweep, each path found offers its detours
    before its own, and the next path is the cheapest detour on offer (Lawler's partition of the paths).
    """
    B, T, K = p.emissions.shape
    dtype, p = p.emissions.dtype, p.wide()
    path, score, alpha = scan.best(p, keep=True)
    paths = path.new_full((k, B, T), -1)
    paths[0] = path
    regrets = [torch.zeros_like(score)]  # how far each path's score is below the best one's
    live, following = p.live(), p.following()
    rows, steps = (torch.arange(n, device=live.device) for n in (B, T))
    last, following = (following == T)[..., None], following.clamp(max=T - 1)
    into, end = p.moves().mT, p.edges()[1][:, None]
    places = () if into.dim() == 2 else (rows[:, None], following)
    traced = p._replace(emissions=alpha)
    offers, codes = score.new_full((B, k), inf), path.new_zeros(B, k)
    is_open = live
    for rank in range(1, k if T else 1):
        tags = path.clamp(min=0)
        scores = alpha + torch.where(last, end, into[(*places, tags.gather(1, following))])
        detours = scores.gather(2, tags[..., None]) + regrets[-1][:, None, None] - scores
        detours = detours.scatter_(2, tags[..., None], inf).where(is_open[..., None], inf)
        detours = torch.cat([offers, detours.view(B, T * K).nan_to_num(inf, inf, inf)], 1)
        offers, index = detours.topk(k - rank, largest=False)
        held = codes.shape[1]
        codes = torch.where(
            index < held, codes.gather(1, index.clamp(max=held - 1)), index + ((rank - 1) * T * K - held)
        )
        regrets.append(offers[:, 0])
        place, tag = codes[:, :1] // K, codes[:, :1] % K
        parent, step = place[:, 0] // T, place % T
        before = steps < step
        forced = torch.where(steps == step, tag, paths[parent, rows].clamp(min=0)).masked_fill(
            before, UNKNOWN
        )
        paths[rank] = path = scan.backtrace(traced, forced=forced[None])[0]
        offers, codes, is_open = offers[:, 1:], codes[:, 1:], live & before
    regrets += [torch.full_like(score, inf)] * (k - len(regrets))
    log_probs = (score - scan.likelihood(p, None, scan.Goal()) - torch.stack(regrets)).clamp(max=0)
    return paths.masked_fill((log_probs == -inf)[..., None], -1).where(live, UNKNOWN), log_probs.to(dtype)
