"""Parse files with one word a line: CoNLL-U and its simpler column relatives."""

import gzip
import logging
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

MAX_SENTENCE_LENGTH = 20_000

Column = int | str | None
_Row = tuple[int, list[str]]  # line number, fields

_CONLLU_COLUMNS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_WORD_HEADINGS = {"word", "words", "token", "tokens", "form", "text"}
_LABEL_HEADINGS = {"tag", "tags", "label", "labels", "pos", "upos", "xpos", "ner", "ner_tags", "chunk"}
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")  # also the multiword range 1-2 and the empty node 2.1
_METADATA = re.compile(r"#\s*[\w.:-]+( id)?\s*=[^\t]*")
_QUOTED = re.compile(r'"([^"]|"")*"')
SPAN_TAG = re.compile(r"O|[BIESLUM]-.+")

log = logging.getLogger(__name__)


@dataclass
class ColumnFile:
    """The words and tags of one file as written, and where each came from."""

    path: Path
    tokens: list[list[str]]
    tags: list[list[str]]
    lines: list[list[int]]
    word_column: int
    label_column: int


def parse(path: str | Path, label_column: Column = None, word_column: Column = None) -> ColumnFile:
    """Read a UTF-8 column file, gzipped or not. `pmmtorch.data.read` describes the arguments."""
    path = Path(path).expanduser()
    sentences = list(_sentences(path))
    _unquote([fields for sentence in sentences for _, fields in sentence])
    names = _take_heading(sentences)
    rows = [fields for sentence in sentences for _, fields in sentence]
    if not rows:
        raise ValueError(f"{path} holds no sentences")

    numbered = len(rows[0]) > 2 and all(_WORD_NUMBER.fullmatch(fields[0]) for fields in rows)
    if numbered:
        sentences = [[row for row in sentence if row[1][0].isdigit()] for sentence in sentences]
        rows = [fields for sentence in sentences for _, fields in sentence]
    if numbered and not names and len(rows[0]) == len(_CONLLU_COLUMNS):
        names = _CONLLU_COLUMNS
        label_column = "upos" if label_column is None else label_column
    if word_column is None:
        tags_first = all(SPAN_TAG.fullmatch(fields[0]) for fields in rows)
        word_column = next((name for name in names if name in _WORD_HEADINGS), int(numbered or tags_first))
    words = _column_index(path, "word_column", word_column, names, len(rows[0]))
    if label_column is None:
        label_column = _find_label_column(path, rows, words, first=int(numbered))
    labels = _column_index(path, "label_column", label_column, names, len(rows[0]))
    if labels == words:
        raise ValueError(f"{path}: column {words} holds the words, not the tags (columns count from 0)")
    if all(fields[labels] == "_" for fields in rows):
        raise ValueError(f"{path}: column {labels} holds no tags, only '_'; choose another label_column")

    sentences = [sentence for sentence in sentences if sentence]
    for sentence in sentences:
        _check_sentence(path, sentence, labels)
    return ColumnFile(
        path,
        tokens=[[fields[words] for _, fields in sentence] for sentence in sentences],
        tags=[[fields[labels] for _, fields in sentence] for sentence in sentences],
        lines=[[line for line, _ in sentence] for sentence in sentences],
        word_column=words,
        label_column=labels,
    )


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if its name ends in `.gz`."""
    content = path.read_bytes()
    try:
        return gzip.decompress(content) if path.suffix == ".gz" else content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from error


def read_lines(path: Path) -> list[str]:
    """The lines of a UTF-8 file, without white space at their ends."""
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: the file is not UTF-8; save it as UTF-8") from error
    # str.splitlines would also cut at U+2028 and its kin, which occur inside words.
    return [line.rstrip(" \t") for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n")]


def _sentences(path: Path) -> Iterator[list[_Row]]:
    """Cut the file at blank lines and `-DOCSTART-`, leave out comments, and refuse ragged rows."""
    lines = read_lines(path)
    sample = [line for line in lines if line and not line.startswith(("#", "-DOCSTART-"))][:1000]
    tabbed = any("\t" in line for line in sample)
    split = _split_at_tabs if tabbed else _split_at_spaces
    width = next(iter(Counter(len(split(line)) for line in sample).most_common(1)), (2, 0))[0]
    if width < 2:
        raise ValueError(f"{path}: expected a word and its tag on each line, with a tab or spaces between")

    sentence: list[_Row] = []
    for number, line in enumerate(lines, 1):
        fields = split(line)
        if not line or line.startswith("-DOCSTART-"):
            if sentence:
                yield sentence
            sentence = []
        elif not sentence and _is_comment(line, fits=len(fields) == width):
            continue
        elif len(fields) == width:
            sentence.append((number, fields))
        else:
            raise ValueError(
                f"{path}, line {number}: expected {width} {'tab' if tabbed else 'space'}-separated columns "
                f"as on other lines, found {len(fields)} in {line[:80]!r}"
            )
    if sentence:
        yield sentence


def _split_at_tabs(line: str) -> list[str]:
    fields = line.split("\t")
    return [field.strip(" ") or field for field in fields] if " " in line else fields


def _split_at_spaces(line: str) -> list[str]:
    return [field for field in line.split(" ") if field]  # U+00A0 may be a word, so not str.split()


def _is_comment(line: str, fits: bool) -> bool:
    """`#` and `#hashtag` are words wherever their row has the file's number of columns."""
    return line.startswith("#") and bool(_METADATA.fullmatch(line) or (not fits and line[:2] in ("#", "# ")))


def _unquote(rows: list[list[str]]) -> None:
    """Undo a spreadsheet's quoting, in place, if that explains every quotation mark in the file."""
    quoted = [(row, at) for row in rows for at, field in enumerate(row) if '"' in field]
    if not quoted or not all(_QUOTED.fullmatch(row[at]) for row, at in quoted):
        return
    if len(quoted) >= len(rows) or all(set(row[at][1:-1]) & set('",;') for row, at in quoted):
        for row, at in quoted:
            row[at] = row[at][1:-1].replace('""', '"')


def _take_heading(sentences: list[list[_Row]]) -> list[str]:
    """Remove a first row such as `word tag`, and return its column names."""
    names = [field.lower() for field in sentences[0][0][1]] if sentences else []
    if _WORD_HEADINGS.isdisjoint(names) or _LABEL_HEADINGS.isdisjoint(names) or names[0].isdigit():
        return []
    del sentences[0][0]
    return names


def _column_index(path: Path, option: str, column: int | str, names: list[str], width: int) -> int:
    if isinstance(column, str) and column.lower() in names:
        return names.index(column.lower())
    if isinstance(column, int) and -width <= column < width:
        return column % width
    named = f", named {', '.join(names)}" if names else ""
    raise ValueError(f"{option}={column} is not a column of {path}, which has 0 to {width - 1}{named}")


def _find_label_column(path: Path, rows: list[list[str]], words: int, first: int) -> int:
    """The only column left, else the last one of span tags. Anything else is for the user to choose."""
    values = {
        index: list(dict.fromkeys(fields[index] for fields in rows))
        for index in range(first, len(rows[0]))
        if index != words
    }
    candidates = [index for index in values if len(values[index]) > 1] or list(values)
    if len(candidates) == 1:
        if len(values[candidates[0]]) > 10 + 2 * len({fields[words] for fields in rows}):
            raise ValueError(
                f"{path}: column {candidates[0]} has far more different values than column {words}, so it "
                "may hold the words; set word_column and label_column"
            )
        return candidates[0]
    spans = [index for index in candidates if all(map(SPAN_TAG.fullmatch, values[index]))]
    found = "; ".join(f"{index} ({', '.join(values[index][:3])}, ...)" for index in candidates)
    if not spans:
        raise ValueError(f"{path}: set label_column, as several columns could hold the tags: {found}")
    if len(spans) > 1:
        log.warning("%s: reading tags from column %d; label_column chooses among %s", path, spans[-1], found)
    return spans[-1]


def check_length(path: Path, line: int, length: int) -> None:
    if length > MAX_SENTENCE_LENGTH:
        raise ValueError(
            f"{path}, line {line}: a sentence of {length:,} words is past the limit of "
            f"{MAX_SENTENCE_LENGTH:,}; are the breaks between sentences missing?"
        )


def _check_sentence(path: Path, sentence: list[_Row], labels: int) -> None:
    check_length(path, sentence[0][0], len(sentence))
    for line, fields in sentence:
        if not fields[labels].strip():
            raise ValueError(f"{path}, line {line}: the tag in column {labels} is empty")
