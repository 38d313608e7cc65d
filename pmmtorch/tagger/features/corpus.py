"""Sentences with their features extracted once, and the batches cut from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pmmtorch.labels import Labels
from pmmtorch.tagger.batches import EncodedCorpus
from pmmtorch.tagger.features import template
from pmmtorch.tagger.features.bags import Bags, Collector, Numbering, split
from pmmtorch.vocabulary import check_sentences, check_word

TEMPLATE, STATE, TRANSITION, JOINT = "template", "state", "transition", "joint"
"""The sources of features. A row of their bags is a word type, a word, a word, and a move into a word."""


class FeatureBatch(NamedTuple):
    """Sentences padded on the right, as indices into the bags of their corpus."""

    bags: dict[str, Bags]
    rows: np.ndarray  # [U], the word types that occur, and last the edge of the sentence
    types: np.ndarray  # [B,T+2·REACH], into rows
    places: np.ndarray  # [B,T], each word's number in the corpus; -1 where masked
    mask: Tensor  # [B,T]
    tags: Tensor  # [B,T], -100 where unknown or masked

    def to(self, device: torch.device | str, non_blocking: bool = False) -> FeatureBatch:
        mask, tags = (x.to(device, non_blocking=non_blocking) for x in (self.mask, self.tags))
        return self._replace(mask=mask, tags=tags)


class FeatureCorpus(EncodedCorpus):
    """Extracts the features of each source in `ids`, by that source's `Numbering` or trained index.

    Without a `features` function, the items of the sentences are themselves the features of STATE.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[Any]],
        tag_lists: Sequence[Sequence[str | None]] | None,
        labels: Labels,
        ids: Mapping[str, dict[str, Any]],
        features: Callable | None,
        joint_features: Callable | None,
    ) -> None:
        sentences = list(sentences)
        check_sentences(sentences, tag_lists)
        self.bags: dict[str, Bags] = {}
        collectors = {source: Collector(ids[source]) for source in ids if source != TEMPLATE}

        def describe(words: Sequence[str]) -> Tensor:
            if TEMPLATE in ids:
                for word in words:
                    check_word(word)
                known = ids[TEMPLATE]
                if isinstance(known, Numbering):
                    known.update(zip(template.names(words), count()))
                    known = template.index(known)
                self.bags[TEMPLATE] = template.describe(words, known)
            return torch.arange(1, len(words) + 1)

        words = sentences if TEMPLATE in ids else [[""] * len(sentence) for sentence in sentences]
        super().__init__(words, tag_lists, describe, labels)
        self._first_words = np.cumsum([0, *self.lengths])
        for number, sentence in enumerate(sentences if collectors else ()):
            for position, item in enumerate(sentence):
                try:
                    if STATE in ids:
                        state, move = split(features(sentence, position) if features else item)
                        collectors[STATE].add(state)
                        collectors[TRANSITION].add(move if position else ())
                    if joint_features:
                        for previous, tag in product(labels if position else [None] * len(labels), labels):
                            collectors[JOINT].add(joint_features(previous, tag, sentence, position))
                except ValueError as error:
                    raise ValueError(f"sentence {number}, word {position}: {error}") from error
        self.bags |= {source: collector.finish() for source, collector in collectors.items()}

    def batch(self, indices: Sequence[int]) -> FeatureBatch:  # type: ignore[override]
        words = super().batch(indices)
        live, (B, T) = words.mask.numpy(), words.mask.shape
        types = np.full((B, T + 2 * template.REACH), len(words.rows))
        np.copyto(types[:, template.REACH : template.REACH + T], words.types.numpy(), where=live)
        places = np.where(live, self._first_words[np.asarray(indices, np.int64), None] + np.arange(T), -1)
        return FeatureBatch(
            self.bags, np.append(words.rows.numpy(), 0), types, places, words.mask, words.tags
        )
