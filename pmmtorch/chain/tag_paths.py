"""Whole tag sequences of a chain on (tag, latent) states: the search for the best, and sampled ones' scores.

Given its tags, such a chain has only U states at each position, so one sequence costs O(T·U²).
"""

from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from .. import scan
from ..scan import UNKNOWN, Goal, Potentials
from . import paths

_ELEMENTS_AT_ONCE = 2**20
_FIRST_MARGIN = 5  # A beam this much wider than k certifies most rows, and only the rest get the full one.


class Search(NamedTuple):
    """Distinct tag sequences, best first. Once a row's run out, its tags are -1 and its log_probs -inf."""

    tags: Tensor  # [k,B,T], -100 where masked
    log_probs: Tensor  # [k,B], exact, with the latent values summed out
    certified: Tensor  # [k,B], true where no sequence that the search missed can be more probable


@torch.no_grad()
def search(p: Potentials, num_latent: int, k: int, beam: int) -> Search:
    """A beam over the beginnings of tag sequences, in O(T·beam·K·U²) a row.

    With backward messages, a beginning's score is the exact probability of all the sequences that have it.
    So no sequence that was missed is more probable than the best beginning that was dropped, and that is
    at most the mass left unscored.
    """
    dtype, p = p.emissions.dtype, p.wide()
    B, T, S = p.emissions.shape
    messages, total, _ = scan.sweep(p.reversed())
    if scan.may_wait(total):
        scan.require_paths(total, p)
    scores = p.moves().expand(B, T, S, S), p.emissions, messages.flip(1), p.edges()[0][:, None], p.live()
    tags = torch.empty(k, B, T, dtype=torch.int64, device=total.device)
    found = Search(tags, total.new_empty(k, B), tags.new_zeros(k, B, dtype=torch.bool))
    for width in sorted({min(k + _FIRST_MARGIN, beam), beam}):
        most = max(_ELEMENTS_AT_ONCE // (width * num_latent * S), 1)
        for rows in filter(len, (~found.certified.all(0)).nonzero()[:, 0].split(most)):
            for whole, part in zip(found, _search(num_latent, k, width, rows, *scores), strict=True):
                whole[:, rows] = part
    return found._replace(log_probs=found.log_probs.to(dtype))


def _search(num_latent: int, k: int, beam: int, chosen: Tensor, *scores: Tensor) -> Search:
    moves, (emissions, futures, start, live) = scores[0], (tensor[chosen] for tensor in scores[1:])
    B, T, S = emissions.shape
    K = S // num_latent
    is_first = live.cumsum(1) == 1
    rows, slots = (torch.arange(n, device=live.device) for n in (B, beam))
    rows = rows[:, None]

    log_probs = emissions.new_zeros(B, beam).masked_fill(slots > 0, -inf)
    dropped = emissions.new_full((B,), -inf)
    alpha, last = emissions.new_zeros(B, beam, num_latent), slots.new_zeros(B, beam)
    history = []
    for t in range(T):
        step = moves[:, t].unflatten(1, (K, num_latent))
        arrived = (alpha[..., None] + step[chosen[:, None], last]).logsumexp(2)
        arrived = start.where(is_first[:, t, None, None], arrived) + emissions[:, t, None]
        tag_scores = (arrived + futures[:, t, None]).view(B, beam, K, num_latent).logsumexp(3)
        longer = (log_probs[..., None] + tag_scores.log_softmax(2)).flatten(1).nan_to_num(-inf, inf, -inf)
        ranked, index = longer.topk(beam + (K > 1))
        here, index = live[:, t, None], index[:, :beam]
        if K > 1:
            dropped = dropped.maximum(ranked[:, beam]).where(live[:, t], dropped)
        kept = arrived.view(B, beam * K, num_latent)[rows, index]
        alpha = kept.log_softmax(2).where(here[..., None], alpha)
        log_probs, last = ranked[:, :beam].where(here, log_probs), (index % K).where(here, last)
        history.append(((index // K).where(here, slots), last))

    tags, slots = last.new_empty(k, B, T), slots[:k].expand(B, k)
    for t, (parents, taken) in reversed(list(enumerate(history))):
        tags[:, :, t], slots = taken.gather(1, slots).T, parents.gather(1, slots)
    log_probs = log_probs.T[:k]
    tags = tags.masked_fill((log_probs == -inf)[..., None], -1).where(live, UNKNOWN)
    return Search(tags, log_probs, log_probs >= dropped)


@torch.no_grad()
def sampled_log_probs(
    p: Potentials, num_latent: int, count: int, generator: torch.Generator | None
) -> Tensor:
    """`log p(tags)` [count,B] in float64, for independent draws of the tags."""
    p = p.wide()
    B, T, _ = p.emissions.shape
    most = max(_ELEMENTS_AT_ONCE // max(B * T * num_latent**2, 1), 1)
    scores = [
        _scores(p, num_latent, paths.sample(p, min(most, count - done), generator).clamp(min=0) // num_latent)
        for done in range(0, count, most)
    ]
    return (torch.cat(scores) - scan.likelihood(p, None, Goal())).clamp(max=0)


def _scores(p: Potentials, num_latent: int, tags: Tensor) -> Tensor:
    """The log-partitions [n,B] of the chains on the latent values that tags [n,B,T] leave."""
    count, B, T = tags.shape
    rows, steps, values = (torch.arange(n, device=tags.device) for n in (B, T, num_latent))
    states = tags[..., None] * num_latent + values
    before = states[:, rows[:, None], p.previous().clamp(min=0)]
    moves = p.moves()
    places = () if moves.dim() == 2 else (rows[:, None, None, None], steps[:, None, None])
    moves = moves[(*places, before[..., :, None], states[..., None, :])]
    nodes = p.nodes().expand(count, -1, -1, -1).gather(3, states)
    given = Potentials(nodes.flatten(0, 1), moves.flatten(0, 1), None, None, p.live().repeat(count, 1), None)
    return scan.likelihood(given, None, Goal()).view(count, B)
