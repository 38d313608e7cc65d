"""Pretrained word vectors, added to what an encoder learns for each word."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from pmmtorch.nets.encoders import Encoder
from pmmtorch.nets.layers import State
from pmmtorch.pretrained import VectorVocabulary, read_vectors
from pmmtorch.vocabulary import Vocabulary

log = logging.getLogger(__name__)


class VectorEncoder(Encoder):
    """An encoder whose word vectors also get a linear map of fixed, pretrained ones.

    The table is never trained, so words outside the corpus stay comparable to those within it.
    """

    vocabulary: VectorVocabulary
    table: Tensor  # [words + 1, vector_size]; row 0, for words that have no vector, is zero

    def __init__(self, inner: Encoder, vocabulary: VectorVocabulary) -> None:
        nn.Module.__init__(self)
        self.inner, self.vocabulary, self.output_size = inner, vocabulary, inner.output_size
        self.look_back, self.look_ahead = inner.look_back, inner.look_ahead
        self.register_buffer("table", torch.zeros(len(vocabulary.vector_words) + 1, vocabulary.vector_size))
        self.projection = nn.Linear(vocabulary.vector_size, inner.embed.output_size, bias=False)

    @classmethod
    def read(cls, inner: Encoder, vectors: str = "", max_vectors: int = 200_000) -> VectorEncoder:
        """Add the first `max_vectors` words of the text file `vectors`, and all those of the corpus."""
        known: Vocabulary = inner.vocabulary
        words, table = read_vectors(Path(vectors).expanduser(), max_vectors, {*known.forms, *known.words})
        encoder = cls(inner, VectorVocabulary.extend(known, words, table.shape[1]))
        covered = sum(count for word, count in known.forms.items() if encoder.vocabulary.vector_id(word))
        if not covered:
            raise ValueError(f"{vectors} has a vector for no word of the corpus")
        share = covered / sum(known.forms.values())
        log.info("%s: %s vectors, for %.1f%% of the corpus", vectors, f"{len(words):,}", 100 * share)
        values = torch.from_numpy(table)
        # Files differ in scale a hundredfold; one factor brings them to that of the learned vectors.
        scale = 0.5 * values.numel() ** 0.5 / values.norm(dim=1).norm().clamp(min=1e-12)
        torch.mul(values, scale, out=encoder.table[1:])
        return encoder

    def describe(self, words: Sequence[str]) -> Tensor:
        rows = self.inner.describe(words)
        ids = torch.tensor([self.vocabulary.vector_id(word) for word in words], dtype=torch.int64)
        return torch.cat([rows, ids.unsqueeze(1)], 1)

    def embed(self, rows: Tensor) -> Tensor:  # type: ignore[override]
        return self.inner.embed(rows[:, :-1]) + self.projection(self.table[rows[:, -1]])

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        return self.inner(vectors, mask)

    def advance(self, vectors: Tensor, state: State | None) -> tuple[Tensor, State]:
        return self.inner.advance(vectors, state)
