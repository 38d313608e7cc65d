"""Words to ids, classes and shapes. Nothing here is specific to a language.

Both vocabularies are plain lists of strings, which is what a model folder stores, and turn a word into one
row of integers. Saved weights depend on those rows: a change to them needs a new model format version.
"""

from __future__ import annotations

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby, islice, pairwise

Sentences = Sequence[Sequence[str]]

MAX_WORD_LENGTH = 100_000
MAX_SENTENCE_LENGTH = 200_000
LOWER, TITLE, UPPER, MIXED = range(4)
NUM_CASES = 4

_SYMBOLS = {"L": "a", "M": "a", "N": "0"}  # By Unicode category; vowel signs and accents are marks.


def check_word(word: object) -> None:
    if not isinstance(word, str):
        raise ValueError(f"a word must be a string, got {word!r}")
    if len(word) > MAX_WORD_LENGTH:
        raise ValueError(f"the word {word[:20]!r}... is longer than {MAX_WORD_LENGTH} characters")


def lowercased(sentences: Sentences) -> list[list[str]]:
    """The words as a model that was trained on lowercased text reads them."""
    check_sentences(sentences)
    return [[word.lower() if isinstance(word, str) else word for word in words] for words in sentences]


def check_sentences(sentences: Sentences, tag_lists: Sequence[Sequence] | None = None) -> None:
    """Refuse what is not a list of lists of words, or tags that do not line up with them."""
    for number, sentence in enumerate(sentences):
        if isinstance(sentence, dict):
            raise ValueError(f"sentence {number} is a dict; pass lists of words, or lists of feature dicts")
        if isinstance(sentence, str) or not isinstance(sentence, Sized):
            raise ValueError(f"sentence {number} is {sentence!r:.40}; pass lists of words")
        if len(sentence) > MAX_SENTENCE_LENGTH:
            raise ValueError(
                f"sentence {number} has {len(sentence):,} words, over the limit of {MAX_SENTENCE_LENGTH:,}: "
                "split it, or use a stream, which has no limit"
            )
    if tag_lists is None:
        return
    if len(tag_lists) != len(sentences):
        raise ValueError(f"got {len(sentences)} sentences but {len(tag_lists)} lists of tags")
    for number, (sentence, tags) in enumerate(zip(sentences, tag_lists, strict=True)):
        if len(sentence) != len(tags):
            raise ValueError(f"sentence {number} has {len(sentence)} words but {len(tags)} tags")


def count_passages(sequences: Sequence[Iterable], passages: int) -> Counter:
    """In how many passages each item occurs, when the corpus is cut into about that many.

    A rare word repeats within a document, so its token count overstates the chance of meeting it in new text.
    """
    size = max(1, len(sequences) // passages)
    counts: Counter = Counter()
    for start in range(0, len(sequences), size):
        counts.update({item: 1 for sequence in sequences[start : start + size] for item in sequence}.keys())
    return counts


def pattern(word: str) -> str:
    """A short sketch of a word's letters, digits and punctuation: "b-52s" gives "a-0a"."""
    if word.isalpha():
        return "a"
    runs = groupby(_SYMBOLS.get(unicodedata.category(character)[0], character) for character in word)
    return "".join(symbol for symbol, _ in islice(runs, 5))


def casings(lower: str) -> list[str | None]:
    """The lower, title and upper forms of a lowercased word; None for one that is not a new form of it."""
    title, upper = lower[:1].upper() + lower[1:], lower.upper()
    return [
        lower,
        title if title != lower and title.lower() == lower else None,
        upper if upper not in (lower, title) and upper.lower() == lower else None,
    ]


def _case(word: str, forms: list[str | None]) -> int:
    return forms.index(word) if word in forms else MIXED


def _commonest(counts: Counter, limit: int | None = None, at_least: int = 1) -> list[str]:
    return [item for item, count in counts.most_common(limit) if count >= at_least]


def _number(items: Iterable[str], first: int) -> dict[str, int]:
    return {item: index for index, item in enumerate(items, first)}


def _count_words(sentences: Sentences) -> Counter:
    check_sentences(sentences)
    counts = Counter(word for sentence in sentences for word in sentence)
    if not counts:
        raise ValueError("cannot build a vocabulary: the sentences hold no words")
    for word in counts:
        check_word(word)
    return counts


@dataclass
class Vocabulary:
    """What an encoder knows of a word: its lowercased form, its affixes and shape, and its characters."""

    words: list[str]
    counts: list[int]
    affixes: list[str]
    characters: list[str]
    forms: dict[str, int]  # each word as written, with its token count: the word law of a converted model
    num_sentences: int

    NUM_AFFIXES = 10
    WIDTH = 14
    COLUMNS = 2 + NUM_AFFIXES + WIDTH

    def __post_init__(self) -> None:
        self._words, self._affixes = _number(self.words, 1), _number(self.affixes, 1)
        self._characters = _number(self.characters, 2)

    @classmethod
    def fit(cls, sentences: Sentences) -> Vocabulary:
        forms = _count_words(sentences)
        counts = count_passages([[word.lower() for word in sentence] for sentence in sentences], 200)
        words = _commonest(counts)
        return cls(
            words=words,
            counts=[counts[word] for word in words],
            affixes=_commonest(
                Counter(a for form in forms for a in cls._affixes_of(form, forms)), at_least=3
            ),
            characters=_commonest(Counter(c for form in forms for c in form), at_least=2),
            forms=dict(forms.most_common()),
            num_sentences=sum(1 for sentence in sentences if len(sentence)),
        )

    @staticmethod
    def _affixes_of(word: str, forms: dict[str, int]) -> list[str]:
        """Prefixes, suffixes, and other clues that are looked up in the same table."""
        lower = word.lower()
        variants = casings(lower)
        case = _case(word, variants)
        # How common the word is in its other cases tells a name from a word that is merely capitalised.
        others = [0 if form is None or form == word else forms.get(form, 0) for form in variants[:UPPER]]
        return [
            f"c{case}",
            f"o{case}{[(count > 0) + (count > 2) + (count > 15) for count in others]}",
            f"l{case}{min(len(word), 9)}",
            f"p{pattern(lower)}",
            *[f"<{size}{lower[:size]}" for size in (2, 3)],
            *[f">{size}{lower[-size:]}" for size in (1, 2, 3, 4)],
        ]

    def describe(self, word: str) -> list[int]:
        """Word id, its count, NUM_AFFIXES affix ids, and WIDTH character ids (both ends of a long word)."""
        check_word(word)
        index, half = self._words.get(word.lower(), 0), self.WIDTH // 2
        letters = word if len(word) <= self.WIDTH else word[:half] + word[-half:]
        return [
            index,
            self.counts[index - 1] if index else 0,
            *[self._affixes.get(affix, 0) for affix in self._affixes_of(word, self.forms)],
            *[self._characters.get(letter, 1) for letter in letters],
            *[0] * (self.WIDTH - len(letters)),
        ]


class Column(IntEnum):
    """The fields of a row of `Lexicon.describe`."""

    WORD = 0  # the lowercased word; 0 if unseen
    CLASS = 1
    SHAPE = 2
    SUFFIX = 3  # its longest listed suffix; the rest is the stem
    CASE = 4
    CASINGS = 5  # a bit for each case, but lower, that the word can take
    CASE_COST = 6  # -log q(which letters are capitals | mixed case), in millinats
    STEM_COST = 7  # -log q(the part of the stem that BIGRAMS leaves out), in millinats
    BIGRAMS = 8  # Lexicon.WIDTH character bigrams of the stem; 0 pads


@dataclass
class Lexicon:
    """How the generative word model takes a word apart: class, lowercased identity, spelling and case.

    The first `num_frequent` words are a class each. Any other word's class is its shape.
    """

    words: list[str]
    num_frequent: int
    suffixes: list[str]
    shapes: list[str]
    characters: list[str]

    WIDTH = 12
    COLUMNS = Column.BIGRAMS + WIDTH
    MAX_SUFFIX = 4
    MAX_CHARACTERS = 2000
    MAX_PREVIOUS = 96  # A rarer character is, to the one after it, like any other rare one.

    def __post_init__(self) -> None:
        self._words, self._shapes = _number(self.words, 1), _number(self.shapes, 1)
        self._suffixes = _number(self.suffixes, 0)
        self._characters = _number(self.characters, 2)  # 0 is the edge of the stem, 1 any other character
        self.num_shapes, self.num_characters = len(self.shapes) + 1, len(self.characters) + 2
        self.num_previous = min(self.num_characters, self.MAX_PREVIOUS)
        self.num_classes = self.num_frequent + self.num_shapes

    @classmethod
    def fit(cls, sentences: Sentences, num_frequent: int, num_suffixes: int) -> Lexicon:
        counts: Counter = Counter()
        for word, count in _count_words(sentences).items():
            counts[word.lower()] += count
        spread = count_passages([[word.lower() for word in sentence] for sentence in sentences], 200)
        words = sorted(counts, key=lambda word: (-spread[word], -counts[word]))
        num_frequent = len(_commonest(spread, num_frequent, at_least=8))
        rare = words[num_frequent:]
        endings = Counter(w[-size:] for w in rare for size in range(1, min(cls.MAX_SUFFIX + 1, len(w))))
        return cls(
            words=words,
            num_frequent=num_frequent,
            suffixes=["", *sorted(_commonest(endings, num_suffixes, at_least=4), key=len)],
            shapes=_commonest(Counter(map(cls._shape, rare)), 31, at_least=2),
            characters=_commonest(Counter(c for word in rare for c in word), cls.MAX_CHARACTERS, at_least=2),
        )

    @staticmethod
    def _shape(lower: str) -> str:
        sketch = pattern(lower)
        return f"{sketch} {min(len(lower), 7)}" if sketch == "a" else sketch

    def split(self, lower: str) -> tuple[str, int]:
        """The stem, and the id of the longest listed suffix."""
        cut = max(0, len(lower) - self.MAX_SUFFIX)
        while lower[cut:] not in self._suffixes:
            cut += 1
        return lower[:cut], self._suffixes[lower[cut:]]

    def describe(self, word: str) -> list[int]:
        """One row, laid out as `Column` says."""
        check_word(word)
        lower = word.lower()
        forms = casings(lower)
        case = _case(word, forms)
        can_mix = case == MIXED or forms[UPPER] is not None
        index, shape = self._words.get(lower, 0), self._shapes.get(self._shape(lower), 0)
        stem, suffix = self.split(lower)
        letters = [0, *[self._characters.get(letter, 1) for letter in stem], 0]
        bigrams = [
            1 + (a if a < self.MAX_PREVIOUS else 1) * self.num_characters + b
            for a, b in pairwise(letters[: self.WIDTH + 1])
        ]
        stem_cost = letters.count(1) * math.log(0x110000)
        stem_cost += (len(letters) - 1 - len(bigrams)) * math.log(self.num_characters)
        return [
            index,
            index - 1 if 0 < index <= self.num_frequent else self.num_frequent + shape,
            shape,
            suffix,
            case,
            (forms[TITLE] is not None) + 2 * (forms[UPPER] is not None) + 4 * can_mix,
            1099 * len(word) if case == MIXED else 0,  # log 3: at most three characters share a lowercase
            math.ceil(1000 * stem_cost),
            *bigrams,
            *[0] * (self.WIDTH - len(bigrams)),
        ]
