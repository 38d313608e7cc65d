"""Encoders: words to features, each declaring how far it looks back and ahead."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pmmtorch.nets.layers import RowTable, State, dropout, embedding, take
from pmmtorch.nets.recurrent import Recurrent
from pmmtorch.nets.scaling import Standardiser
from pmmtorch.vocabulary import Vocabulary


class WordVectors(nn.Module):
    """Rows of `Vocabulary.describe` `[U,F]` to vectors `[U,output_size]`: word, affixes and characters.

    In training a word seen `n` times is taken for unseen with probability `a / (a + n)`, where `a` is
    `word_dropout`, so that the model learns what to do with new words.
    """

    def __init__(self, vocabulary: Vocabulary, size: int, word_dropout: float) -> None:
        super().__init__()
        self.word_dropout, self.output_size = word_dropout, 3 * size
        self.words = embedding(len(vocabulary.words) + 1, size)
        self.affixes = embedding(len(vocabulary.affixes) + 1, size)
        self.characters = embedding(len(vocabulary.characters) + 2, 24, scale=0.5)
        self.trigrams = nn.Linear(3 * 24, size)

    def forward(self, rows: Tensor) -> Tensor:
        words, affixes = rows[:, 0], rows[:, 2 : -Vocabulary.WIDTH]
        if self.training and self.word_dropout:
            chance = self.word_dropout / (self.word_dropout + rows[:, 1])
            words = words * (torch.rand_like(chance) >= chance)
        trigrams = F.pad(rows[:, -Vocabulary.WIDTH :], (1, 1)).unfold(1, 3, 1)
        spelling = self.trigrams(self.characters(trigrams).flatten(2)).max(1).values
        return torch.cat([self.words(words), self.affixes(affixes).sum(1), spelling], 1)


class StepVectors(nn.Module):
    """Observed vectors `[U,size]`, in any units, to vectors `[U,output_size]`."""

    def __init__(self, size: int, output_size: int) -> None:
        super().__init__()
        self.output_size, self.standard = output_size, Standardiser(size)
        self.layer = nn.Linear(size, output_size)

    def forward(self, rows: Tensor) -> Tensor:
        return F.gelu(self.layer(self.standard(rows).to(self.layer.weight.dtype)))


class Encoder(nn.Module):
    """Turns words into features in two stages: `embed` for each word type, then `forward` in context.

    With a number in place of the vocabulary, it reads vectors of that size.

    Attributes:
        look_back, look_ahead: how many words before and after its own a feature can depend on; may be `inf`.
        output_size: the width of the features.
    """

    look_back: float
    look_ahead: float
    output_size: int

    def __init__(self, vocabulary: Vocabulary, embedding_size: int, dropout: float, word_dropout: float):
        super().__init__()
        self.vocabulary, self.dropout = vocabulary, dropout
        self.embed: Any
        if isinstance(vocabulary, int):
            self.embed = StepVectors(vocabulary, embedding_size)
        else:
            self._rows, self.embed = (
                RowTable(vocabulary),
                WordVectors(vocabulary, embedding_size, word_dropout),
            )

    def describe(self, words: Sequence[str]) -> Tensor:
        """One row of ids for each word, `[U,F]`, as `embed` takes them."""
        return self._rows(words)

    def _drop(self, values: Tensor) -> Tensor:
        return dropout(values, self.dropout, self.training)

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """Word vectors `[B,T,E]`, padded on the right as `mask` says, to features `[B,T,output_size]`."""
        delay = int(self.look_ahead)
        if delay:
            vectors = F.pad(vectors * mask.unsqueeze(-1), (0, 0, 0, delay))
        return self.advance(vectors, None)[0][:, delay:]

    def advance(self, vectors: Tensor, state: State | None) -> tuple[Tensor, State]:
        """Read more word vectors. Each yields the features of the word `look_ahead` places before it.

        So the first `look_ahead` outputs belong to no word, and as many zero vectors end a sentence.
        """
        raise ValueError(f"{type(self).__name__} reads the whole sentence, so it cannot go word by word")


class WindowEncoder(Encoder):
    """One hidden layer over `width` words on each side, or `width` before and `look_ahead` after.

    Width 0 reads each word alone, which makes a CRF with shared transitions a simple CRF.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        width: int = 2,
        look_ahead: int | None = None,
        hidden_size: int = 256,
        embedding_size: int = 64,
        dropout: float = 0.3,
        word_dropout: float = 1.0,
    ) -> None:
        super().__init__(vocabulary, embedding_size, dropout, word_dropout)
        self.look_back, self.look_ahead = width, width if look_ahead is None else look_ahead
        self.output_size, self.span = hidden_size, width + 1 + int(self.look_ahead)
        self.layer = nn.Linear(self.span * self.embed.output_size, hidden_size)

    def advance(self, vectors: Tensor, state: State | None) -> tuple[Tensor, State]:
        batch, length, size = vectors.shape
        before = vectors.new_zeros(batch, self.span - 1, size) if state is None else state[0]
        vectors = torch.cat([before, self._drop(vectors)], 1)
        windows = torch.cat([vectors[:, offset : offset + length] for offset in range(self.span)], 2)
        return self._drop(self.layer(windows).relu()), (vectors[:, length:],)


class LSTMEncoder(Encoder):
    """A causal LSTM: a feature reads its word and all before it."""

    look_back, look_ahead = math.inf, 0

    def __init__(
        self,
        vocabulary: Vocabulary,
        hidden_size: int = 192,
        num_layers: int = 1,
        embedding_size: int = 64,
        dropout: float = 0.4,
        word_dropout: float = 2.0,
    ) -> None:
        super().__init__(vocabulary, embedding_size, dropout, word_dropout)
        self.output_size = hidden_size
        sizes = [self.embed.output_size] + [hidden_size] * (num_layers - 1)
        self.layers = nn.ModuleList(Recurrent(size, hidden_size) for size in sizes)

    def advance(self, vectors: Tensor, state: State | None) -> tuple[Tensor, State]:
        after: State = ()
        for depth, layer in enumerate(self.layers):
            vectors, memory = layer(self._drop(vectors), state and state[2 * depth : 2 * depth + 2])
            after += memory
        return self._drop(vectors), after


class BiLSTMEncoder(Encoder):
    """A bidirectional LSTM, `hidden_size` wide in each direction: a feature reads the whole sentence."""

    look_back = look_ahead = math.inf

    def __init__(
        self,
        vocabulary: Vocabulary,
        hidden_size: int = 128,
        num_layers: int = 1,
        embedding_size: int = 64,
        dropout: float = 0.5,
        word_dropout: float = 2.0,
    ) -> None:
        super().__init__(vocabulary, embedding_size, dropout, word_dropout)
        self.output_size = 2 * hidden_size
        sizes = [self.embed.output_size] + [self.output_size] * (num_layers - 1)
        self.forwards = nn.ModuleList(Recurrent(size, hidden_size) for size in sizes)
        self.backwards = nn.ModuleList(Recurrent(size, hidden_size) for size in sizes)

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        # Mirroring each row within its length keeps the fused LSTM kernels, which packing would lose.
        positions = torch.arange(mask.shape[1], device=mask.device)
        mirror = torch.where(mask, mask.sum(1, keepdim=True) - 1 - positions, positions)
        for ahead, back in zip(self.forwards, self.backwards, strict=True):
            vectors = self._drop(vectors)
            vectors = torch.cat([ahead(vectors)[0], take(back(take(vectors, mirror))[0], mirror)], 2)
        return self._drop(vectors)
