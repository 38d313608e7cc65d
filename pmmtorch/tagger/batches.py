"""A corpus encoded once, and the batches cut from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pmmtorch.labels import UNKNOWN, Labels
from pmmtorch.vocabulary import Sentences, check_sentences, check_word

TagLists = Sequence[Sequence[Any]] | None


class Batch(NamedTuple):
    """Sentences padded on the right. Each word type is described once, and positions point to it."""

    rows: Tensor  # [U,F], one row of ids for each word type
    types: Tensor  # [B,T], into rows
    mask: Tensor  # [B,T]
    tags: Tensor  # [B,T], -100 where unknown or masked
    allowed: Tensor | None = None  # [B,T,K], in a corpus with sets of allowed tags

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Batch:
        return Batch(*(x if x is None else x.to(device, non_blocking=non_blocking) for x in self))  # type: ignore[arg-type]


class EncodedCorpus:
    """Sentences as flat arrays of ids. A tag that is not among the labels is stored as unknown."""

    def __init__(
        self,
        sentences: Sentences,
        tag_lists: TagLists,
        describe: Callable[[Sequence[str]], Tensor],
        labels: Labels,
    ) -> None:
        sentences = list(sentences)
        check_sentences(sentences, tag_lists)
        types = {"": 0}  # Padding points to the first type.
        try:
            words = [types.setdefault(word, len(types)) for sentence in sentences for word in sentence]
        except TypeError:
            check_word(next(word for sentence in sentences for word in sentence if not isinstance(word, str)))
            raise
        self._hold(sentences, describe(list(types)), np.array([*words, 0], dtype=np.int64), tag_lists, labels)

    def _hold(
        self, sentences: Sequence[Sized], rows: Tensor, words: np.ndarray, tag_lists: TagLists, labels: Labels
    ) -> None:
        """`words` points into `rows` for each position, and last for padding."""
        self.lengths = [len(sentence) for sentence in sentences]
        self._lengths = np.array(self.lengths, dtype=np.int64)
        self._starts = self._lengths.cumsum() - self._lengths
        self._rows, self._words = rows, words
        self._tags, self._allowed = np.full(len(words), UNKNOWN), None
        if tag_lists is None:
            return
        tags: list[Any] = [frozenset(tag) if type(tag) is set else tag for row in tag_lists for tag in row]
        self._tags[:-1] = [labels.ids.get(tag, UNKNOWN) for tag in tags]
        if choices := [at for at, tag in enumerate(tags) if type(tag) is frozenset]:
            self._allowed = np.ones((len(words), len(labels)), dtype=bool)
            self._allowed[choices] = False
            for at in choices:
                if not tags[at]:
                    raise ValueError(
                        f"sentence {self._starts.searchsorted(at, 'right') - 1} has an empty set of tags"
                    )
                self._allowed[at, labels.to_ids(tags[at])] = True

    def __len__(self) -> int:
        return len(self.lengths)

    def batch(self, indices: Sequence[int]) -> Batch:
        """The sentences with these numbers; it serves as a DataLoader's `collate_fn`."""
        return self.batches([indices])[0]

    def batches(self, groups: Sequence[Sequence[int]]) -> list[Batch]:
        """One batch for each group of sentence numbers, all with the same `rows`."""
        places = [self._places(np.asarray(group, dtype=np.int64)) for group in groups]
        words = [self._words[at] for at in places]
        present = np.unique(np.concatenate(words, axis=None))
        rows, types = self._rows[torch.from_numpy(present)], np.empty(len(self._rows), np.int64)
        types[present] = np.arange(len(present))
        return [
            Batch(rows, *map(torch.from_numpy, (types[ids], at >= 0, *self._gold(at))))
            for ids, at in zip(words, places, strict=True)
        ]

    def _gold(self, at: np.ndarray | slice) -> list[np.ndarray]:
        return [self._tags[at]] if self._allowed is None else [self._tags[at], self._allowed[at]]

    def unpadded(self) -> list[Any]:
        """The rows, the tags and the allowed tags or None, each as a list with a tensor for each sentence."""
        flat = self._rows[torch.from_numpy(self._words[:-1])], *map(torch.from_numpy, self._gold(slice(-1)))
        return [*(list(part.split(self.lengths)) for part in flat), None][:3]

    def _places(self, chosen: np.ndarray) -> np.ndarray:
        """Where each position `[B,T]` is in the flat arrays; -1 for padding."""
        offsets = np.arange(self._lengths[chosen].max(initial=0))
        return np.where(offsets < self._lengths[chosen, None], self._starts[chosen, None] + offsets, -1)

    def by_length(self, max_positions: int) -> Iterator[list[int]]:
        """Groups of similar length, each at most that many positions when padded, or one sentence."""
        group: list[int] = []
        for index in np.argsort(self._lengths, kind="stable").tolist():
            if group and (len(group) + 1) * self.lengths[index] > max_positions:
                yield group
                group = []
            group.append(index)
        if group:
            yield group


class EncodedVectors(EncodedCorpus):
    """Checked sequences `[T,size]`. Each position has a row of its own, and padding repeats the first."""

    def __init__(
        self, sequences: Sequence[np.ndarray], tag_lists: TagLists, size: int, labels: Labels
    ) -> None:
        rows = torch.from_numpy(np.concatenate([*sequences, np.zeros((1, size))]))
        self._hold(sequences, rows, np.append(np.arange(len(rows) - 1), 0), tag_lists, labels)

    def batches(self, groups: Sequence[Sequence[int]]) -> list[Batch]:
        """One batch for each group of sequence numbers."""
        return [self._batch(self._places(np.asarray(group, dtype=np.int64))) for group in groups]

    def _batch(self, at: np.ndarray) -> Batch:
        rows = self._rows[torch.from_numpy(self._words[at.ravel()])]
        return Batch(
            rows, torch.arange(at.size).view(at.shape), *map(torch.from_numpy, (at >= 0, *self._gold(at)))
        )
