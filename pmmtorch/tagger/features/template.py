"""The default features of a word. They rest on Unicode alone, and on no language.

Saved weights are found by these names: a change to them needs a new model format version.
"""

import re
import unicodedata

from pmmtorch.vocabulary import check_word

REACH = 2
OFFSETS = range(-REACH, REACH + 1)
EDGE = ["edge"]
"""The features of a place beyond either end of the sentence."""

_REACHES = {"edge": 2, "word": 2, "shape": 2, "suffix2": 1, "suffix3": 1}  # every other kind: 0
_RUNS = re.compile(r"(.)(?=\1)", re.DOTALL)
_SYMBOLS = {"Lu": "A", "Lt": "A", "Ll": "a", "Lm": "", "Lo": "x", "Mn": "", "Mc": "", "Nd": "0"}


class _Sketch(dict):
    """For `str.translate`: letters become their case, digits 0, and marks nothing."""

    def __missing__(self, code: int) -> str:
        self[code] = _SYMBOLS.get(unicodedata.category(chr(code)), chr(code))
        return self[code]


_SKETCH = _Sketch()


def describe(word: str) -> list[str]:
    """The names of a word's features, wherever it stands."""
    check_word(word)
    lower, shape = word.lower(), _RUNS.sub("", word.translate(_SKETCH))[:6]
    return [
        "bias",
        "word=" + lower,
        "form=" + word,
        "shape=" + shape,
        f"length={min(len(word), 12)}{shape[:2]}",
        "prefix1=" + word[:1],
        "prefix2=" + lower[:2],
        "prefix3=" + lower[:3],
        "prefix4=" + lower[:4],
        "suffix1=" + lower[-1:],
        "suffix2=" + lower[-2:],
        "suffix3=" + lower[-3:],
        "suffix4=" + lower[-4:],
        "suffix5=" + lower[-5:],
    ]


def reach(name: str) -> int:
    """How many words away a feature still bears on a tag."""
    return _REACHES.get(name.partition("=")[0], 0)


def title(name: str, offset: int) -> str:
    """A feature as users read it: "word[-1]=the" says that the word before is "the"."""
    kind, equals, value = name.partition("=")
    return f"{kind}[{offset:+}]{equals}{value}" if offset else name
