"""Generative heads with exactly the posterior of a discriminative one."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pmmtorch.chain import LatentChain
from pmmtorch.equivalence.joint import JointChain
from pmmtorch.heads import Head, Potentials
from pmmtorch.heads.base import AnyChain, blank, live_mask
from pmmtorch.nets.layers import State, widen

Law = Callable[[Tensor], Tensor]


def standard_normal(features: Tensor) -> Tensor:
    """The log-density `[B,T]` of independent standard normal features."""
    return -0.5 * (widen(features).square() + math.log(2 * math.pi)).sum(2)


def check_mean_length(mean_length: float) -> None:
    if isinstance(mean_length, bool) or not (isinstance(mean_length, int | float) and 1 < mean_length <= 1e6):
        raise ValueError(f"mean_length must be a number above 1 and at most a million, got {mean_length!r}")


class Twin(Head):
    """A generative head built on a discriminative `source` and a law `r` of each observation given its past.

    `potentials` and `end_scores` are the logs of the model's steps divided by `r`. `joint` puts `r` back.
    """

    is_generative = True

    def __init__(self, source: Head, law: Law | None) -> None:
        if source.max_duration is not None:
            raise ValueError(
                "a head with max_duration is not converted: for a generative semi-Markov model, train an "
                "HMM, PMC or PMM with max_duration and an observation model"
            )
        super().__init__(source.input_size, source.labels, source.labels.requested_scheme, source.num_latent)
        self.source, self.law = source, law

    def joint(self, features: Tensor, mask: Tensor | None, log_r: Tensor) -> AnyChain:
        """The chain whose log-partition is `log q(y)`, for `log r(y_t | y_{1:t-1})` as `[B,T]`."""
        chain = super()._chain(features, mask, None, None)
        if log_r.shape != features.shape[:2]:
            raise ValueError(
                f"the law must return [B,T] = {list(features.shape[:2])}, got {list(log_r.shape)}"
            )
        offset = blank(log_r, chain.mask).sum(1)
        if self.is_markov:
            return JointChain(chain, offset)
        return LatentChain(JointChain(chain.chain, offset), self.num_latent)

    def _chain(self, features: Tensor | None, mask: Tensor | None, observations: Any, tags: Any) -> AnyChain:
        if self.law is None:
            raise ValueError("this head's observations are words, not features: call its tagger")
        if features is not None and observations is not None:
            raise ValueError("the features are this head's observations: pass one or the other")
        features = self._check_features(observations if features is None else features)
        return self.joint(features, mask, self.law(blank(features, live_mask(mask, features))))


class RejectionTwin(Twin):
    """The PMM of a causal head: draw an observation from `r`, then accept it with a tag, or reject it.

        q(x', y' | x, past) = (1 - stop) r(y' | past) φ(x, x', past, y') / max_x Σ_x' φ(x, x', past, y')
        q(stop | x, past)   = stop · end(x, past) / max_x end(x, past)

    with `stop = 1 / mean_length`, but 0 before the first observation. What a row lacks of 1 goes to a reject
    symbol. The divisors do not depend on the tags, so the posterior is the source's. A step costs O(K²).
    """

    def __init__(self, source: Head, law: Law | None, mean_length: float) -> None:
        super().__init__(source, law)
        check_mean_length(mean_length)
        self.log_stop, self.log_go_on = -math.log(mean_length), math.log1p(-1 / mean_length)

    def potentials(
        self, features: Any, live: Tensor | None, observations: Any = None, state: State | None = None
    ) -> Potentials:
        emissions, transitions, start, after = self.source.potentials(features, live, None, state)
        emissions, legal = widen(emissions), self.legal(emissions)
        moves = transitions if legal is None else transitions.where(legal[:-1, :-1], -math.inf)
        bound = _largest_row(emissions, moves) - self.log_go_on
        if state is None:
            first = emissions if start is None else emissions + start.unsqueeze(-2)
            first = first if legal is None else first.where(legal[-1, :-1], -math.inf)
            seen = torch.ones_like(bound, dtype=torch.bool) if live is None else live
            bound = torch.where(seen.cumsum(1) == 1, first.logsumexp(2), bound)
        return Potentials(emissions - _finite(bound).unsqueeze(2), transitions, start, after)

    def end_scores(self, state: State) -> Tensor:
        end = self.source.end_scores(state)
        if end is None:
            return torch.full((self.num_states,), self.log_stop, **self._like())
        end, legal = widen(end), self.legal(end)
        largest = (end if legal is None else end.where(legal[:-1, -1], -math.inf)).amax(-1, keepdim=True)
        return end - _finite(largest) + self.log_stop

    def _like(self) -> dict[str, Any]:
        weight = widen(next(self.parameters(), torch.zeros((), device=self._rules_device)))
        return {"dtype": weight.dtype, "device": weight.device}


def _finite(bound: Tensor) -> Tensor:
    """A step that allows no tag is rejected whatever its divisor."""
    return bound.nan_to_num(math.nan, math.inf, 0)


def _largest_row(emissions: Tensor, moves: Tensor) -> Tensor:
    """`max_i log Σ_j exp(moves[i,j] + emissions[j])`, `[B,T]`."""
    if moves.dim() == 4:
        return (moves + emissions.unsqueeze(2)).logsumexp(3).amax(2)
    # A shared matrix needs one product. With each column scaled to a top of 1, the best row cannot underflow.
    tops = moves.detach().amax(0)
    scores = emissions + tops
    top = _finite(scores.detach().amax(2, keepdim=True))
    with torch.autocast(scores.device.type, enabled=False):
        rows = F.linear((scores - top).exp(), (moves - _finite(tops)).exp().to(scores.dtype))
    return rows.amax(2).clamp(min=1).log() + top.squeeze(2)


def to_generative(head: Head, law: Law = standard_normal, mean_length: float = 20.0) -> Head:
    """A normalised PMM with the posterior and the filter of a head, whose observations are its features.

    This claims nothing about what the features were made from: on a bidirectional encoder it is no model of
    words. It holds a copy of the head, and is called the same way. A generative head is returned as it is.
    A head with latent states gives a triplet PMM on the same states.

    Args:
        head: any head whose networks read no later position, as the built-in ones do not.
        law: from features `[B,T,D]`, zero where masked, to `log r(f_t | earlier features)` as `[B,T]`: a
            normalised density. It sets `log q(features)`, and has no effect on the posterior.
        mean_length: that of `r`, which stops with the same probability after each position.
    """
    if not isinstance(head, Head):
        hint = "; call its own to_generative()" if hasattr(head, "to_generative") else ""
        raise TypeError(f"expected a head, such as pmmtorch.CRF, got {type(head).__name__}{hint}")
    if head.is_generative:
        return head
    return RejectionTwin(copy.deepcopy(head), law, mean_length).train(head.training)
