"""Tag words with a file from `pmmtorch export`. This needs onnxruntime and NumPy, and never imports torch."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pmmtorch.extras import require
from pmmtorch.pretrained import Pieces, VectorVocabulary
from pmmtorch.schemes import convert
from pmmtorch.text import Token, tokenize
from pmmtorch.vocabulary import Lexicon, Sentences, Vocabulary, check_sentences, lowercased

__all__ = ["OnnxTagger"]

FORMAT_VERSION = 1
KINDS: dict[str, Callable[..., Any]] = {
    kind.__name__: kind for kind in (Vocabulary, VectorVocabulary, Lexicon, Pieces)
}
_BATCH_POSITIONS = 2048


class OnnxTagger:
    """An exported tagger. Keyword arguments go to `onnxruntime.InferenceSession`.

    Attributes:
        labels: the tag names, in id order.
        session: runs the graph, from `words` [B,T,F] and `mask` [B,T] to `tags` [B,T].
    """

    def __init__(self, path: str | Path, **options: Any) -> None:
        onnxruntime = require("onnxruntime", "onnx")
        try:
            self.session = onnxruntime.InferenceSession(str(path), **options)
        except Exception as error:  # Its errors share no narrower base.
            raise ValueError(f"onnxruntime cannot open {path}: {error}") from error
        metadata = self.session.get_modelmeta().custom_metadata_map
        if "pmmtorch_format" not in metadata:
            raise ValueError(f"{path} was not written by pmmtorch export")
        if int(metadata["pmmtorch_format"]) > FORMAT_VERSION:
            raise ValueError(f"{path} was exported by a newer pmmtorch: upgrade this one")
        self.labels: list[str] = json.loads(metadata["labels"])
        self._lowercase = json.loads(metadata.get("lowercase", "false"))
        self._answer_scheme = json.loads(metadata.get("answer_scheme", "null"))
        self._vocabularies = [KINDS[kind](**data) for kind, data in json.loads(metadata["vocabularies"])]
        self._known = frozenset(self._vocabularies[0].words)

    def tokenize(self, text: str) -> list[Token]:
        """The words of a raw string, with their offsets, as `Tagger.tokenize` splits it."""
        return tokenize(text, self._known)

    def inputs(self, sentences: Sentences) -> dict[str, np.ndarray]:
        """The graph's inputs for these sentences as one batch, of at least one position."""
        check_sentences(sentences)
        sentences = lowercased(sentences) if self._lowercase else sentences
        types = {"": 0}  # Padding points to the first type.
        words = [types.setdefault(word, len(types)) for sentence in sentences for word in sentence]
        lengths = np.array([len(sentence) for sentence in sentences], dtype=np.int64)
        mask = np.arange(lengths.max(initial=1)) < lengths[:, None]
        index = np.zeros(mask.shape, dtype=np.int64)
        index[mask] = words
        rows = np.hstack([_describe(vocabulary, list(types)) for vocabulary in self._vocabularies])
        return {"words": rows[index], "mask": mask}

    def predict(self, texts: Sequence[Sequence[str] | str] | str) -> list:
        """The most probable tags of each list of words or raw string. One string alone gives one list."""
        if isinstance(texts, str):
            return self.predict([texts])[0]
        sentences = [[t.text for t in self.tokenize(row)] if isinstance(row, str) else row for row in texts]
        check_sentences(sentences)
        answers: list[list[str]] = [[] for _ in sentences]
        order = sorted(range(len(sentences)), key=lambda number: -len(sentences[number]))
        first = 0
        while first < len(order) and (longest := len(sentences[order[first]])):
            group = order[first : first + max(1, _BATCH_POSITIONS // longest)]
            paths = self.session.run(["tags"], self.inputs([sentences[number] for number in group]))[0]
            for number, path in zip(group, paths.tolist(), strict=True):
                if path[0] == -1:
                    raise ValueError(f"sentence {number}: the model gives every tag sequence probability 0")
                answers[number] = [self.labels[tag] for tag in path[: len(sentences[number])]]
            first += len(group)
        return [convert(tags, self._answer_scheme) for tags in answers]


def _describe(vocabulary: Any, words: Sequence[str]) -> np.ndarray:
    if isinstance(vocabulary, Pieces):
        return np.array(vocabulary.rows(words), dtype=np.int64)
    rows = [vocabulary.describe(word) for word in words]
    if isinstance(vocabulary, VectorVocabulary):
        rows = [[*row, vocabulary.vector_id(word)] for row, word in zip(rows, words, strict=True)]
    return np.array(rows, dtype=np.int64)
