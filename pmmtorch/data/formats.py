"""Tell a file's format, and hand it to its reader."""

import gc
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from pmmtorch.data import columns as column_files
from pmmtorch.data import objects
from pmmtorch.data.dialect import SPAN_TAG, Dialect, content_lines, find_heading
from pmmtorch.data.lines import TextFile
from pmmtorch.data.records import UNLABELLED, Columns, Sentence, Tagged, check_words
from pmmtorch.text import Token

_COLUMN_SUFFIXES = (".conll", ".conllu", ".csv", ".tsv", ".iob", ".iob2", ".bio", ".bioes", ".bmes")
_RARELY = 1_000_000
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')


def by_suffix(suffix: str) -> str | None:
    return (
        "jsonl"
        if suffix in (".json", ".jsonl", ".ndjson")
        else "columns"
        if suffix in _COLUMN_SUFFIXES
        else None
    )


def is_json(file: TextFile) -> bool:
    return by_suffix(file.suffix) == "jsonl" or bool(_JSON.match("\n".join(file.head[:10])))


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """For making many lasting objects: searching them for garbage would take a quarter of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        if thresholds[0] != _RARELY:  # Otherwise an outer call, or another thread's, restores them.
            gc.set_threshold(*thresholds)


@collecting_rarely()
def parse(path: str | Path, columns: Columns) -> Tagged:
    """A whole tagged file, in any format."""
    file = TextFile(path)
    if is_json(file):
        tagged = objects.parse(file.name, *objects.records(file), columns)
        if not tagged.tag_names():
            raise ValueError(f"{file.name} holds no tags or spans; label_column names their key")
        return tagged
    file.load()
    return column_files.parse(Dialect(file, columns))


def guess(file: TextFile, columns: Columns, labels: Collection[str]) -> str:
    """The format of a file that need not have tags: "jsonl", "columns" or "text"."""
    if is_json(file):
        return "jsonl"
    lines = content_lines(file.head)
    if by_suffix(file.suffix) or (columns.word_column, columns.sentence_column) != (None, None):
        return "columns"
    if find_heading(file.head, columns, "\t,;") or 2 * sum("\t" in line.lstrip() for line in lines) > len(
        lines
    ):
        return "columns"
    rows = [line.split() for line in lines]
    if len(rows) < 2:
        return "text"
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if width == 1:
        return "columns" if count == len(rows) else "text"
    fields = list(zip(*(row for row in rows if len(row) == width), strict=True))
    has_tags = any(_are_tags(values, labels) for values in fields[1:])
    return "columns" if count >= 0.9 * len(rows) and has_tags else "text"


def is_untagged(path: str | Path) -> bool:
    """Whether this is a file of raw text, or of one word a line."""
    if not Path(path).expanduser().is_file():
        return False
    kind = guess(file := TextFile(path), Columns(), ())
    return kind == "text" or (kind == "columns" and Dialect(file, Columns()).width < 2)


def _are_tags(values: tuple[str, ...], labels: Collection[str]) -> bool:
    distinct = set(values)
    if all(SPAN_TAG.fullmatch(value) or value in labels or value == UNLABELLED for value in distinct):
        return any(value == UNLABELLED or value[0].isalnum() for value in distinct)
    capitals = [value for value in distinct if value.isupper()]
    return len(values) >= 10 and len(capitals) > 2 and all(value == value.upper() for value in distinct)


def untagged(
    path: str | Path, columns: Columns, labels: Collection[str], tokenize: objects.Tokenizer
) -> list[list[str]]:
    """The words of a file in any format, or of raw text with a sentence a line. Tags are not read."""
    file = TextFile(path)
    kind = guess(file, columns, labels)
    if kind == "columns":
        found = column_files.untagged(Dialect(file, columns), columns)
    elif kind == "jsonl":
        found = objects.sentences(file.name, *objects.records(file), columns, tokenize)
    else:
        found = text_sentences(file, tokenize)
    if not (sentences := [sentence.words for sentence in found if sentence.words]):
        raise ValueError(f"{file.name} holds no sentences")
    return sentences


def split_at_spaces(text: str) -> list[Token]:
    return [Token(match[0], *match.span()) for match in re.finditer(r"\S+", text)]


def text_sentences(file: TextFile, tokenize: objects.Tokenizer) -> Iterator[Sentence]:
    """A sentence for each line that is not blank."""
    for number, line in enumerate(file, 1):
        try:
            sentence = objects.from_text(line, tokenize, {"line": number})
            check_words(sentence.words)
        except ValueError as error:
            raise ValueError(f"{file.name}, line {number}: {error}") from None
        if sentence.words:
            sentence.lines = [number] * len(sentence.words)
            yield sentence
