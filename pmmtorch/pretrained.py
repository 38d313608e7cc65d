"""What pretrained models know of a word: its subword pieces, or its row in a table of vectors.

Like `vocabulary.py`, this is plain data that a model folder stores, and it does not import torch.
"""

from __future__ import annotations

import dataclasses
import gzip
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pmmtorch.extras import require
from pmmtorch.vocabulary import Vocabulary, check_word

PADDING = -1


@dataclass
class Pieces:
    """A Hugging Face model without its weights: how it cuts words, and what it looks like."""

    tokenizer: dict[str, Any]  # the content of tokenizer.json
    config: dict[str, Any]  # the content of config.json
    prefix: list[int]  # the special pieces before each window
    suffix: list[int]  # and those after it
    unknown: int  # stands for a word that has no piece
    size: int  # how many other pieces a window holds; even
    is_causal: bool
    forms: dict[str, int]  # as in `Vocabulary`
    num_sentences: int

    WIDTH = 16

    def __post_init__(self) -> None:
        tokenizers = require("tokenizers", "transformers")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(self.tokenizer))
        except Exception as error:  # It raises nothing narrower.
            raise ValueError(f"the tokenizer cannot be read: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # The word "[SEP]" is text like any other.

    @property
    def words(self) -> list[str]:
        """The corpus's lowercased words, as the other vocabularies list them."""
        return list(dict.fromkeys(form.lower() for form in self.forms))

    def rows(self, words: Sequence[str]) -> list[list[int]]:
        """WIDTH piece ids for each word, padded with -1: at least one, and both ends of a longer word."""
        for word in words:
            check_word(word)
        # After another word, a word is cut as in running text, whatever the tokenizer's rule on spaces.
        texts = ["a", *[f"a {word.encode(errors='replace').decode()}" for word in words]]
        lead, *encodings = (self._tokenizer.encode(text, add_special_tokens=False).ids for text in texts)
        rows, half = [], self.WIDTH // 2
        for ids in encodings:
            ids = ids[len(lead) :] or [self.unknown]
            ids = ids if len(ids) <= self.WIDTH else ids[:half] + ids[-half:]
            rows.append(ids + [PADDING] * (self.WIDTH - len(ids)))
        return rows


@dataclass
class VectorVocabulary(Vocabulary):
    """A `Vocabulary` that also knows the words of a table of vectors."""

    vector_words: list[str]
    vector_size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._vector_words = {word: index for index, word in enumerate(self.vector_words, 1)}

    @classmethod
    def extend(cls, vocabulary: Vocabulary, words: list[str], size: int) -> VectorVocabulary:
        return cls(**dataclasses.asdict(vocabulary), vector_words=words, vector_size=size)

    def vector_id(self, word: str) -> int:
        """The row of the word as written, or else lowercased; 0 if the table has neither."""
        return self._vector_words.get(word) or self._vector_words.get(word.lower(), 0)


def read_vectors(path: Path, limit: int, wanted: set[str]) -> tuple[list[str], np.ndarray]:
    """The first `limit` words of a GloVe, word2vec or fastText text file, and later ones if `wanted`.

    A word may hold spaces. Of a word's several lines, the first counts.
    """
    found: dict[str, np.ndarray] = {}
    size = number = 0
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        try:
            for number, raw in enumerate(lines, 1):
                line = (
                    raw.decode().removeprefix("\ufeff" * (number == 1)).rstrip(" \t\r\n").replace("\t", " ")
                )
                if not line:
                    continue
                if not size:
                    first = line.split(" ")
                    is_header = len(first) == 2 and all(field.isdecimal() for field in first)
                    size = int(first[1]) if is_header else len(first) - 1
                    if not size:
                        raise ValueError("expected a word and its numbers, separated by spaces")
                    if is_header:
                        continue
                if len(found) < limit or line.partition(" ")[0] in wanted:
                    found.setdefault(*_parse(line, size))
        except UnicodeDecodeError:
            raise ValueError(f"{path}, line {number}: not UTF-8; the vectors must be in text form") from None
        except (ValueError, EOFError, gzip.BadGzipFile) as error:
            raise ValueError(f"{path}, line {max(number, 1)}: {error}") from None
    if not found:
        raise ValueError(f"{path} holds no word vectors")
    return list(found), np.stack(list(found.values()))


def _parse(line: str, size: int) -> tuple[str, np.ndarray]:
    word, *numbers = line.rsplit(" ", size)
    # A decimal number at the end of a spaced word is a column too many; "Route 66" is a word.
    if len(numbers) != size or re.search(r" -?\d+\.\d+(e-?\d+)?$", word):
        raise ValueError(f"expected a word and {size} numbers, got {len(line.split(' ')) - 1}")
    vector = np.array(numbers, dtype=np.float32)
    if not np.isfinite(vector).all():
        raise ValueError(f"the vector of {word!r} holds NaN or infinity")
    return word, vector
