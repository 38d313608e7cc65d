"""The default features of a word. They rest on Unicode alone, and on no language.

Saved weights are found by these names: a change to them needs a new model format version.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import itemgetter

import numpy as np

from pmmtorch.tagger.features.bags import Bags

REACH = 2
OFFSETS = range(-REACH, REACH + 1)

_EDGE = "edge"  # the one feature of a place beyond either end of the sentence
_REACHES = {_EDGE: 2, "word": 2, "shape": 2, "form": 1, "suffix2": 1, "suffix3": 1}  # every other kind: 0
_PREFIXES, _SUFFIXES = (1, 2, 3, 4), (1, 2, 3, 4, 5)
_RUNS = re.compile(r"(.)(?=\1)", re.DOTALL)
_SYMBOLS = {"Lu": "A", "Lt": "A", "Ll": "a", "Lm": "", "Lo": "x", "Mn": "", "Mc": "", "Nd": "0"}


class _Sketch(dict):
    """For `str.translate`: letters become their case, digits 0, and marks nothing."""

    def __missing__(self, code: int) -> str:
        self[code] = _SYMBOLS.get(unicodedata.category(chr(code)), chr(code))
        return self[code]


def _kinds(words: Sequence[str]) -> Iterator[tuple[str, Iterable[str]]]:
    """Each kind of feature, with its value for every word. A kind at a time keeps the loops out of Python."""
    lower = list(map(str.lower, words))
    sketches = list(map(str.translate, words, repeat(_Sketch())))
    shapes = {sketch: _RUNS.sub("", sketch)[:6] for sketch in set(sketches)}
    lengths = {sketch: f"{min(len(sketch), 12)}{shape[:2]}" for sketch, shape in shapes.items()}
    yield "bias", repeat("", len(words))
    yield "word", lower
    yield "form", words
    yield "shape", map(shapes.__getitem__, sketches)
    yield "length", map(lengths.__getitem__, sketches)
    for size in _PREFIXES:
        yield f"prefix{size}", map(itemgetter(slice(size)), lower)
    for size in _SUFFIXES:
        yield f"suffix{size}", map(itemgetter(slice(-size, None)), lower)


def names(words: Sequence[str]) -> list[str]:
    """The features that these words have among them."""
    found = ((kind, value) for kind, values in _kinds(words) for value in dict.fromkeys(values))
    return [_EDGE, *(f"{kind}={value}" if value else kind for kind, value in found)]


def index(names: Iterable[str]) -> dict[str, dict[str, int]]:
    """Each feature's number, by its kind and then its value."""
    ids: dict[str, dict[str, int]] = defaultdict(dict)
    for number, name in enumerate(names):
        kind, _, value = str.partition(name, "=")
        ids[kind][value] = number
    return ids


def describe(words: Sequence[str], ids: dict[str, dict[str, int]]) -> Bags:
    """A row for the edge of the sentence, then one for each word."""
    columns = [
        np.fromiter(map(ids[kind].get, values, repeat(-1)), np.int32, len(words))
        for kind, values in _kinds(words)
    ]
    found = np.append(np.int32(ids[_EDGE].get("", -1)), np.stack(columns, 1))
    return Bags(
        np.append(0, np.arange(1, len(found) + 1, len(columns))), found, np.ones(len(found), np.float32)
    )


def reach(name: str) -> int:
    """How many words away a feature still bears on a tag."""
    return _REACHES.get(name.partition("=")[0], 0)


def title(name: str, offset: int) -> str:
    """A feature as users read it: "word[-1]=the" says that the word before is "the"."""
    kind, equals, value = name.partition("=")
    return f"{kind}[{offset:+}]{equals}{value}" if offset else name
