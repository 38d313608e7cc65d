"""Check gold tags against their scheme while their file and line are still known."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from pmmtorch import labels, schemes
from pmmtorch.data.dialect import SPAN_TAG
from pmmtorch.data.records import Tagged, Tags

MAX_TAGS = 2_000


def choose_scheme(file: Tagged, scheme: str | None) -> str | None:
    """Resolve "auto" to the scheme of the file's tags, or to None if they mark no spans."""
    names = file.tag_names()
    if len(names) > MAX_TAGS:
        raise ValueError(
            f"{file.name} has {len(names):,} different tags, past the limit of {MAX_TAGS:,}; "
            "is label_column right?"
        )
    if scheme not in ("auto", None, *schemes.PREFIXES):
        raise ValueError(f"scheme must be auto, null or one of {', '.join(schemes.PREFIXES)}, got {scheme!r}")
    if scheme != "auto":
        return scheme
    if not (labels.detect_scheme(names) or (names - {"O"} and all(map(SPAN_TAG.fullmatch, names)))):
        return None
    if next(_breaks(file, "IOB2"), None) is None:
        return "IOB1" if _is_iob1(file.tags) else "IOB2"
    # One stray E-X does not make a file BIOES: take the scheme that leaves the fewest sentences to blame.
    return min(labels.SCHEMES, key=lambda candidate: sum(1 for _ in _breaks(file, candidate)))


def _is_iob1(tag_lists: list[Tags]) -> bool:
    """Whether spans open with `I-`, and `B-` only ever parts two spans of one type."""
    pairs = {pair for tags in tag_lists for pair in pairwise(["O", *tags])}
    moves = [
        (tag[0], previous != "O" and previous[1:] == tag[1:]) for previous, tag in pairs if previous and tag
    ]
    return ("I", False) in moves and ("B", False) not in moves


def check_gold(file: Tagged, scheme: str | None) -> list[str]:
    """Refuse tags that break the scheme. Spans that open with `I-` get, in place, the scheme's spelling.

    Returns a note that counts those, if there are any.
    """
    if scheme is None:
        return []
    rules = "IOB2" if scheme == "IOB1" else scheme
    for place, reason in _breaks(file, rules):
        raise ValueError(f"{place}: {reason}")
    count = 0
    for at, tags in enumerate(file.tags):
        if any(tag != "O" for tag in tags):
            repaired, opened = _repair(tags, rules)
            file.tags[at], count = (
                schemes.convert(tags, scheme) if scheme == "IOB1" else repaired,
                count + opened,
            )
    if file.choices:
        _check_choices(file, rules)
    note = f"Gold spans in {Path(file.name).name} that open with I-, read as conlleval does: {count:,}."
    return [note] if count else []


def _check_choices(file: Tagged, scheme: str) -> None:
    import numpy as np

    from pmmtorch.data.legality import find_dead_end

    names = labels.Labels(sorted(file.tag_names()))
    legal, rows = names.legal_moves(), file.with_choices()
    for number in file.choices if legal else ():
        sets = [{tag} if isinstance(tag, str) else tag or names for tag in rows[number]]
        allowed = np.array([[name in chosen for name in names] for chosen in sets])
        if (at := find_dead_end(allowed, np.array(legal))) is not None:
            place = file.place(number, min(at, len(sets) - 1))
            raise ValueError(f"{place}: no sequence that is legal in {scheme} keeps to the allowed tags")


def model_scheme(names: Collection[str], scheme: str | None, convert_to: str | None) -> str | None:
    """The scheme to learn in. IOB1's rare `B-` is better learnt as IOB2, if it occurs at all."""
    if convert_to is None:
        return "IOB2" if scheme == "IOB1" and any(name[0] == "B" for name in names) else scheme
    schemes.check_scheme(convert_to, "convert_to")
    if scheme is None:
        raise ValueError(f"convert_to={convert_to} needs tags that mark spans, and these do not")
    return convert_to


def unseen_tags(known: Collection[str | None], tag_lists: Iterable[Tags], where: str) -> list[str]:
    """A note that lists the tags outside `known`, if there are any."""
    unseen = Counter(tag for tags in tag_lists for tag in tags if tag not in known and tag is not None)
    listed = ", ".join(f"{tag} ({count:,})" for tag, count in unseen.most_common(10))
    more = f" and {len(unseen) - 10} more" if len(unseen) > 10 else ""
    return [f"Tags in {where} that training never saw count as errors: {listed}{more}."] if unseen else []


def _repair(tags: Any, scheme: str) -> tuple[Any, int]:
    return labels.repair(tags, scheme)


def _breaks(file: Tagged, scheme: str) -> Iterator[tuple[str, str]]:
    """The place and reason of the first break in each sentence that has one."""
    names = file.tag_names() - {"O"}
    foreign = {name for name in names if name.partition("-")[0] not in labels.SCHEMES[scheme]}
    foreign |= {name for name in names if name[1:] == "-"}
    for number, tags in enumerate(file.tags):
        if not foreign.isdisjoint(tags):
            at = next(at for at, tag in enumerate(tags) if tag in foreign)
            yield file.place(number, at), f"{tags[at]!r} is no tag of {scheme} (scheme=null allows any tags)"
        elif scheme != "IOB2" and (found := _find_break(tags, scheme)):
            yield file.place(number, found[0]), found[1]


def _find_break(tags: Tags, scheme: str) -> tuple[int, str] | None:
    """Also an unlabelled word that would have to close one span and open another."""
    for at, (before, tag, after) in enumerate(zip(tags, tags[1:], tags[2:], strict=False), 1):
        if tag or not (before and after) or before[1:] == after[1:]:
            continue
        if schemes.role(before) in "BI" and schemes.role(after) in "IE":
            return at, f"no tag can stand between {before} and {after} in {scheme}"
    return labels.find_break(_repair(tags, scheme)[0], scheme)
