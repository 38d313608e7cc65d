"""The tag sequences of a chain on (tag, latent) states: the best ones, and what their entropy is made of.

Given its tags, such a chain has only U states at each position, so one sequence costs O(T·U²).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import scan
from ..scan import Goal, Potentials
from . import paths, posterior

_ELEMENTS_AT_ONCE = 2**20
_PAIRS_AT_ONCE = 2**17  # They stay in the cache.


class Search(NamedTuple):
    """Distinct tag sequences, best first. Once a row's run out, its tags are -1 and its log_probs -inf."""

    tags: Tensor  # [k,B,T], -100 where masked
    log_probs: Tensor  # [k,B], exact, with the latent values summed out
    certified: Tensor  # [k,B], true where no sequence that the search missed can be more probable


@torch.no_grad()
def search(p: Potentials, num_latent: int, k: int, beam: int) -> Search:
    """A beam over the beginnings of tag sequences, in O(T·beam·K·U²) a row. It runs on the CPU."""
    from ..scan import beam as kernel

    like = p.emissions
    p = Potentials._make([x if x is None else x.cpu() for x in p]).wide()
    messages, total, _ = scan.sweep(p.reversed())
    scan.require_paths(total, p)
    tags, log_probs, dropped = kernel.search(p, messages.flip(1), num_latent, k, beam)
    return Search(tags.to(like.device), log_probs.to(like), (log_probs >= dropped).to(like.device))


def conditional_entropies(p: Potentials, num_latent: int) -> Tensor:
    """`Σ H(X_t | Z_{t-1})` and `Σ H(X_t | X_{t-1})` as [2,B], where the first tag is conditioned on nothing.

    `p` is wide. The laws of neighbouring states are made for a few positions at a time.
    """
    B, _, S = p.emissions.shape
    alpha, total = posterior.forward_scores(p)
    if scan.may_wait(total):
        scan.require_paths(total, p)
    beta, live, previous = scan.sweep(p.reversed())[0].flip(1), p.live(), p.previous()
    owners = torch.eye(S // num_latent).to(alpha).repeat_interleave(num_latent, 0)
    opens = (live & (previous < 0)).nonzero(as_tuple=True)
    first = _surprise((alpha[opens] + beta[opens]).softmax(1)[:, None] @ owners)
    entropies = alpha.new_zeros(B).index_add(0, opens[0], first).expand(2, B)

    rows, steps = (live & (previous >= 0)).nonzero(as_tuple=True)
    most, moves = max(_PAIRS_AT_ONCE // S**2, 1), p.moves()
    before = alpha[rows, previous[rows, steps], :, None].split(most)
    after = (p.emissions + beta)[rows, steps, None].split(most)
    tables = [moves] * len(before) if moves.dim() == 2 else moves[rows, steps].split(most)
    terms = []
    for source, table, target in zip(before, tables, after, strict=True):
        pairs = (source + target).add_(table).flatten(1).softmax(1).unflatten(1, (S, S)) @ owners
        terms.append(torch.stack([_surprise(pairs), _surprise(owners.T @ pairs)]))
    return entropies.index_add(1, rows, torch.cat(terms, 1))


def _surprise(joint: Tensor) -> Tensor:
    """`H(outcome | condition)` [N] from the laws [N,conditions,outcomes]."""
    floor = torch.finfo(joint.dtype).tiny ** 0.25  # It keeps the gradient of 0 · log 0 finite.
    shares = joint / joint.sum(2, keepdim=True).clamp(min=floor)
    return -(joint * shares.clamp(min=floor).log()).sum((1, 2))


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
