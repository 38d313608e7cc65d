"""Tag names, tag schemes, their legal moves, and spans. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

UNKNOWN = -100
"""The id of a tag that is not known, and of padding."""

MAX_LABELS = 10_000

# Each scheme's prefixes, translated to the roles Begin, Inside, End and Single.
SCHEMES = {
    "IOB2": {"B": "B", "I": "I"},
    "BIOES": {"B": "B", "I": "I", "E": "E", "S": "S"},
    "BILOU": {"B": "B", "I": "I", "L": "E", "U": "S"},
    "BMES": {"B": "B", "M": "I", "E": "E", "S": "S"},
}
_ROLES = {prefix: role for roles in SCHEMES.values() for prefix, role in roles.items()}
_OUTSIDE = ("O", "")


class Span(NamedTuple):
    """Words `start` up to but not including `end`."""

    label: str
    start: int
    end: int


def _parse(tag: str | None, roles: dict[str, str]) -> tuple[str, str]:
    """A tag's role and span type. Whatever the scheme does not know lies outside every span."""
    prefix, _, kind = (tag or "").partition("-")
    return (roles[prefix], kind) if prefix in roles else _OUTSIDE


def _is_legal(previous: tuple[str, str], current: tuple[str, str], scheme: str) -> bool:
    is_open = previous[0] in "BI"
    if current[0] in "IE":
        return is_open and previous[1] == current[1]
    return scheme == "IOB2" or not is_open


def detect_scheme(names: Iterable[str]) -> str | None:
    """The scheme that these tag names follow, or None if they do not mark spans (parts of speech, say)."""
    names = set(names) - {"O"}
    marks = {name for name in names if name[1:2] == "-" and name[2:] and name[0] in _ROLES}
    if not marks and "B" in names and names & {"I", "E"} and names <= set(_ROLES):
        marks = names
    continued = any(name[0] in "IMEL" and "B" + name[1:] in marks for name in marks)
    if not marks or not (continued or marks == names):
        return None
    prefixes = {name[0] for name in marks}
    return next((scheme for scheme, roles in SCHEMES.items() if prefixes <= set(roles)), None)


def tag_names(tag_lists: Iterable[Iterable[Any]]) -> set[str]:
    """The tags that occur, alone or in a set of allowed tags. None, for an unknown tag, is not one."""
    found: set[Any] = {frozenset(tag) if type(tag) is set else tag for tags in tag_lists for tag in tags}
    return {name for tag in found - {None} for name in (tag if type(tag) is frozenset else [tag])}


def find_break(tags: Sequence[str | None], scheme: str | None) -> tuple[int, str] | None:
    """Where the scheme is first broken and why, or None. A tag of `None` fits anywhere."""
    if scheme is None:
        return None
    roles = SCHEMES[scheme]
    for position, (previous, tag) in enumerate(zip(["O", *tags], [*tags, "O"], strict=True)):
        if previous is None or tag is None:
            continue
        if not _is_legal(_parse(previous, roles), _parse(tag, roles), scheme):
            if position == len(tags):
                return position - 1, f"{previous} cannot end a sentence in {scheme}"
            place = f"follow {previous}" if position else "start a sentence"
            return position, f"{tag} cannot {place} in {scheme}"
    return None


def repair(tags: Sequence[str], scheme: str | None) -> tuple[list[str], int]:
    """Turn each `I-X` that opens a span into `B-X`, as conlleval reads it, and count them."""
    repaired, count = list(tags), 0
    if scheme is None:
        return repaired, count
    previous: tuple[str, str] | None = _OUTSIDE
    for position, tag in enumerate(tags):
        current = _parse(tag, SCHEMES[scheme])
        if previous is not None and current[0] == "I" and not _is_legal(previous, current, scheme):
            repaired[position] = "B" + tag[1:]
            count += 1
        previous = None if tag is None else current
    return repaired, count


def find_spans(tags: Sequence[str | None]) -> list[Span]:
    """The spans of one sentence in any scheme, read as conlleval does: a stray `I-X` opens a span."""
    spans: list[Span] = []
    previous = _OUTSIDE
    for position, tag in enumerate(tags):
        role, kind = current = _parse(tag, _ROLES)
        if role in "IE" and previous[0] in "BI" and previous[1] == kind:
            spans[-1] = spans[-1]._replace(end=position + 1)
        elif role != "O":
            spans.append(Span(kind, position, position + 1))
        previous = current
    return spans


class Labels(Sequence[str]):
    """The tag set of a head: a sequence of names, and the scheme that they follow.

    Args:
        labels: the names in id order, or a count, which names the tags "0", "1", ...
        scheme: "auto", one of IOB2, BIOES, BILOU and BMES, or None for no constraints. "auto" leaves a span
            type unconstrained if the tags that would open or close it do not exist.
    """

    def __init__(self, labels: int | Sequence[str], scheme: str | None = "auto") -> None:
        if isinstance(labels, str | set | dict) or not isinstance(labels, Integral | Collection):
            raise ValueError(f"labels must be a count or a list of names in id order, got {labels!r}")
        count = len(labels) if isinstance(labels, Collection) else int(labels)
        if not 1 <= count <= MAX_LABELS:
            raise ValueError(f"there must be between 1 and {MAX_LABELS} labels, got {count}")
        self.names = [str(name) for name in (labels if isinstance(labels, Collection) else range(count))]
        self.ids = {name: index for index, name in enumerate(self.names)}
        if len(self.ids) < count:
            repeated = next(name for index, name in enumerate(self.names) if self.ids[name] != index)
            raise ValueError(f"the label {repeated!r} is listed twice")
        if isinstance(labels, Labels) and scheme == "auto":
            scheme = labels.requested_scheme
        if scheme not in ("auto", None, *SCHEMES):
            raise ValueError(f"scheme must be 'auto', None or one of {', '.join(SCHEMES)}, got {scheme!r}")
        self.requested_scheme: str | None = scheme
        self.scheme = detect_scheme(self.names) if scheme == "auto" else scheme
        self._parsed = self._parse_names()

    def _parse_names(self) -> list[tuple[str, str]]:
        if self.scheme is None:
            return []
        roles = SCHEMES[self.scheme]
        parsed = [_parse(name, roles) for name in self.names]
        needed = "B" if self.scheme == "IOB2" else "BE"
        present = set(parsed)
        incomplete = {
            kind for role, kind in parsed if role in "BIE" and any((r, kind) not in present for r in needed)
        }
        if self.requested_scheme == "auto":
            return [_OUTSIDE if kind in incomplete else (role, kind) for role, kind in parsed]
        foreign = [name for name in self.names if name[1:2] == "-" and name[0] in set(_ROLES) - set(roles)]
        if foreign or present == {_OUTSIDE}:
            raise ValueError(
                f"the labels {(foreign or self.names)[:5]} do not follow the scheme {self.scheme}"
            )
        if incomplete:
            raise ValueError(
                f"in {self.scheme}, a span of type {min(incomplete)!r} could never be opened or closed with "
                "these labels: add the missing tags, or use scheme='auto'"
            )
        return parsed

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index):  # type: ignore[no-untyped-def]
        return self.names[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels | list | tuple) and self.names == list(other)

    def __hash__(self) -> int:
        return hash(tuple(self.names))

    def __repr__(self) -> str:
        return f"Labels({self.names}, scheme={self.scheme!r})"

    def legal_moves(self) -> list[list[bool]] | None:
        """Allowed moves `[from][to]`, `[K+1][K+1]` with index K the sentence boundary; None if all are."""
        if self.scheme is None:
            return None
        states = [*self._parsed, _OUTSIDE]
        legal = [[_is_legal(previous, current, self.scheme) for current in states] for previous in states]
        return None if all(map(all, legal)) else legal

    @property
    def has_end_rules(self) -> bool:
        """Whether some tag may not end a sequence."""
        return self.scheme != "IOB2" and any(role in "BI" for role, _ in self._parsed)

    def to_ids(self, tags: Iterable[str | None]) -> list[int]:
        """One sentence's tag ids; `None` stands for an unknown tag."""
        try:
            return [UNKNOWN if tag is None else self.ids[tag] for tag in tags]
        except KeyError as error:
            raise ValueError(f"the tag {error.args[0]!r} is not among the labels {self.names}") from None

    def encode(self, tag_lists: Sequence[Sequence[str | None]]) -> Tensor:
        """Tag ids `[B,T]`, padded with -100."""
        import torch

        length = max(map(len, tag_lists), default=0)
        rows = [self.to_ids(tags) + [UNKNOWN] * (length - len(tags)) for tags in tag_lists]
        return torch.tensor(rows, dtype=torch.int64).reshape(len(rows), length)

    def decode(self, tags: Tensor) -> list[list[str]]:
        """The names of tag ids `[B,T]`, without the masked positions."""
        if tags.dim() != 2:
            raise ValueError(f"tags must have shape [B,T], got {list(tags.shape)}")
        names = dict(enumerate(self.names))
        try:
            return [[names[tag] for tag in row if tag != UNKNOWN] for row in tags.tolist()]
        except KeyError as error:
            raise ValueError(f"the tag id {error.args[0]} is out of range for {len(self)} labels") from None

    def spans(self, tags: Tensor | Sequence[Sequence[str]]) -> list[list[Span]]:
        """Each row's spans, from ids `[B,T]` or from lists of names. Positions count live words only."""
        if self.scheme is None and detect_scheme(self.names) is None:
            raise ValueError(f"the labels {self.names} do not mark spans")
        return [find_spans(row) for row in (tags if isinstance(tags, Sequence) else self.decode(tags))]
