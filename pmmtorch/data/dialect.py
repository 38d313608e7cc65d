"""How a file with one word a line is written: its separator, quoting, heading row and sentence breaks."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

from pmmtorch.data.lines import TextFile
from pmmtorch.data.records import MAX_SENTENCE_LENGTH, Columns, Row, check_length
from pmmtorch.vocabulary import MAX_WORD_LENGTH

CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
WORD_HEADINGS = ("word", "words", "token", "tokens", "form", "text")
LABEL_HEADINGS = (
    "tag",
    "tags",
    "label",
    "labels",
    "pos",
    "upos",
    "xpos",
    "ner",
    "ner_tag",
    "ner_tags",
    "chunk",
)
SPAN_TAG = re.compile(r"O|[BIESLUM]-.+")

_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar", " ": "space"}
_SENTENCE_HEADING = re.compile(r"(sentence|sent|utterance)_?(id|idx|index|no|nr|num|number)?|sid")
_DOCUMENT_HEADING = re.compile(r"doc(ument)?_?(id)?")
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")  # also the multiword range 1-2 and the empty node 2.1
_METADATA = re.compile(r"#\s*[\w.:-]+( id)?\s*=[^\t]*")
_QUOTED = re.compile(r'"([^"]|"")*"')


def heading_name(cell: str) -> str:
    """A column's name without case, quotes or punctuation: `Sentence #` is "sentence"."""
    return re.sub(r"\W+", "_", cell.lower()).strip("_")


def content_lines(lines: list[str]) -> list[str]:
    """The first thousand lines that are surely rows."""
    kept = (line.rstrip(" \t") for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-")))
    return list(islice(kept, 1000))


def find_heading(lines: list[str], columns: Columns, separators: str) -> tuple[int, str, list[str]] | None:
    """The line number, the separator and the names of a row such as `word tag`, perhaps under a title."""
    chosen = (columns.word_column, columns.label_column, columns.sentence_column)
    word, label, sentence = (heading_name(name) if isinstance(name, str) else None for name in chosen)
    for separator in separators:
        widths = set()
        for number, line in enumerate(lines[:20], 1):
            names = [heading_name(cell) for cell in line[:1000].rstrip(f" {separator}").split(separator)]
            names = [name for name in names if name or separator != " "]
            kinds = (
                any(name in (*WORD_HEADINGS, word) for name in names),
                any(name in (*LABEL_HEADINGS, label) for name in names),
                any(name == sentence or _SENTENCE_HEADING.fullmatch(name) for name in names),
            )
            is_heading = sum(kinds) > 1 or names == columns.remembered.get("layout")
            if is_heading and len(names) not in widths and not names[0].isdigit() and line[0] != "#":
                return number, separator, names
            if line.strip() and not line.startswith("#"):
                widths.add(len(names))
                if separator == " " or len(names) > 2:
                    break
    return None


class Dialect:
    """What the head of a file says about how to cut all of it into sentences, rows and fields.

    Attributes:
        names: of the columns, from a heading row or CoNLL-U; else empty.
        first_rows: the fields of up to a thousand rows from the file's head.
        is_numbered: whether the first column numbers the words.
        ids: the columns that name a row's sentence or document.
        layout: JSON that is equal for files that are laid out alike.
        columns: the user's choice, completed by the remembered one if that was for this layout.
    """

    def __init__(self, file: TextFile, columns: Columns) -> None:
        self.file = file
        heading = find_heading(file.head, columns, "".join(_SEPARATORS))
        self._skip, self.separator, self.names = heading or (0, self._find_separator(), [])
        self._heading = file.head[self._skip - 1].rstrip(" \t") if heading else None
        self._is_csv, self._is_quoted = self.separator not in "\t ", False
        self._is_quoted = not self._is_csv and self._explains_quotes(file.head[self._skip :])

        rows = [self._try_split(line) for line in content_lines(file.head[self._skip :])]
        widths = Counter(len(row) for row in rows if row) or Counter(
            len(self._try_split(line)) for line in file.head[:1000] if line.strip()
        )
        self.width = len(self.names) or next(iter(widths.most_common(1)), (2, 0))[0]
        self.first_rows = rows = [row for row in rows if len(row) == self.width]
        firsts = [row[0] for row in rows]
        counts = (
            self.width > 2 and columns.word_column != 0 and all(map(_WORD_NUMBER.fullmatch, firsts or [""]))
        )
        self.is_conllu = counts and self.width == len(CONLLU) and self.names in ([], CONLLU)
        self.names = CONLLU if self.is_conllu else self.names
        self.default_words = self._find_words(rows, counts)
        shape: list = [self.width, self.default_words]
        self.layout = "conllu" if self.is_conllu else self.names or shape
        self.columns = columns.recall(self.layout)

        sentence_id = self._find_sentence_id(rows, counts)
        documents = [at for at, name in enumerate(self.names) if _DOCUMENT_HEADING.fullmatch(name)]
        self.ids, self.has_sentence_id = [*sentence_id, *documents], bool(sentence_id)
        self.is_numbered = counts and 0 not in self.ids

    def index(self, option: str, column: int | str) -> int:
        if isinstance(column, str) and heading_name(column) in self.names:
            return self.names.index(heading_name(column))
        if type(column) is int and -self.width <= column < self.width:
            return column % self.width
        named = f", named {', '.join(self.names)}" if self.names else ""
        raise ValueError(
            f"{option}={column} is not a column of {self.file.name}, which has 0 to {self.width - 1}{named}"
        )

    def sentences(self) -> Iterator[tuple[list[int], list[Row]]]:
        """The line numbers and the rows of each sentence. Comments are left out, and ragged rows refused."""
        numbers: list[int] = []
        rows: list[Row] = []
        width, split, ids, is_numbered = self.width, self._split, self.ids, self.is_numbered
        current = [""] * len(ids)
        for number, written in islice(enumerate(self.file, 1), self._skip, None):
            line = written.rstrip(" \t")
            try:
                fields = split(line) if line and line != self._heading else []
                if not fields or line.startswith("-DOCSTART-"):
                    if rows and not self.has_sentence_id:
                        yield numbers, rows
                        numbers, rows = [], []
                    continue
                if line[0] == "#" and not rows and _is_comment(line, fits=len(fields) == width):
                    continue
                if len(fields) != width:
                    fields = self._pad(fields, written)
                if len(rows) == MAX_SENTENCE_LENGTH:
                    check_length(len(rows) + 1)
            except (ValueError, csv.Error) as error:
                raise ValueError(f"{self.file.name}, line {number}: {_explain(error)}") from None
            if is_numbered and not fields[0].isdigit() and _WORD_NUMBER.fullmatch(fields[0]):
                continue
            if ids:
                before, current = current, [fields[at] or old for at, old in zip(ids, current, strict=True)]
                if rows and current != before:
                    yield numbers, rows
                    numbers, rows = [], []
            numbers.append(number)
            rows.append(tuple(fields))  # Unlike a list, the garbage collector soon stops visiting it.
        if rows:
            yield numbers, rows

    def _find_separator(self) -> str:
        lines = content_lines(self.file.head) or self.file.head[:1000]
        if any("\t" in line for line in lines):
            return "\t"
        counts = {separator: sum(separator in line for line in lines) for separator in ",;| "}
        commonest = max(counts, key=counts.__getitem__)
        return (
            commonest if self.file.suffix in (".csv", ".tsv") and 2 * counts[commonest] > len(lines) else " "
        )

    def _find_words(self, rows: list[list[str]], counts: bool) -> int | None:
        """The column so named; without a heading, the first that holds neither numbers nor span tags."""
        if named := [name for name in WORD_HEADINGS if name in self.names]:
            return self.names.index(named[0])
        if self.names:
            others = [name for name in self.names if name not in ("", "id", *LABEL_HEADINGS)]
            others = [name for name in others if not _SENTENCE_HEADING.fullmatch(name)]
            return self.names.index(others[0]) if len(others) == 1 else None
        if counts:
            return 2 if self.width > 3 and len(rows) > 2 and all(row[1].isdigit() for row in rows) else 1
        return int(self.width > 1 and bool(rows) and all(SPAN_TAG.fullmatch(row[0]) for row in rows))

    def _find_sentence_id(self, rows: list[list[str]], counts: bool) -> list[int]:
        """The column so named, or else an `id` or a first column of numbers that repeats from row to row."""
        if self.columns.sentence_column is not None:
            return [self.index("sentence_column", self.columns.sentence_column)]
        if named := [at for at, name in enumerate(self.names) if _SENTENCE_HEADING.fullmatch(name)]:
            return named
        if self.is_conllu or not (counts or "id" in self.names):
            return []
        at = self.names.index("id") if "id" in self.names else 0
        repeats = [one[at] for one, other in pairwise(rows) if one[at] == other[at]]
        # Word numbers repeat too, but only the first of them, after a sentence of one word.
        has_breaks = not all(line.strip() for line in self.file.head[self._skip : self._skip + len(rows)])
        return [at] if len(set(repeats)) > has_breaks else []

    def _explains_quotes(self, lines: list[str]) -> bool:
        """Whether a spreadsheet's quoting accounts for every quotation mark."""
        rows = (
            self._split(line) for line in lines if '"' in line and not _is_comment(line, fits="\t" in line)
        )
        quoted = []
        for field in (field for row in rows for field in row if '"' in field):
            if not _QUOTED.fullmatch(field):
                return False
            quoted.append(field)
        everywhere = len(quoted) >= sum(map(bool, lines))
        return bool(quoted) and (everywhere or all(set(field[1:-1]) & set('",;') for field in quoted))

    def _split(self, line: str) -> list[str]:
        """A row's fields, without empty ones at its end."""
        if self.separator == " ":
            fields = [field for field in line.split(" ") if field]  # U+00A0 may be a word, so not str.split()
        else:
            if self._is_csv and '"' in line:
                fields = next(
                    csv.reader([line], delimiter=self.separator, skipinitialspace=True, strict=True)
                )
            else:
                fields = line.split(self.separator)
            if " " in line:
                fields = [field.strip(" ") or field for field in fields]
        if self._is_quoted and '"' in line:
            fields = [
                field[1:-1].replace('""', '"') if _QUOTED.fullmatch(field) else field for field in fields
            ]
        while fields and not fields[-1].strip(" "):
            fields.pop()
        return fields

    def _try_split(self, line: str) -> list[str]:
        try:
            return self._split(line)
        except csv.Error:
            return []

    def _pad(self, fields: list[str], line: str) -> list[str]:
        """Give back the empty fields at the end of a row that has all its separators."""
        if self.separator == " " or not len(fields) < self.width <= line.count(self.separator) + 1:
            raise ValueError(
                f"expected {self.width} {_SEPARATORS[self.separator]}-separated columns as on other lines, "
                f"found {len(fields)} in {line[:80]!r}"
            )
        return fields + [""] * (self.width - len(fields))


def _is_comment(line: str, fits: bool) -> bool:
    """`#` and `#hashtag` are words wherever their row has the file's number of columns."""
    return line.startswith("#") and bool(_METADATA.fullmatch(line) or (not fits and line[:2] in ("#", "# ")))


def _explain(error: Exception) -> str:
    if not isinstance(error, csv.Error):
        return str(error)
    if "field limit" in str(error):
        return f"a cell is past the limit of {MAX_WORD_LENGTH:,} characters"
    return 'a quoted cell does not close on its line; a quotation mark as a word is written """"'
