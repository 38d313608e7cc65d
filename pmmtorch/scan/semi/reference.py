"""The scan with durations in plain torch: the definition that the kernels follow.

It runs on any device, and autograd differentiates it to any order. A message is [B,K,D+1], by tag and age.
A segment ages by one at each position, so only ages 0 and D have a choice of predecessor.
"""

from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from ..goal import Goal
from ..potentials import UNKNOWN, Potentials
from ..reference import _at, _log_sum, _shift, _stack
from .lengths import Counts, Lengths


class Choices(NamedTuple):
    """The laws of what came just before a position."""

    tag: Tensor  # [B,K,K]: of the previous tag, given that tag j starts a segment
    age: Tensor  # [B,K,D+1]: of a segment's age, given that it ended
    old: Tensor  # [B,K,2]: of ages D-1 and D, given age D


class Swept(NamedTuple):
    total: Tensor  # [B]
    last: Tensor  # [B,K,D+1]: the law of the last state
    choices: list[Choices]
    ongoing: list[Tensor]  # [B,K] for each position: the scores of its tags if the row stopped there


def _split(moves: Tensor) -> tuple[Tensor, Tensor]:
    """Moves between different tags [...,K,K], and the diagonal [...,K,1]."""
    same = torch.eye(moves.shape[-1], dtype=torch.bool, device=moves.device)
    return moves.masked_fill(same, -inf), moves.diagonal(0, -2, -1)[..., None]


def _flaws(lengths: Lengths) -> Tensor:
    """NaN if some score is NaN or +inf, even one that no row is long enough to reach; otherwise 0."""
    return sum(x.detach().clamp(min=0).sum() for x in lengths if x is not None) * 0  # type: ignore[return-value]


def sweep(p: Potentials, lengths: Lengths, keep: bool = False, ongoing: bool = False) -> Swept:
    """The forward recursion. `keep` asks for the choices, and `ongoing` for the filter's scores."""
    live, (start, end) = p.live(), p.edges()
    closed, last, stay = lengths.closed(), lengths.last(), lengths.stay()
    alpha = start.new_full((*start.shape, closed.shape[1]), -inf)
    total, started = start.new_zeros(len(start)), live.new_zeros(len(start))
    choices, scores = [], []
    steps = zip(p.emissions.where(live[..., None], 0).unbind(1), _at(p.moves(), live), strict=True)
    for here, (emission, moves) in zip(live.unbind(1), steps, strict=True):
        between, diagonal = _split(moves)
        leaving, age = _log_sum(alpha + closed, 2)
        entering, tag = _log_sum(leaving[:, :, None] + between, 1)
        beyond, old = _log_sum(alpha[..., -2:], 2)
        staying = torch.cat([alpha[..., :-2], (beyond + stay)[..., None]], 2) + diagonal
        after = torch.cat([entering[..., None], staying], 2).where(
            started[:, None, None], torch.cat([start[..., None], alpha[..., 1:]], 2)
        )
        after = after + emission[..., None]
        shift = _shift(after.flatten(1), 1)
        alpha = (after - shift[..., None]).where(here[:, None, None], alpha)
        total, started = total + shift[:, 0].where(here, 0), started | here
        if keep:
            choices.append(Choices(tag, age, old))
        if ongoing:
            scores.append(_log_sum(alpha + last, 2)[0])
    closing, law = _log_sum((alpha + last + end[..., None]).where(started[:, None, None], -inf).flatten(1), 1)
    zero = sum(x.flatten()[:0].sum() for x in (*p[:4], *lengths) if x is not None)  # gives all a gradient
    return Swept(
        (total + closing + _flaws(lengths)).where(started, 0) + zero, law.view_as(alpha), choices, scores
    )


def likelihood(p: Potentials, lengths: Lengths, tags: Tensor | None, goal: Goal) -> Tensor:
    """Each row's value [B] of `goal`, before its reduction."""
    p = p.wide()
    lengths = lengths.to(p.emissions.dtype)
    free = sweep(p, lengths).total
    return goal.rows(free, free if tags is None else sweep(p.clamped(tags), lengths).total)


def filtered(p: Potentials, lengths: Lengths) -> tuple[Tensor, Tensor]:
    """The log-partition [B], and the law [B,T,K] of each tag if the row stopped there, without `end`."""
    swept = sweep(p, lengths, ongoing=True)
    return swept.total, _log_sum(_stack(swept.ongoing, p), 2)[1].where(p.live()[..., None], 0)


def _by_length(by_age: Tensor) -> Tensor:
    return torch.cat([by_age[..., :-2], by_age[..., -2:].sum(-1, keepdim=True)], -1)


def counts(p: Potentials, lengths: Lengths) -> Counts:
    """The gradients of each row's log-partition, by passing the law of the state backwards."""
    total, last, choices, _ = sweep(p, lengths, keep=True)
    live, (B, T, K), is_shared = p.live(), p.emissions.shape, p.transitions.dim() == 2
    arrives = live & (live.cumsum(1) > 1)
    state, ended, stays = last, torch.zeros_like(last), last.new_zeros(B, K)
    marginals, pairs = [], [last.new_zeros(B, K, K)]
    for t in reversed(range(T)):
        marginals.append(state.sum(2))
        moved = state.where(arrives[:, t, None, None], 0)
        between = choices[t].tag * moved[:, None, :, 0]
        leaving = choices[t].age * between.sum(2, keepdim=True)
        staying = torch.cat([moved[..., 1:-1], moved[..., -1:] * choices[t].old], 2)
        pair = between + staying.sum(2).diag_embed()
        pairs.append(pairs.pop() + pair if is_shared else pair)
        state = (leaving + staying).where(arrives[:, t, None, None], state)
        ended, stays = ended + leaving, stays + moved[..., -1]
    ended, final = _by_length(ended), _by_length(last)
    ended, final = (ended + final, final * 0) if lengths.survival is None else (ended, final)
    return Counts(
        total,
        _stack(marginals[::-1], p),
        pairs[0] if is_shared else torch.stack(pairs[::-1], 1)[:, :T],
        state.sum(2),
        last.sum(2),
        ended,
        torch.stack([stays, ended[..., -1]], 2),
        final,
    )


def _draw(law: Tensor, uniform: Tensor) -> Tensor:
    below = law.cumsum(-1)
    return (below <= uniform[..., None] * below[..., -1:]).sum(-1).clamp(max=law.shape[-1] - 1)


def sample(p: Potentials, lengths: Lengths, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """Paths [n,B,T] drawn from the end backwards with `uniform` [n,B,T,2], and the log-partition [B]."""
    total, last, choices, _ = sweep(p, lengths, keep=True)
    live, (n, B, T, _), D = p.live(), uniform.shape, lengths.durations.shape[1]
    paths, rows = torch.full((n, B, T), UNKNOWN, device=live.device), torch.arange(B, device=live.device)
    if not T:
        return paths, total
    tag = _draw(last.sum(2), uniform[:, :, 0, 0])  # nothing comes before position 0, so its noise is free
    age = _draw(last[rows, tag], uniform[:, :, 0, 1])
    for t in reversed(range(T)):
        here, (for_tag, for_age) = live[:, t], uniform[:, :, t].unbind(2)
        paths[:, :, t] = tag.where(here, UNKNOWN)
        tag = _draw(choices[t].tag[rows, :, tag], for_tag).where(here & (age == 0), tag)
        younger = (age - 1).where(age < D, D - 1 + _draw(choices[t].old[rows, tag], for_age))
        age = younger.where(age > 0, _draw(choices[t].age[rows, tag], for_age)).where(here, age)
    return paths, total


def topk(p: Potentials, lengths: Lengths, k: int) -> tuple[Tensor, Tensor]:
    """The k best paths [k,B,T] and their scores [k,B], by keeping the k best ways into each state."""
    live, (start, end), (B, T, K) = p.live(), p.edges(), p.emissions.shape
    closed, stay, D = lengths.closed()[..., None], lengths.stay()[:, None], lengths.durations.shape[1]
    alpha = start.new_full((B, K, D + 1, k), -inf)
    first = alpha.clone()
    first[:, :, 0, 0] = start
    offsets = torch.arange(K, device=live.device)[:, None] * (D + 1) * k  # of each tag in a flat message
    started, pointers = live.new_zeros(B, 1, 1, 1), []
    for t, moves in enumerate(_at(p.moves(), live)):
        between, diagonal = _split(moves)
        leaving, age = (alpha + closed).flatten(2).topk(k)
        entering, tag = (leaving[:, None] + between.mT[..., None]).flatten(2).topk(k)
        beyond, old = alpha[:, :, -2:].flatten(2).topk(k)
        staying = torch.cat([alpha[:, :, :-2], (beyond + stay)[:, :, None]], 2) + diagonal[..., None]
        after = torch.cat([entering[:, :, None], staying], 2).where(started, first)
        here = live[:, t, None, None, None]
        alpha, started = (after + p.emissions[:, t, :, None, None]).where(here, alpha), started | here
        entered = (age + offsets).flatten(1).gather(1, tag.flatten(1))
        pointers.append((entered, (old + offsets + (D - 1) * k).flatten(1)))
    scores, state = (alpha + lengths.last()[..., None] + end[..., None, None]).flatten(1).topk(k)
    paths = torch.full((B, k, T), UNKNOWN, device=live.device)
    for t in reversed(range(T)):
        here, tag, age = live[:, t, None], state // ((D + 1) * k), state // k % (D + 1)
        paths[:, :, t] = tag.where(here, UNKNOWN)
        entered, aged = (x.gather(1, tag * k + state % k) for x in pointers[t])
        state = entered.where(age == 0, aged.where(age == D, state - k)).where(here, state)
    empty = scores.new_full((k,), -inf).index_fill(0, offsets[0], 0)  # an empty row has one path
    return paths.transpose(0, 1).contiguous(), (scores + _flaws(lengths)).where(started.view(B, 1), empty).T
