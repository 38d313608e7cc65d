"""The observation law of a pairwise Markov chain on a small alphabet, as one table."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from pmmtorch.labels import Labels
from pmmtorch.nets.layers import Table, widen
from pmmtorch.nets.observations import Categorical

MAX_ENTRIES = 50_000_000


class Bigram(Categorical):
    """Observations are ids `[B,T]`, with a free law `q(y_t | x_{t-1}, x_t, y_{t-1})`, for a PMC.

    The head's context is the previous id, one-hot, so its moves `q(x_t | x_{t-1}, y_{t-1})` are a table too.
    """

    @property
    def context_size(self) -> int:
        return self.vocab_size

    def _build(self, labels: Labels, context_size: int | None) -> None:
        if context_size is None:
            raise ValueError(
                "a Bigram reads the previous symbol, so it needs a PMC; an HMM takes Categorical"
            )
        states = len(labels) * self.num_latent
        shape = self.vocab_size + 1, self.vocab_size, states + 1, states
        if (entries := torch.Size(shape).numel()) > MAX_ENTRIES:
            raise ValueError(
                f"a Bigram with {self.vocab_size:,} symbols and {states} states has {entries:,} entries, "
                f"past the limit of {MAX_ENTRIES:,}: merge rare symbols, or use an HMM"
            )
        self.logits = Table(*shape)

    def table(self) -> Tensor:
        """Log-probabilities `[previous id, id, previous state, state]`; the last "previous" is the start."""
        return widen(self.logits.weight).log_softmax(1)

    def embed(self, observations: Tensor) -> Tensor:  # type: ignore[override]
        return F.one_hot(observations, self.vocab_size).to(self.logits.weight.dtype)

    def log_prob(self, observations: Tensor, context: Tensor | None) -> Tensor:
        assert context is not None
        previous = context.argmax(-1).where(context.any(-1), self.vocab_size)
        return self.table()[previous, observations]
