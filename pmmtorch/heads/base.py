"""What all heads share: labels and their constraints, input checks, and the way to a Chain and a loss."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from pmmtorch.chain import Chain, LatentChain
from pmmtorch.chain.inputs import as_flags
from pmmtorch.chain.latent import check_num_latent
from pmmtorch.heads.durations import Durations
from pmmtorch.labels import MAX_LABELS, Labels
from pmmtorch.nets.layers import State, Table, widen

AnyChain = Any
"""What a head returns: a `Chain`, or by its options a `LatentChain` or a `SemiMarkovChain`."""

LATENT_NOISE = 0.5  # States of one tag that start alike get the same gradients, and would stay alike.


class Potentials(NamedTuple):
    """Scores for a run of positions, as `Chain` takes them, before the scheme's constraints."""

    emissions: Tensor  # [B,T,S], for the head's S states
    transitions: Tensor  # [S,S] or [B,T,S,S]
    start: Tensor | None  # [S] or [B,S]; not used when the call continued from a state
    state: State


class Head(nn.Module, ABC):
    """Features in, `Chain` out. A subclass says how inputs become scores, in `potentials` and `end_scores`.

    Every head takes these two options, one at a time:
        num_latent: how many latent states each tag has. Above 1, the head returns a `LatentChain`, and
            its networks score `K * num_latent` states where their descriptions say K tags. Emission scores
            of width K are shared by each tag's states.
        max_duration: learn a score for each length of a run of one tag, up to this; longer runs share the
            last. The head returns a `SemiMarkovChain`.

    Attributes:
        labels: the tag names and their scheme.
        num_states: `len(labels) * num_latent`; a state is `tag * num_latent + u`.
        is_markov: whether the head returns a plain `Chain`.
        is_generative: whether the chain's log-partition is `log q(observations)`.
        has_stop: false for an HMM, PMC or PMM that was built with `stop=False`.
    """

    is_generative = False
    has_stop = True

    def __init__(
        self,
        input_size: int | None,
        labels: int | Sequence[str],
        scheme: str | None,
        num_latent: int = 1,
        max_duration: int | None = None,
    ) -> None:
        super().__init__()
        if input_size is not None and not (isinstance(input_size, int) and input_size > 0):
            raise ValueError(f"input_size must be a positive integer or None, got {input_size!r}")
        self.input_size, self.labels = input_size, Labels(labels, scheme)
        check_num_latent(num_latent)
        self.num_latent, self.max_duration = num_latent, max_duration
        self.num_states = len(self.labels) * num_latent
        self.is_markov = num_latent == 1 and max_duration is None
        if self.num_states > MAX_LABELS:
            raise ValueError(f"labels times num_latent must be at most {MAX_LABELS}, got {self.num_states}")
        if max_duration is not None:
            if num_latent > 1:
                raise ValueError(
                    "choose num_latent or max_duration, not both: a semi-Markov chain's latent state is "
                    "the time spent in the tag"
                )
            censored = self.is_generative and not self.has_stop
            self.durations = Durations(len(self.labels), max_duration, self.is_generative, censored)
        self._feature_size = input_size
        self._place_rules(torch.device("cpu"))

    @abstractmethod
    def potentials(
        self,
        features: Tensor | None,
        live: Tensor | None,
        observations: Any = None,
        state: State | None = None,
    ) -> Potentials:
        """Score checked inputs; `live` is a bool mask or None. A stream passes back the state it got."""

    @abstractmethod
    def end_scores(self, state: State) -> Tensor | None:
        """Scores `[S]` or `[B,S]` for ending on each state, after the positions that led to `state`."""

    def forward(
        self, features: Tensor | None = None, mask: Tensor | None = None, observations: Any = None
    ) -> AnyChain:
        """The law of the tags, from features `[B,T,input_size]` and a mask `[B,T]` of any pattern."""
        return self._chain(features, mask, observations, None)

    def loss(
        self,
        features: Tensor | None = None,
        tags: Tensor | None = None,
        mask: Tensor | None = None,
        observations: Any = None,
        reduction: str = "token_mean",
        generative_weight: float | None = None,
    ) -> Tensor:
        """`-log q(tags | y) - generative_weight * log q(y)`, to be minimised.

        Args:
            tags: `[B,T]`; -100 at a live position is an unknown tag, and is summed out.
            reduction: "token_mean", "mean" (over rows), "sum" or "none".
            generative_weight: 1 by default for a generative head. Any other head allows only 0.
        """
        if tags is None:
            raise ValueError("loss needs tags [B,T]; give -100 where a tag is unknown")
        if generative_weight is None:
            generative_weight = float(self.is_generative)
        elif generative_weight:
            self.check_objective(generative_weight)
        return self._chain(features, mask, observations, tags).loss(tags, reduction, generative_weight)

    def check_objective(self, generative_weight: float) -> None:
        """Raise unless this head can be trained with that weight on `log q(y)`."""
        if not 0 <= generative_weight < math.inf:
            raise ValueError(f"generative_weight must be finite and at least 0, got {generative_weight}")
        if generative_weight and not self.is_generative:
            raise ValueError(
                f"this {type(self).__name__} has no law for its observations, so generative_weight must "
                "be 0; a generative objective needs an HMM, PMC or PMM with an observation model"
            )

    def assemble(
        self,
        emissions: Tensor,
        transitions: Tensor,
        start: Tensor | None,
        end: Tensor | None,
        live: Tensor | None,
    ) -> AnyChain:
        """The law of the tags, from the scores of the states."""
        legal = self.legal(emissions)
        chain = Chain(emissions, transitions, start, end, live, legal)
        if self.is_markov:
            return chain
        return LatentChain(chain, self.num_latent) if self.num_latent > 1 else self.durations(chain, legal)

    def _chain(self, features: Tensor | None, mask: Tensor | None, observations: Any, tags: Any) -> AnyChain:
        features, live, observations = self._check_inputs(features, mask, observations, tags)
        emissions, transitions, start, state = self.potentials(features, live, observations)
        end = self.end_scores(state)
        if not torch.is_grad_enabled():  # Parameters would record a graph in a query made later.
            transitions = transitions.detach()
            start, end = (None if scores is None else scores.detach() for scores in (start, end))
        return self.assemble(emissions, transitions, start, end, live)

    def _check_inputs(
        self, features: Tensor | None, mask: Tensor | None, observations: Any, tags: Tensor | None
    ) -> tuple[Tensor | None, Tensor | None, Any]:
        if observations is not None:
            raise ValueError(f"this {type(self).__name__} has no observation model: pass features alone")
        features = self._check_features(features)
        live = live_mask(mask, features)
        return blank(features, live), live, None

    def _check_features(self, features: Tensor | None) -> Tensor:
        width = self._feature_size
        if features is None or features.dim() != 3 or (width is not None and features.shape[2] != width):
            got = None if features is None else list(features.shape)
            raise ValueError(f"features must have shape [B,T,{width or 'D'}], got {got}")
        return features

    def _emission_network(self, network: nn.Module | None) -> nn.Module:
        if network is not None:
            return network
        if self.input_size is not None:
            return nn.Linear(self.input_size, self.num_states)
        self._feature_size = len(self.labels)
        return nn.Identity()

    def _by_state(self, scores: Tensor) -> Tensor:
        """Emission scores `[B,T,S]`. Any other width but K would broadcast against them, and is refused."""
        if scores.shape[2:] == (self.num_states,):
            return scores
        if scores.shape[2:] == (len(self.labels),):
            return scores.repeat_interleave(self.num_latent, 2)
        raise ValueError(f"emission scores must have shape [B,T,{self.num_states}], got {list(scores.shape)}")

    def _move_table(self, size: int) -> Table:
        table = Table(size, size)
        if self.num_latent > 1:
            nn.init.normal_(table.weight, std=LATENT_NOISE)
        return table

    # The rules are not buffers: they follow from the labels, so no checkpoint or loader may overwrite them.
    def _place_rules(self, device: torch.device) -> None:
        moves, size = self.labels.legal_moves(), self.num_states + 1
        with torch.inference_mode(False):
            owners = torch.arange(size, device=device) // self.num_latent
            self._legal = None if moves is None else torch.tensor(moves, device=device)[owners][:, owners]
            forbidden = torch.zeros(size, size, dtype=torch.bool, device=device)
            self._forbidden = forbidden if self._legal is None else ~self._legal
            self._forbidden[-1, -1] = True  # No sequence is empty.
            if not self.has_stop:
                self._forbidden[:, -1] = True
        self._rules_device = self._forbidden.device

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._place_rules(fn(self._forbidden).device)
        return super()._apply(fn, recurse)

    def legal(self, like: Tensor) -> Tensor | None:
        """The scheme's allowed moves `[S+1,S+1]` on the device of `like`, or None if all are allowed."""
        if like.device != self._rules_device:
            self._place_rules(like.device)
        return self._legal

    def _normalise(self, logits: Tensor) -> Tensor:
        """Log-softmax over the legal moves of `[..., S+1, S]`, or of `[..., S+1, S+1]` with a stop column."""
        self.legal(logits)
        forbidden = self._forbidden[:, : logits.shape[-1]]
        return widen(logits).masked_fill(forbidden, -math.inf).log_softmax(-1)


def live_mask(mask: Tensor | None, inputs: Tensor) -> Tensor | None:
    """The mask as bool, checked against inputs `[B,T,...]`."""
    if mask is None:
        return None
    if not isinstance(mask, Tensor):
        raise TypeError(f"mask must be a tensor, got {type(mask).__name__}")
    if mask.shape != inputs.shape[:2]:
        raise ValueError(f"mask must have shape [B,T] = {list(inputs.shape[:2])}, got {list(mask.shape)}")
    return as_flags("mask", mask)


def blank(inputs: Tensor, live: Tensor | None) -> Tensor:
    """Zero what lies under the mask before a network reads it: a NaN there would reach the gradients."""
    if live is None:
        return inputs
    return torch.where(live.reshape(live.shape + (1,) * (inputs.dim() - 2)), inputs, 0)


def split_start(scores: Tensor, live: Tensor | None, state: State | None) -> tuple[Tensor, Tensor | None]:
    """Scores `[B,T,K+1,K]`, whose row K opens a sequence, as transitions and start scores."""
    if state is not None:
        return scores[:, :, :-1], None
    if live is None:
        return scores[:, :, :-1], scores[:, :1, -1].sum(1)
    is_first = live & (live.cumsum(1) == 1)
    return scores[:, :, :-1], blank(scores[:, :, -1], is_first).sum(1)


def as_moves(scores: Tensor, rows: int, columns: int) -> Tensor:
    """A transition network's output as `[B,T,rows,columns]`; it may come with the last two axes flat."""
    if scores.shape[2:] == (rows, columns):
        return scores
    if scores.shape[2:] == (rows * columns,):
        return scores.unflatten(2, (rows, columns))
    raise ValueError(f"the transition network must return [B,T,{rows},{columns}], got {list(scores.shape)}")
