"""A corpus encoded once, and the batches cut from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pmmtorch.labels import UNKNOWN, Labels
from pmmtorch.vocabulary import Sentences, check_sentences, check_word


class Batch(NamedTuple):
    """Sentences padded on the right. Each word type is described once, and positions point to it."""

    rows: Tensor  # [U,F], one row of ids for each word type
    types: Tensor  # [B,T], into rows
    mask: Tensor  # [B,T]
    tags: Tensor  # [B,T], -100 where unknown or masked

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Batch:
        return Batch(*(tensor.to(device, non_blocking=non_blocking) for tensor in self))


class EncodedCorpus:
    """Sentences as flat arrays of ids. A tag that is not among the labels is stored as unknown."""

    def __init__(
        self,
        sentences: Sentences,
        tag_lists: Sequence[Sequence[str | None]] | None,
        describe: Callable[[Sequence[str]], Tensor],
        labels: Labels,
    ) -> None:
        sentences = list(sentences)
        check_sentences(sentences, tag_lists)
        self.lengths = [len(sentence) for sentence in sentences]
        self._lengths = np.array(self.lengths, dtype=np.int64)
        self._starts = self._lengths.cumsum() - self._lengths
        types = {"": 0}  # Padding points to the first type.
        try:
            words = [types.setdefault(word, len(types)) for sentence in sentences for word in sentence]
        except TypeError:
            check_word(next(word for sentence in sentences for word in sentence if not isinstance(word, str)))
            raise
        self._rows = describe(list(types))
        self._words = np.array([*words, 0], dtype=np.int64)
        self._tags = np.full(len(self._words), UNKNOWN)
        if tag_lists is not None:
            self._tags[:-1] = [labels.ids.get(tag, UNKNOWN) for tags in tag_lists for tag in tags]  # type: ignore[arg-type]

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
            Batch(rows, *map(torch.from_numpy, (types[ids], at >= 0, self._tags[at])))
            for ids, at in zip(words, places, strict=True)
        ]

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
