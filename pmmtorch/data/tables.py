"""Read a table with one vector a row, a row at a time: CSV, TSV, or numbers between spaces."""

from __future__ import annotations

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from pmmtorch.data.dialect import heading_name
from pmmtorch.data.lines import TextFile
from pmmtorch.data.records import UNLABELLED, Column

LABEL_NAMES = re.compile(r"(tag|label|state|class|activity|target|regime|stage)(s|es|_?id|_?name)?")
SEQUENCE_NAMES = re.compile(
    r"(seq|sequence|series|recording|session|subject|trial|episode|utterance|sentence|user|file)"
    r"(_?(id|idx|index|no|nr|num|number|name))?"
)
TIME_NAMES = re.compile(
    r"|t|step|frame|row|index|idx|date|unnamed_0|(date_?)?time(_?(stamp|step))?s?(_(s|ms|us|ns|sec|seconds))?"
)

_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.I)
_HEAD_LINES = 200


@dataclass(frozen=True)
class Layout:
    """Where the user says that the tags, the features and the sequence ids are. None leaves it open.

    Attributes:
        remembered: what `Table.columns` said of an earlier file, such as a model's training file.
    """

    label_column: Column = None
    feature_columns: Sequence[int | str] | int | str | None = None
    sequence_column: Column = None
    remembered: Mapping[str, Any] = field(default_factory=dict)


class Step(NamedTuple):
    """One row of a table."""

    line: int
    opens: bool  # whether a sequence starts here
    vector: list[float]
    tag: str | None
    cells: list[str]


def tag_name(value: Any) -> str | None:
    """A cell as a tag. `1.0` is the tag "1"; an empty cell, `_`, NaN and -100 are no tag."""
    text = (value.decode() if isinstance(value, bytes) else str(value)).strip()
    if re.fullmatch(r"-?\d+[.,]0+(e\+\d\d)?|-?\d\.\d+e\+\d\d", text):
        number = float(text.replace(",", "."))
        text = str(int(number)) if number.is_integer() else text
    return None if text in ("", UNLABELLED, "-100") or text.lower() == "nan" else text


def holds_vectors(file: TextFile) -> bool:
    """Whether the rows of a file are mostly numbers, with a column of fractions."""
    try:
        table = Table(file, Layout())
        steps = list(islice(table, 50))
    except ValueError:
        return False
    fractions = [step for step in steps if not all(map(float.is_integer, step.vector))]
    return 2 * len(fractions) > len(steps) or (len(table.features) > 1 and bool(table.names))


class Table:
    """The rows of a file, to be read once.

    Attributes:
        heading: the cells of the heading row as written, if there is one; `names` are those made plain.
        columns: JSON that finds the same features in a later file.
    """

    def __init__(self, file: TextFile, layout: Layout) -> None:
        self.name, self._lines = file.name, enumerate(file, 1)
        head = list(islice(self._lines, min(len(file.head), _HEAD_LINES)))
        while not any(_is_data(re.split(r'[\s;,"]+', line)) for _, line in head):
            if len(head) == _HEAD_LINES or (more := next(self._lines, None)) is None:
                raise ValueError(f"{self.name} holds no rows of numbers")
            head.append(more)
        self.separator = _find_separator([line for _, line in head if line.strip() and line[0] != "#"])
        rows = [self._split(line, number) for number, line in head]
        data = [at for at, row in enumerate(rows) if _is_data(row)]
        if not data:
            raise ValueError(f"{self.name} holds no rows of numbers")
        # A title may hold a number too, but is not as full as the rows below it.
        typical = Counter(sum(map(bool, rows[at])) for at in reversed(data)).most_common(1)[0][0]
        first = next(at for at in data if sum(map(bool, rows[at])) >= min(typical, max(typical - 1, 2)))
        self.heading = _find_heading(rows[:first], typical)
        if not self.heading and first == data[0] and _is_count(rows[first]) and len(data) > 1:
            self.heading, first = rows[first], data[1]
        self.names = [heading_name(cell) for cell in self.heading]
        self.width = max(
            map(_filled, [self.heading] if self.heading else [rows[at] for at in data if at >= first])
        )
        self._lines = chain(head[first:], self._lines)  # type: ignore[assignment]
        self._choose(layout, [self._fit(rows[at], head[at][0]) for at in data if at >= first])

    def _choose(self, layout: Layout, rows: list[list[str]]) -> None:
        known = layout.remembered
        is_alike = known.get("layout") == (self.names or self.width)
        label, sequence, features = (
            known.get(key) if getattr(layout, key) is None and is_alike else getattr(layout, key)
            for key in ("label_column", "sequence_column", "feature_columns")
        )
        if features is None and self.names and known.get("features"):
            if missing := [name for name in known["features"] if heading_name(name) not in self.names]:
                raise ValueError(f"{self.name} lacks the column {missing[0]!r}, which the model reads")
            features = known["features"]
        features = [features] if isinstance(features, int | str) else features
        taken = [self._index("feature_columns", column) for column in features or ()]
        self.label = None if label is None else self._index("label_column", label)
        self.ids = [] if sequence is None else [self._index("sequence_column", sequence)]

        def free(pattern: re.Pattern[str]) -> list[int]:
            others = [at for at in range(len(self.names)) if at not in (*taken, self.label, *self.ids)]
            return [at for at in others if pattern.fullmatch(self.names[at])]

        ids = free(re.compile("id"))
        self.ids = self.ids or free(SEQUENCE_NAMES)
        if not self.ids and any(len({row[at] for row in rows}) < len(rows) for at in ids):
            self.ids = ids
        skipped = (*taken, self.label, *self.ids, *ids, *free(TIME_NAMES))
        rest = [at for at in range(self.width) if at not in skipped]
        if self.label is None:
            words = [at for at in rest if not any(_NUMBER.fullmatch(row[at]) for row in rows)]
            remembered = [at for at in rest if self.names and self.names[at] == known.get("label_name")]
            if len(candidates := remembered or free(LABEL_NAMES) or words) > 1:
                raise ValueError(
                    f"{self.name}: set label_column, as several columns could hold the tags: "
                    + ", ".join(map(self._title, candidates))
                )
            self.label = next(iter(candidates), None)
        texts = {at: "".join(row[at] for row in rows) for at in rest}
        remarks = [at for at, text in texts.items() if text and not re.search(r"\d|^(nan|inf)+$", text, re.I)]
        self.features = taken or [at for at in rest if at != self.label and at not in remarks]
        if not self.features or self.label in taken:
            raise ValueError(f"{self.name}: no column is left for the features; set feature_columns")
        self.columns: dict[str, Any] = {
            "layout": self.names or self.width,
            "label_column": self.label,
            "label_name": self.names[self.label] if self.names and self.label is not None else None,
            "sequence_column": None if sequence is None else self.ids[0],
            "feature_columns": self.features,
            "features": [self.heading[at] for at in self.features] if self.names else None,
        }

    def _title(self, at: int) -> str:
        return repr(self.heading[at]) if self.heading else str(at)

    def _index(self, option: str, column: int | str) -> int:
        if isinstance(column, str) and self.heading.count(column) == 1:
            return self.heading.index(column)
        if isinstance(column, str) and (count := self.names.count(heading_name(column))):
            if count > 1:
                raise ValueError(f"{self.name} has {count} columns named {column!r}; give {option} by number")
            return self.names.index(heading_name(column))
        if type(column) is int and -self.width <= column < self.width:
            return column % self.width
        named = f", named {', '.join(self.heading)}" if self.heading else ""
        raise ValueError(
            f"{option}={column} is not a column of {self.name}, which has 0 to {self.width - 1}{named}"
        )

    def _split(self, line: str, number: int) -> list[str]:
        if self.separator == " ":
            return line.split()
        if '"' not in line:
            return [cell.strip() for cell in line.split(self.separator)]
        try:
            cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error:
            raise ValueError(
                f"{self.name}, line {number}: a quoted cell does not close on its line"
            ) from None
        return [cell.strip() for cell in cells]

    def _fit(self, cells: list[str], number: int) -> list[str]:
        if len(cells) < self.width or any(cells[self.width :]):
            raise ValueError(
                f"{self.name}, line {number}: expected {self.width} columns as on other lines, "
                f"found {len(cells)}"
            )
        return cells[: self.width]

    def __iter__(self) -> Iterator[Step]:
        """A change of id starts a sequence; in a file without ids, a blank line does."""
        opens, current, tags = True, [""] * len(self.ids), {"": None}
        for number, line in self._lines:
            if line.startswith("#"):
                continue
            cells = self._split(line, number)
            if not any(cells) or cells == self.heading:
                opens = opens or not self.ids
                continue
            if len(cells) != self.width:
                cells = self._fit(cells, number)
            if self.ids:
                before, current = (
                    current,
                    [cells[at] or old for at, old in zip(self.ids, current, strict=True)],
                )
                opens = opens or current != before
            try:
                vector = [float(cells[at]) for at in self.features]
                if not math.isfinite(sum(vector)):
                    raise ValueError
            except ValueError:
                vector = [self._number(cells[at], at, number) for at in self.features]
            if (tag := "" if self.label is None else cells[self.label]) not in tags:
                tags[tag] = tag_name(tag)  # type: ignore[assignment]
            yield Step(number, opens, vector, tags[tag], cells)
            opens = False

    def _number(self, cell: str, at: int, line: int) -> float:
        """Where commas do not part the cells, one may be the decimal mark."""
        text, advice = (
            cell.replace("−", "-"),
            "write plain numbers, or leave the column out with feature_columns",
        )
        if self.separator != "," and "." not in text:
            text = text.replace(",", ".", 1)
        try:
            if math.isfinite(value := float(text or "nan")):
                return value
            advice = "fill or drop the rows with missing values"
        except ValueError:
            pass
        found = repr(cell[:40]) if cell else "nothing"
        raise ValueError(f"{self.name}, line {line}: column {self._title(at)} holds {found}; {advice}")


def _find_separator(lines: list[str]) -> str:
    """The first that most lines have. Commas may also be decimal marks, so they come after `;` and tabs."""
    return next((mark for mark in "\t;|," if 2 * sum(mark in line for line in lines) > len(lines)), " ")


def _is_data(cells: list[str]) -> bool:
    is_heading = sum(cell.lower() in ("label", "tag") for cell in cells) or "".join(cells[:1]).startswith("#")
    return not is_heading and any(map(_NUMBER.fullmatch, cells))


def _is_count(cells: list[str]) -> bool:
    """The heading that pandas gives to columns without names."""
    names = cells[1:] if cells[0] == "" else cells
    return len(cells) > 1 and names == [str(at) for at in range(len(names))]


def _filled(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _find_heading(rows: list[list[str]], typical: int) -> list[str]:
    """The first of the fullest rows above the numbers, so neither a title nor a row of units."""
    plain = [row for row in rows if row and not row[0].startswith("#")]
    if not plain and rows and rows[-1]:  # NumPy writes the heading as a comment.
        cells = [rows[-1][0].lstrip("# "), *rows[-1][1:]]
        cells = cells if cells[0] else cells[1:]
        return cells if len(cells) == typical else []
    best = max(plain if typical > 1 else plain[::-1], key=lambda row: sum(map(bool, row)), default=[])
    return best[: _filled(best)] if _filled(best) >= typical else []
