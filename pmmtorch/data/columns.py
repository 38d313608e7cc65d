"""Find the words and the tags in files with one word a line: column files, CoNLL-U, CSV and TSV."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pmmtorch.data.dialect import CONLLU, LABEL_HEADINGS, SPAN_TAG, Dialect
from pmmtorch.data.records import UNLABELLED, Column, Columns, Row, Sentence, Tagged, Tags, check_words

UPOS, XPOS, MISC = (CONLLU.index(name) for name in ("upos", "xpos", "misc"))
MISC_KEY = "NER"
"""CoNLL-U has no column for spans, so their tags go into MISC under this key."""

log = logging.getLogger(__name__)


def word_column(dialect: Dialect) -> int:
    chosen = dialect.default_words if dialect.columns.word_column is None else dialect.columns.word_column
    if chosen is None:
        raise ValueError(
            f"{dialect.file.name}: set word_column, as no heading says which column holds the words: "
            f"{', '.join(dialect.names)}"
        )
    return dialect.index("word_column", chosen)


def sentences(dialect: Dialect) -> Iterator[Sentence]:
    """The file's sentences as they arrive, without tags."""
    column = word_column(dialect)
    for lines, rows in dialect.sentences():
        words = [row[column] for row in rows]
        try:
            check_words(words)
        except ValueError as error:
            line = lines[words.index(max(words, key=len))]
            raise ValueError(f"{dialect.file.name}, line {line}: {error}") from None
        yield Sentence(words, lines, rows=rows)


def untagged(dialect: Dialect, columns: Columns) -> Iterator[Sentence]:
    """`sentences`, unless the file has a text in each row: its ids or whole texts would get the tags."""
    if columns.word_column is None and not dialect.is_conllu:
        rows = dialect.first_rows
        cells = [row[word_column(dialect)] if dialect.names else max(row, key=_count_words) for row in rows]
        if 2 * sum(_count_words(cell) > 2 for cell in cells) > len(cells):
            raise ValueError(
                f"{dialect.file.name} seems to have a text in each row, not a word; give a text a line with "
                "--input-format text, or JSONL with a text key, or else set word_column"
            )
    return sentences(dialect)


def _count_words(cell: str) -> int:
    return len(cell.split())


def parse(dialect: Dialect) -> Tagged:
    """The whole file, with its tags."""
    name, words, found = dialect.file.name, word_column(dialect), list(sentences(dialect))
    if not found:
        raise ValueError(f"{name} holds no sentences")
    if dialect.width < 2:
        raise ValueError(f"{name}: expected a word and its tag on each line, with a tab or spaces between")
    rows = [row for sentence in found for row in sentence.rows or ()]
    column = _label_column(dialect, dialect.columns.label_column, rows)
    if column == words:
        raise ValueError(f"{name}: column {words} holds the words, not the tags (columns count from 0)")
    if not any(row[words] for row in rows):
        raise ValueError(f"{name}: column {words} should hold the words, but is empty; set word_column")
    if isinstance(column, int) and all(" " in row[words] and " " in row[column] for row in rows[:3]):
        raise ValueError(f"{name} seems to have a sentence in each row; give a word a row, or JSONL")
    for sentence in found:
        sentence.tags = tags_in(name, sentence, column)
    if not any(any(sentence.tags) for sentence in found):
        raise ValueError(f"{name}: column {column} holds no tags, only '_'; choose another label_column")
    if dialect.ids:
        _check_order(dialect, found)
    used: dict[str, Any] = {"word_column": words, "label_column": column, "layout": dialect.layout}
    if dialect.columns.sentence_column is not None:
        used["sentence_column"] = dialect.ids[0]
    return Tagged.gather(name, found, used, "line")


def tags_in(name: str, sentence: Sentence, column: int | str) -> Tags:
    """The tags in a column, or under a key of CoNLL-U's MISC, where a word without the key is O."""
    rows = sentence.rows or []
    if isinstance(column, str):
        tags: list[Any] = [(match[1] if (match := _misc(column, row)) else "O") for row in rows]
    else:
        tags = [row[column] for row in rows]
    tags = list(map(str.strip, tags))  # U+00A0 too, which may be a word but is no part of a tag
    if not all(tags):
        line = sentence.lines[tags.index("")]
        raise ValueError(
            f"{name}, line {line}: the tag in column {column} is empty; '_' marks an unlabelled word"
        )
    return [None if tag == UNLABELLED else tag for tag in tags] if UNLABELLED in tags else tags


def _misc(key: str, row: Row) -> re.Match[str] | None:
    return re.search(rf"(?:^|\|){re.escape(key)}=([^|]*)", row[MISC])


def _label_column(dialect: Dialect, chosen: Column, rows: list[Row]) -> int | str:
    if dialect.is_conllu and chosen is None:
        filled = (column for column in (UPOS, XPOS) if any(row[column] != UNLABELLED for row in rows))
        chosen = next(filled, None) or (MISC_KEY if _misc(MISC_KEY, rows[0]) else UPOS)
    if chosen is None:
        return _find_label_column(dialect, rows)
    is_key = dialect.is_conllu and isinstance(chosen, str) and chosen.lower() not in CONLLU
    if is_key and any(_misc(str(chosen), row) for row in rows):
        return chosen
    return dialect.index("label_column", chosen)


def _find_label_column(dialect: Dialect, rows: list[Row]) -> int:
    """The only column left, else the only one of span tags, else the only one headed `tag` or the like."""
    name, words = dialect.file.name, word_column(dialect)
    values = {
        index: list(dict.fromkeys([row[index] for row in rows]))
        for index in range(dialect.is_numbered, dialect.width)
        if index != words and index not in dialect.ids and (index > words or not rows[0][index].isdigit())
    }
    if not values:
        raise ValueError(f"{name} has no column left for the tags")
    named = [index for index in values if dialect.names and dialect.names[index] in LABEL_HEADINGS]
    # A column of O alone may be a system's output beside the gold tags, so it is not passed over.
    candidates = [at for at in values if len(values[at]) > 1 or at in named or values[at] == ["O"]]
    candidates = candidates or list(values)
    if len(candidates) == 1:
        if len(values[candidates[0]]) > 10 + 2 * len({row[words] for row in rows}):
            raise ValueError(
                f"{name}: column {candidates[0]} has far more different values than column {words}, so it "
                "may hold the words; set word_column and label_column"
            )
        return candidates[0]
    spans = [index for index in candidates if _mark_spans(values[index])]
    candidates = spans or named or candidates
    if len(candidates) > 1:
        titles = dialect.names or range(dialect.width)
        found = "; ".join(f"{titles[index]} ({', '.join(values[index][:3])}, ...)" for index in candidates)
        raise ValueError(f"{name}: set label_column, as several columns could hold the tags: {found}")
    return candidates[0]


def _mark_spans(values: list[str]) -> bool:
    """Most values suffice, so that a stray tag is reported at its line, and does not hide the column."""
    tags = [value for value in values if value not in (UNLABELLED, "")]
    return 2 * sum(bool(SPAN_TAG.fullmatch(tag)) for tag in tags) > len(tags)


def _check_order(dialect: Dialect, found: list[Sentence]) -> None:
    seen: Counter[tuple[str, ...]] = Counter()
    for sentence in found if dialect.has_sentence_id else ():
        seen[key := tuple((sentence.rows or [])[0][column] for column in dialect.ids)] += 1
        if seen[key] > 1:
            log.warning(
                "%s, line %d: the sentence id %r comes back after others, and starts a new sentence; "
                "the rows of a sentence must stand together",
                *(dialect.file.name, sentence.lines[0], key[0]),
            )
            return
