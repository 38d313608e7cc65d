"""Write the same spans in another tag scheme. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pmmtorch import labels

# Each scheme's prefixes for the first, an inner and the last word of a span, and for a span of one word.
PREFIXES = {"IOB1": "IIII", "IOB2": "BIIB", "BIOES": "BIES", "BILOU": "BILU", "BMES": "BMES"}
ROLES = {prefix: role for roles in labels.SCHEMES.values() for prefix, role in roles.items()}
WITHOUT_ENDS = ("IOB1", "IOB2")


def role(tag: str) -> str:
    """B, I, E or S in whatever scheme, or O for a tag outside every span."""
    return ROLES.get(tag.partition("-")[0], "O")


def continues(previous: str, tag: str) -> bool:
    """Whether two neighbouring tags belong to one span."""
    return any(span[1:] == (0, 2) for span in labels.find_spans([previous, tag]))


def check_scheme(scheme: object, option: str = "scheme") -> None:
    if scheme not in tuple(PREFIXES):
        raise ValueError(f"{option} must be one of {', '.join(PREFIXES)}, got {scheme!r}")


def convert(tags: Sequence[Any], scheme: str | None, source: str | None = None) -> list[Any]:
    """One sentence's spans, read as conlleval does, in `scheme`. With None, the tags stay as they are.

    A tag of None is unknown, and stays so. Given the `source` scheme, a tag whose new prefix would depend on
    an unknown neighbour becomes unknown too.
    """
    if scheme is None:
        return list(tags)
    check_scheme(scheme)
    triples = zip(["O", *tags], tags, [*tags[1:], "O"], strict=False)
    return [_spell(previous, tag, following, scheme, source) for previous, tag, following in triples]


@lru_cache(maxsize=2**16)
def _spell(
    previous: str | None, tag: str | None, following: str | None, scheme: str, source: str | None = None
) -> str | None:
    if tag is None or role(tag) == "O":
        return tag
    # In IOB1 the first prefix of a span depends on the tag before it.
    if previous is None and source not in (None, scheme):
        doubtful = "I" if source == "IOB1" else "BS" if scheme == "IOB1" else ""
        if role(tag) in doubtful:
            return None
    if following is None and source in WITHOUT_ENDS and scheme not in WITHOUT_ENDS:
        return None
    opens = role(tag) in "BS" if previous is None else not continues(previous, tag)
    closes = role(tag) in "ES" if following is None else not continues(tag, following)
    if (
        scheme == "IOB1"
        and opens
        and (previous is None or (role(previous) != "O" and previous[1:] == tag[1:]))
    ):
        return "B" + tag[1:]
    first, inner, last, single = tuple(PREFIXES[scheme])
    return ((single if closes else first) if opens else (last if closes else inner)) + tag[1:]


class Speller(NamedTuple):
    """`convert` for tags that arrive a few at a time."""

    scheme: str | None
    previous: str = "O"
    held: tuple[str, ...] = ()

    def push(self, tags: Sequence[str], is_last: bool = False) -> tuple[Speller, list[str]]:
        """The next state, and the tags that are ready. One that may end its span waits for the next."""
        known = [self.previous, *self.held, *tags]
        waits = not is_last and self.scheme not in (None, *WITHOUT_ENDS) and role(known[-1]) in "BI"
        ready = max(len(known) - waits, 1)
        state = Speller(self.scheme, known[ready - 1], tuple(known[ready:]))
        return state, convert(known, self.scheme)[1:ready]
