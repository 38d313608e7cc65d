"""Observation models: the law of what is seen, given the tags and the past."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from pmmtorch.labels import Labels
from pmmtorch.nets.layers import PairSoftmax, embedding


class ObservationModel(Protocol):
    """What a generative head needs of an observation model. Make yours an `nn.Module`, so that it trains.

    If it also has `embed(observations) -> [B,T,hidden_size]`, a PMC or PMM builds its context from that.
    Otherwise the context comes from the features passed to the head.
    """

    def log_prob(self, observations: Any, context: Tensor | None) -> Tensor:
        """`log q(y_t | x_t, context_t)` as `[B,T,K]`, or `log q(y_t | x_{t-1}, x_t, context_t)` as
        `[B,T,K+1,K]`, where row K stands for the start of the sequence.

        `context` is `[B,T,hidden_size]`, made from positions before `t` alone. An HMM passes None.
        """


class BuiltInModel(nn.Module, ABC):
    """An observation model that learns the number of states and the context's size from its head."""

    is_bound = False
    num_latent = 1

    def bind(self, labels: Labels, context_size: int | None, num_latent: int = 1) -> Self:
        """A copy with parameters for one head. The original stays as it is, and can serve other heads.

        The copy has a law for each state, numbered `tag * num_latent + u`.
        """
        if self.is_bound:
            raise ValueError("this observation model already belongs to a head; pass a new one")
        bound = copy.deepcopy(self)
        bound.is_bound, bound.num_latent = True, num_latent
        bound._build(labels, context_size)
        return bound

    @abstractmethod
    def _build(self, labels: Labels, context_size: int | None) -> None:
        """Make the parameters."""

    @abstractmethod
    def prepare(self, observations: Tensor, tags: Tensor | None = None) -> Any:
        """Check the observations, and do the work that needs no context. The training loss passes `tags`."""

    def read(self, observations: Tensor, live: Tensor | None, tags: Tensor | None = None) -> Any:
        """`prepare` for a masked batch. A model that reads earlier observations must skip the holes."""
        return self.prepare(observations, tags)


def refuse_rows(bad: Tensor, problem: str) -> None:
    """Name the first row of `bad [B,T]` that holds a True, where looking costs no wait for a device."""
    if bad.is_cpu and not torch.compiler.is_compiling() and bad.any():
        raise ValueError(f"row {int(bad.any(1).nonzero()[0])} of the observations holds {problem}")


class Categorical(BuiltInModel):
    """Observations are ids `[B,T]` below `vocab_size`.

    While tags times `vocab_size` is at most 4096, the context acts on each tag's law apart. Beyond that it
    adds the same logits for every tag.
    """

    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        if vocab_size < 1:
            raise ValueError(f"vocab_size must be at least 1, got {vocab_size}")
        self.vocab_size = vocab_size

    def _build(self, labels: Labels, context_size: int | None) -> None:
        states = len(labels) * self.num_latent
        per_tag = states * self.vocab_size <= 4096
        self.law = PairSoftmax(states, self.vocab_size, context_size, per_tag)
        if context_size is not None:
            self.embed = embedding(self.vocab_size, context_size, scale=1.0)

    def prepare(self, observations: Tensor, tags: Tensor | None = None) -> Tensor:
        if observations.dim() != 2 or observations.is_floating_point():
            raise ValueError(
                f"observations must be integer ids [B,T], got {observations.dtype} {list(observations.shape)}"
            )
        outside = (observations < 0) | (observations >= self.vocab_size)
        refuse_rows(outside, f"an id outside the vocabulary of {self.vocab_size}")
        return observations.long()

    def log_prob(self, observations: Tensor, context: Tensor | None) -> Tensor:
        return self.law(observations, context, self.law.tables())
