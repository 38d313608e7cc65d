"""Raw text to words with character offsets, for languages that put spaces between words."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container, Iterator
from typing import NamedTuple

_PIECES = re.compile(
    r"""
      (?:https?://|www\.)\S*[\w/]                 # web address
    | \w[\w.+-]{0,63}@[\w-]+(?:\.[\w-]+)+         # e-mail address
    | [\#@]\w+                                    # hashtag or mention
    | \d+(?:[.,:/]\d+)+\w*                        # number, time or date
    | (?P<word>\w+(?:['.-]\w+)*(?:\.(?!\.))?)     # may still be split
    | (?P<mark>\S)(?P=mark)*
    """,
    re.VERBOSE,
)


class Token(NamedTuple):
    """A word, and where it lies: `text[start:end]`."""

    text: str
    start: int
    end: int


def tokenize(text: str, known: Container[str] = frozenset()) -> list[Token]:
    """Split at white space and around punctuation, keeping addresses, hashtags and numbers whole.

    Args:
        known: a corpus's lowercased words, which stand in for rules of its language. A known abbreviation
            keeps its full stop, a known clitic is split off, and an unknown compound of known words is split
            at its hyphens.
    """
    # The patterns read a copy of the same length, in which combining marks are letters.
    plain = text.replace("’", "'")
    sketch = (
        plain if plain.isascii() else "".join("a" if unicodedata.category(c)[0] == "M" else c for c in plain)
    )
    tokens, last = [], len(text.rstrip())
    for match in _PIECES.finditer(sketch):
        start, end = match.span()
        piece = plain[start:end]
        for part in _split(piece, known, end == last) if match["word"] else [piece]:
            tokens.append(Token(text[start : start + len(part)], start, start + len(part)))
            start += len(part)
    return tokens


def _split(word: str, known: Container[str], ends_text: bool) -> Iterator[str]:
    if word.endswith("."):
        if word.lower() in known and ("." in word[:-1] or not ends_text):
            yield word
        else:
            yield from (*_split(word[:-1], known, False), ".")
    elif word.lower() in known:
        yield word
    elif (mark := word.rfind("'")) > 0:
        cuts = [cut for cut in (mark - 1, mark) if cut and word[cut:].lower() in known]
        cuts += [mark + 1] if word[: mark + 1].lower() in known else []
        yield from (word[: cuts[0]], word[cuts[0] :]) if cuts else (word,)
    else:
        parts = re.split("(-)", word)
        yield from parts if all(part.lower() in known for part in parts) else (word,)
