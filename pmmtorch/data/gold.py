"""Check gold tags against their scheme while their file and line are still known."""

from collections.abc import Iterator

from pmmtorch import labels
from pmmtorch.data.columns import SPAN_TAG, ColumnFile

MAX_TAGS = 2_000


def choose_scheme(file: ColumnFile, scheme: str | None) -> str | None:
    """Resolve "auto" to the scheme of the file's tags, or to None if they mark no spans."""
    names = {tag for tags in file.tags for tag in tags}
    if len(names) > MAX_TAGS:
        raise ValueError(
            f"{file.path}: column {file.label_column} has {len(names):,} different values, past the limit "
            f"of {MAX_TAGS:,} tags; is label_column right?"
        )
    if scheme not in ("auto", None, *labels.SCHEMES):
        raise ValueError(f"scheme must be auto, null or one of {', '.join(labels.SCHEMES)}, got {scheme!r}")
    if scheme != "auto":
        return scheme
    if not (labels.detect_scheme(names) or (names - {"O"} and all(map(SPAN_TAG.fullmatch, names)))):
        return None
    # One stray E-X does not make a file BIOES: take the scheme that leaves the fewest sentences to blame.
    return min(labels.SCHEMES, key=lambda candidate: sum(1 for _ in _breaks(file, candidate)))


def check_gold(file: ColumnFile, scheme: str | None) -> int:
    """Refuse tags that break the scheme, and count the spans that open with `I-`.

    Those are rewritten in place to open with `B-`, unless the file does without `B-` tags altogether.
    """
    if scheme is None:
        return 0
    for line, reason in _breaks(file, scheme):
        raise ValueError(f"{file.path}, line {line}: {reason}")
    repairs = [labels.repair(tags, scheme) for tags in file.tags]
    if scheme != "IOB2" or any(tag[0] == "B" for tags in file.tags for tag in tags):
        file.tags = [tags for tags, _ in repairs]
    return sum(count for _, count in repairs)


def _breaks(file: ColumnFile, scheme: str) -> Iterator[tuple[int, str]]:
    """The line and reason of the first break in each sentence that has one."""
    names = {tag for tags in file.tags for tag in tags} - {"O"}
    foreign = {name for name in names if name.partition("-")[0] not in labels.SCHEMES[scheme]}
    foreign |= {name for name in names if name[1:] == "-"}
    for tags, lines in zip(file.tags, file.lines, strict=True):
        if not foreign.isdisjoint(tags):
            position = next(position for position, tag in enumerate(tags) if tag in foreign)
            yield lines[position], f"{tags[position]!r} is no tag of {scheme} (scheme=null allows any tags)"
        elif scheme != "IOB2" and (found := labels.find_break(labels.repair(tags, scheme)[0], scheme)):
            yield lines[found[0]], found[1]
