"""HMM, PMC and PMM: normalised generative models with an observation model, discriminative without one."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pmmtorch.heads.base import Head, Potentials, as_moves, blank, live_mask, split_start
from pmmtorch.heads.durations import between_segments
from pmmtorch.nets.layers import State, Table, TransitionNetwork, dropout, widen
from pmmtorch.nets.observations import BuiltInModel, ObservationModel
from pmmtorch.nets.recurrent import Past


class MarkovHead(Head):
    """A head that is generative if it has an observation model."""

    observation_model: Any

    def __init__(
        self,
        input_size: int | None,
        labels: int | Sequence[str],
        scheme: str | None,
        num_latent: int,
        max_duration: int | None,
        is_generative: bool,
        stop: bool,
    ) -> None:
        self.is_generative, self.has_stop = is_generative, bool(stop)
        super().__init__(input_size, labels, scheme, num_latent, max_duration)
        if is_generative and not stop and self.labels.has_end_rules:
            raise ValueError(
                f"in {self.labels.scheme} some tags cannot end a sequence, so a generative head needs its "
                "stop probability: leave stop=True, or pass scheme=None"
            )
        if is_generative and not stop and max_duration is not None and len(self.labels) == 1:
            raise ValueError(
                "with one label and stop=False, a run never ends, so it has no duration to learn"
            )

    def _adopt(
        self, model: ObservationModel | None, context_size: int | None, emits: nn.Module | None
    ) -> None:
        if model is None:
            self.emission_network = self._emission_network(emits)
        elif emits is not None:
            raise ValueError("an observation model takes the place of the emission_network: pass one of them")
        elif not hasattr(model, "log_prob"):
            raise ValueError(f"{type(model).__name__} has no method log_prob(observations, context)")
        if isinstance(model, BuiltInModel):
            model = model.bind(self.labels, context_size, self.num_latent)
        self.observation_model = model

    def _check_inputs(
        self, features: Tensor | None, mask: Tensor | None, observations: Any, tags: Tensor | None
    ) -> tuple[Tensor | None, Tensor | None, Any]:
        if not self.is_generative:
            return super()._check_inputs(features, mask, observations, tags)
        if observations is None:
            raise ValueError(f"a generative {type(self).__name__} needs observations=, of shape [B,T,...]")
        if self.input_size is None and features is not None:
            raise ValueError("this head was built with input_size=None, so it takes observations alone")
        if not isinstance(observations, Tensor):  # Already prepared, once for each word type.
            return features, mask, observations
        live = live_mask(mask, observations)
        if self.input_size is not None:
            features = self._check_features(features)
        for name, other in (("features", features), ("tags", tags)):
            if other is not None and other.shape[:2] != observations.shape[:2]:
                raise ValueError(
                    f"{name} {list(other.shape)} and observations {list(observations.shape)} differ in [B,T]"
                )
        observations = blank(observations, live)
        if isinstance(self.observation_model, BuiltInModel):
            observations = self.observation_model.read(observations, live, tags if self.training else None)
        return None if features is None else blank(features, live), live, observations

    def context(self, state: State | None) -> Tensor | None:
        """The context `[B,1,hidden_size]` of the position after `state`; None for a head without one."""
        return None

    def moves(self, context: Tensor | None = None) -> Tensor:
        """`log q(next state | state, context)`, `[..., S+1, S+1]`; row S is the start, column S the stop.

        With durations, a generative head's rows hold given that the run ends, and the diagonal is 0.
        """
        moves = self._normalise(self._move_logits(context))
        return between_segments(moves) if self.max_duration is not None and self.is_generative else moves

    @abstractmethod
    def _move_logits(self, context: Tensor | None) -> Tensor:
        """`moves`, before the scheme's constraints and the softmax."""

    def _join(
        self,
        moves: Tensor,
        observations: Any,
        context: Tensor | None,
        live: Tensor | None,
        state: State | None,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Emissions, transitions and start scores of the joint law of tags and observations."""
        emitted, size = self.observation_model.log_prob(observations, context), self.num_states
        if emitted.shape[2:] == (size + 1, size) and context is not None:
            scores = moves[..., :-1] + emitted
            return scores.new_zeros(*scores.shape[:2], size), *split_start(scores, live, state)
        if context is None:
            return self._by_state(emitted), moves[:-1, :-1], moves[-1, :-1]
        return self._by_state(emitted), *split_start(moves[..., :-1], live, state)


class HMM(MarkovHead):
    """A hidden Markov model: `q(x_t | x_{t-1}) q(y_t | x_t)`, with a stop probability.

    Without an observation model it scores `log A(i,j) + log q(j | f_t) - log q(j)` on any features.

    Args:
        input_size: the width of the features; None for ready scores `[B,T,K]`, or with an observation model.
        labels: a count, or a list of names.
        observation_model: makes the head generative. The head keeps its own copy of a built-in one.
        scheme: "auto", IOB2, BIOES, BILOU, BMES or None.
        emission_network: features to the logits of `q(j | f_t)`, in place of a linear layer.
        num_latent, max_duration: see `Head`.
        stop: with False there is no stop probability, and the law is that of sequences of a given length.
    """

    def __init__(
        self,
        input_size: int | None,
        labels: int | Sequence[str],
        *,
        observation_model: ObservationModel | None = None,
        scheme: str | None = "auto",
        emission_network: nn.Module | None = None,
        num_latent: int = 1,
        max_duration: int | None = None,
        stop: bool = True,
    ) -> None:
        is_generative = observation_model is not None
        super().__init__(input_size, labels, scheme, num_latent, max_duration, is_generative, stop)
        if observation_model is not None and input_size is not None:
            raise ValueError("a generative HMM reads no features: pass input_size=None, or use a PMC or PMM")
        self._adopt(observation_model, None, emission_network)
        self.transitions = self._move_table(self.num_states + 1)
        if not self.is_generative:
            self.prior = Table(self.num_states)

    def _move_logits(self, context: Tensor | None) -> Tensor:
        return self.transitions.weight

    def potentials(
        self, features: Any, live: Tensor | None, observations: Any = None, state: State | None = None
    ) -> Potentials:
        moves = self.moves()
        if self.is_generative:
            return Potentials(*self._join(moves, observations, None, live, state), ())
        posterior = widen(self._by_state(self.emission_network(features))).log_softmax(2)
        emissions = posterior - widen(self.prior.weight).log_softmax(0)
        return Potentials(emissions, moves[:-1, :-1], moves[-1, :-1], ())

    def end_scores(self, state: State) -> Tensor | None:
        return self.moves()[:-1, -1] if self.has_stop else None


class ContextHead(MarkovHead):
    """A head whose step reads a context made of earlier positions.

    Args:
        input_size: the width of the features. With an observation model they are optional, and the head
            shifts them: the law of position `t` reads the features before `t`. Feature `t` must not depend on
            observations after `t`, which `check_causal` tests.
        labels: a count, or a list of names.
        observation_model: makes the head generative. The head keeps its own copy of a built-in one.
        scheme: "auto", IOB2, BIOES, BILOU, BMES or None.
        emission_network: discriminative form only; features to `[B,T,K]`, in place of a linear layer.
        transition_network: in the discriminative form, from the context and the features side by side to
            `[B,T,K,K]`. In the generative form, from the context `[B,T,hidden_size]` to the logits
            `[B,T,K+1,K+1]`, where row K is the start and column K the stop.
        hidden_size: the width of the context, unless the observation model sets a `context_size`.
        dropout: on the context, and on what it is made from.
        num_latent, max_duration: see `Head`.
        stop: with False there is no stop probability, and the law is that of sequences of a given length.
    """

    remembers: bool

    def __init__(
        self,
        input_size: int | None,
        labels: int | Sequence[str],
        *,
        observation_model: ObservationModel | None = None,
        scheme: str | None = "auto",
        emission_network: nn.Module | None = None,
        transition_network: nn.Module | None = None,
        hidden_size: int = 128,
        dropout: float = 0.0,
        num_latent: int = 1,
        max_duration: int | None = None,
        stop: bool = True,
    ) -> None:
        is_generative = observation_model is not None
        super().__init__(input_size, labels, scheme, num_latent, max_duration, is_generative, stop)
        hidden_size = getattr(observation_model, "context_size", None) or hidden_size
        self._adopt(observation_model, hidden_size, emission_network)
        size, self.dropout = self.num_states, dropout
        if self.is_generative:
            self._embeds = hasattr(self.observation_model, "embed")
            if input_size is not None:
                self.projection = nn.Linear(input_size, hidden_size)
            elif not self._embeds:
                raise ValueError(
                    "nothing to build a context from: give the observation model a method "
                    "embed(observations) -> [B,T,hidden_size], or pass input_size and features"
                )
            self.past = Past(hidden_size, hidden_size, self.remembers)
            if transition_network is None:
                transition_network = TransitionNetwork(hidden_size, size + 1, size + 1)
        else:
            width = input_size or len(self.labels)
            self.past = Past(width, hidden_size, self.remembers)
            self.start = Table(size)
            if stop:
                self.stop = nn.Linear(self.past.output_size, size)
            if transition_network is None:
                transition_network = TransitionNetwork(self.past.output_size + width, size, size, hidden_size)
        self.transition_network = transition_network

    def context(self, state: State | None) -> Tensor:
        if state is None:
            return next(self.parameters()).new_zeros(1, 1, self.past.output_size)
        return state[0].unsqueeze(1)

    def _move_logits(self, context: Tensor | None) -> Tensor:
        return as_moves(self.transition_network(context), self.num_states + 1, self.num_states + 1)

    def potentials(
        self, features: Any, live: Tensor | None, observations: Any = None, state: State | None = None
    ) -> Potentials:
        inputs = self._read(features, observations) if self.is_generative else features
        context, after = self.past(dropout(inputs, self.dropout, self.training), live, state)
        if self.remembers:
            context = dropout(context, self.dropout, self.training)
        if self.is_generative:
            return Potentials(*self._join(self.moves(context), observations, context, live, state), after)
        size = self.num_states
        transitions = as_moves(self.transition_network(torch.cat([context, features], 2)), size, size)
        emissions = self._by_state(self.emission_network(features))
        return Potentials(emissions, transitions, self.start.weight, after)

    def _read(self, features: Tensor | None, observations: Any) -> Tensor:
        if features is None:
            return self.observation_model.embed(observations)
        projected = self.projection(features)
        return projected + self.observation_model.embed(observations) if self._embeds else projected

    def end_scores(self, state: State) -> Tensor | None:
        if not self.has_stop:
            return None
        return self.moves(self.context(state))[:, 0, :-1, -1] if self.is_generative else self.stop(state[0])


class PMC(ContextHead):
    """A pairwise Markov chain: `q(x_t, y_t | x_{t-1}, y_{t-1})`. See `ContextHead` for the arguments.

    Without an observation model, its transitions read the features of the previous and the current position.
    """

    remembers = False


class PMM(ContextHead):
    """A partially Markov model: `q(x_t, y_t | x_{t-1}, y_{1:t-1})`. See `ContextHead` for the arguments.

    An LSTM summarises the past. Without an observation model, the transitions read that summary of all
    earlier features, and the current ones.
    """

    remembers = True
