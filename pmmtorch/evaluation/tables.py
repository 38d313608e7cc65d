"""A table of figures, and its export as CSV, Markdown and LaTeX. Text stays text in each."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

P_VALUE = "#.3f"

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, [ and * would be options of that command
    "*": "{*}",
    "λ": r"$\lambda$",
    "−": "$-$",
    "–": "--",
}


class Column(NamedTuple):
    """`value` gives a row's text, number, interval or None. Numbers are multiplied by `scale`."""

    title: str
    value: Callable[[Any], Any]
    spec: str = ""  # the format of a number; empty for a column of text
    scale: float = 1
    is_minor: bool = False  # a narrow screen leaves it out


class Table:
    """One row for each item. A column without any value is left out."""

    def __init__(self, items: Sequence[Any], *columns: Column) -> None:
        self.items = list(items)
        self.columns = [one for one in columns if any(one.value(item) is not None for item in items)]

    def where(self, key: str, *values: Any) -> "Table":
        """The rows whose item, a dict, has one of these values under `key`."""
        return Table([item for item in self.items if item[key] in values], *self.columns)

    def texts(self) -> list[list[str]]:
        return [[text(one.value(item), one.spec, one.scale) for one in self.columns] for item in self.items]

    def csv(self) -> str:
        """Unrounded numbers, and an interval as two columns."""
        columns: list[list[Any]] = []
        for column in self.columns:
            values = [column.value(item) for item in self.items]
            if any(isinstance(value, list) for value in values):
                for end, name in enumerate(("low", "high")):
                    ends = [value and value[end] for value in values]
                    columns.append([f"{column.title}, {name}", *(_field(one, column.scale) for one in ends)])
            else:
                columns.append([column.title, *(_field(value, column.scale) for value in values)])
        file = io.StringIO()
        csv.writer(file).writerows(zip(*columns, strict=True))
        return file.getvalue()

    def markdown(self) -> str:
        rows = self._escaped(lambda cell: re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", cell))
        rows.insert(1, ["---:" if column.spec else "---" for column in self.columns])
        return "".join(f"| {' | '.join(row)} |\n" for row in rows)

    def latex(self) -> str:
        """A `tabular` that needs no package."""
        rows = self._escaped(lambda cell: cell.translate(str.maketrans(_LATEX)))
        heading, *body = (f"{' & '.join(row)} \\\\" for row in rows)
        alignment = "".join("r" if column.spec else "l" for column in self.columns)
        lines = [f"\\begin{{tabular}}{{{alignment}}}", heading, "\n".join(body), "\\end{tabular}\n"]
        return "\n\\hline\n".join(lines)

    def _escaped(self, escape: Callable[[str], str]) -> list[list[str]]:
        rows = [[column.title for column in self.columns], *self.texts()]
        return [[escape(" ".join(cell.split())) for cell in row] for row in rows]


def text(value: Any, spec: str = "", scale: float = 1) -> str:
    """A number, an interval or a missing figure, as a reader sees it."""
    if value is None or isinstance(value, str):
        return "–" if value is None else value
    if isinstance(value, list):
        return " to ".join(text(end, spec, scale) for end in value)
    if spec == P_VALUE and value < 0.001:  # The far tail of an approximate law is not worth digits.
        return "<0.001"
    return re.sub("^-", "−", format(value * scale, spec))


def _field(value: Any, scale: float) -> Any:
    if isinstance(value, str):  # A spreadsheet would take these for the start of a formula.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return None if value is None else f"{value * scale:.10g}"
