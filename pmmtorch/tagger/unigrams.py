"""The law `r` of single words that a converted tagger draws from."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

_CODE_POINTS = 0x110000


class Unigrams:
    """A normalised law on all strings: corpus frequencies, mixed with a law that spells any word.

    The speller draws characters, or the end of the word, at their frequencies in the known words, with one
    more count shared by all of Unicode. Saved models rely on this law: a change needs a new format version.

    Attributes:
        unseen: the speller's share. It is Good and Turing's estimate of the chance of a new word, or 0.
    """

    def __init__(self, counts: Mapping[str, int], known_words_only: bool) -> None:
        self.counts, self.total = counts, sum(counts.values())
        once = sum(count == 1 for count in counts.values())
        self.unseen = 0.0 if known_words_only else (once + 1) / (self.total + 2)
        letters = Counter("".join(counts))
        draws = letters.total() + len(counts) + 1
        self._end, self._other = math.log(len(counts) / draws), -math.log(_CODE_POINTS * draws)
        self._letters = {letter: math.log((n + 1 / _CODE_POINTS) / draws) for letter, n in letters.items()}

    def known_share(self, word: str) -> float:
        """The part of `r(word)` that comes from its count."""
        return (1 - self.unseen) * self.counts.get(word, 0) / self.total

    def log_prob(self, word: str) -> float:
        spelled = -math.inf
        if self.unseen:
            spelled = math.log(self.unseen) + self._end + sum(self._letters.get(c, self._other) for c in word)
        known = self.known_share(word)
        return math.log(known + math.exp(spelled)) if known else spelled
