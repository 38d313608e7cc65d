"""The conditional heads: the CRF, normalised over whole sequences, and the MEMM, normalised at each step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pmmtorch.chain import Chain
from pmmtorch.heads.base import AnyChain, Head, Potentials, as_moves, split_start
from pmmtorch.nets.layers import State, Table, TransitionNetwork


class CRF(Head):
    """A linear-chain conditional random field.

    Args:
        input_size: the width of the features, or None if they are ready scores `[B,T,K]`.
        labels: a count, or a list of names.
        scheme: "auto", IOB2, BIOES, BILOU, BMES or None. Its constraints hold in the loss and in every query.
        transitions: "shared" for one matrix; "neural" to compute one from each position's features; "none"
            for a softmax under the scheme's constraints.
        emission_network: features to `[B,T,K]`, in place of a linear layer.
        transition_network: features to `[B,T,K,K]`, indexed `[from, to]`. It implies "neural".
        hidden_size: the hidden layer of the default transition network.
        num_latent, max_duration: see `Head`.
    """

    def __init__(
        self,
        input_size: int | None,
        labels: int | Sequence[str],
        *,
        scheme: str | None = "auto",
        transitions: str = "shared",
        emission_network: nn.Module | None = None,
        transition_network: nn.Module | None = None,
        hidden_size: int = 64,
        num_latent: int = 1,
        max_duration: int | None = None,
    ) -> None:
        super().__init__(input_size, labels, scheme, num_latent, max_duration)
        if transitions not in ("shared", "neural", "none"):
            raise ValueError(f"transitions must be 'shared', 'neural' or 'none', got {transitions!r}")
        if transitions == "none" and transition_network is not None:
            raise ValueError("transitions='none' leaves no use for a transition_network")
        size, width = self.num_states, input_size or len(self.labels)
        self.transition_kind = transitions if transition_network is None else "neural"
        self.emission_network = self._emission_network(emission_network)
        has_networks = not (input_size is emission_network is transition_network)
        self._takes_scores = transitions == "shared" and self.is_markov and not has_networks
        if self.transition_kind == "shared":
            self.transitions = self._move_table(size)
        elif transition_network is not None:
            self.transition_network = transition_network
        elif transitions == "neural":
            self.transition_network = TransitionNetwork(width, size, size, hidden_size)
        if transitions != "none":
            self.start, self.end = Table(size), Table(size)

    @classmethod
    def from_pytorch_crf(
        cls, state_dict: Mapping[str, Tensor], labels: Sequence[str] | None = None, scheme: str | None = None
    ) -> CRF:
        """A head on ready scores with the losses and paths of the `torchcrf.CRF` that has this state dict.

        That layer has no constraints, so here they are off unless `scheme` asks for them.
        """
        names = {"transitions": "transitions", "start": "start_transitions", "end": "end_transitions"}
        if not set(names.values()) <= set(state_dict):
            raise ValueError(f"expected the keys {list(names.values())}, got {list(state_dict)[:8]}")
        matrix = state_dict["transitions"]
        if labels is not None and len(labels) != len(matrix):
            raise ValueError(f"the state dict has {len(matrix)} tags, but there are {len(labels)} labels")
        head = cls(None, labels or len(matrix), scheme=scheme).to(matrix.device, matrix.dtype)
        head.load_state_dict({f"{ours}.weight": state_dict[theirs] for ours, theirs in names.items()})
        return head

    def _chain(self, features: Any, mask: Tensor | None, observations: Any, tags: Any) -> AnyChain:
        if not self._takes_scores or observations is not None or features is None:
            return super()._chain(features, mask, observations, tags)
        # Ready scores need no tensor operation, and Chain checks their shape.
        tables: Any = self._modules
        transitions, start, end = tables["transitions"].weight, tables["start"].weight, tables["end"].weight
        return Chain(features, transitions, start, end, mask, self.legal(features))

    def potentials(
        self, features: Any, live: Tensor | None, observations: Any = None, state: State | None = None
    ) -> Potentials:
        size = self.num_states
        emissions = self._by_state(self.emission_network(features))
        if self.transition_kind == "none":
            return Potentials(emissions, emissions.new_zeros(size, size), None, ())
        if self.transition_kind == "shared":
            return Potentials(emissions, self.transitions.weight, self.start.weight, ())
        return Potentials(
            emissions, as_moves(self.transition_network(features), size, size), self.start.weight, ()
        )

    def end_scores(self, state: State) -> Tensor | None:
        return None if self.transition_kind == "none" else self.end.weight


class MEMM(Head):
    """A maximum-entropy Markov model: `p(x_t | x_{t-1}, f_t)`, a softmax over the legal moves at each step.

    It has no stop probability, so the end rules of BIOES and its kin only remove paths.
    The arguments are as for `CRF`, but a `transition_network` returns `[B,T,K+1,K]`; row K is the start.
    """

    def __init__(
        self,
        input_size: int | None,
        labels: int | Sequence[str],
        *,
        scheme: str | None = "auto",
        emission_network: nn.Module | None = None,
        transition_network: nn.Module | None = None,
        hidden_size: int = 64,
        num_latent: int = 1,
        max_duration: int | None = None,
    ) -> None:
        super().__init__(input_size, labels, scheme, num_latent, max_duration)
        size, width = self.num_states, input_size or len(self.labels)
        self.emission_network = self._emission_network(emission_network)
        if transition_network is None:
            transition_network = TransitionNetwork(width, size + 1, size, hidden_size)
        self.transition_network = transition_network

    def potentials(
        self, features: Any, live: Tensor | None, observations: Any = None, state: State | None = None
    ) -> Potentials:
        size = self.num_states
        scores = self._by_state(self.emission_network(features))
        moves = self._normalise(
            as_moves(self.transition_network(features), size + 1, size) + scores.unsqueeze(2)
        )
        return Potentials(torch.zeros_like(scores, dtype=moves.dtype), *split_start(moves, live, state), ())

    def end_scores(self, state: State) -> None:
        return None
