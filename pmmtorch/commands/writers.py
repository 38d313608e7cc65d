"""The outputs of `tag`. Each function or method gives the text for one sentence."""

import json
import re
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any

from pmmtorch.data.columns import MISC, MISC_KEY, UPOS, XPOS
from pmmtorch.data.dialect import CONLLU
from pmmtorch.data.records import Column, Sentence
from pmmtorch.tagger.annotation import Annotation

_UNIVERSAL_TAGS = "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"
_BREAKS = re.compile(r"[\t\n\r]")
_ANSWER_KEYS = ("tags", "confidences", "offsets", "spans", "k_best", "k_best_certified")


def json_line(content: dict[str, Any]) -> str:
    return json.dumps(content, ensure_ascii=False) + "\n"


def rounded(probability: float) -> float:
    """To the digits that float32 carries."""
    return float(f"{probability:.6g}")


def as_json(sentence: Sentence, annotation: Annotation, has_spans: bool) -> str:
    """The input's own keys, and then the answer. Words without a text get one, with spaces between them."""
    text, offsets = sentence.text, sentence.offsets
    if text is None or offsets is None:
        text, offsets, start = " ".join(sentence.words), [], 0
        for word in sentence.words:
            offsets.append((start, start + len(word)))
            start += len(word) + 1
    content = {key: value for key, value in sentence.record.items() if key not in _ANSWER_KEYS}
    if content.get("text", text) != text:
        content["original_text"] = content["text"]
    content |= {"text": text, "tokens": sentence.words, "offsets": offsets, "tags": annotation.tags}
    content["confidences"] = list(map(rounded, annotation.confidences))
    if has_spans:
        content["spans"] = [
            {
                "start": (start := offsets[span.start][0]),
                "end": (end := offsets[span.end - 1][1]),
                "label": span.label,
                "text": text[start:end],
                "token_start": span.start,
                "token_end": span.end,
                "probability": rounded(probability),
            }
            for span, probability in annotation.spans
        ]
    if annotation.paths:
        content["k_best"] = [
            {"tags": tags, "probability": rounded(share)} for tags, share in annotation.paths
        ]
    if annotation.certified is not None:
        content["k_best_certified"] = annotation.certified
    return json_line(content)


def as_columns(sentence: Sentence, tags: list[str], keep_columns: bool) -> str:
    rows = sentence.rows if keep_columns and sentence.rows else [(word,) for word in sentence.words]
    return _table([(*row, tag) for row, tag in zip(rows, tags, strict=True)])


def _table(rows: Sequence[Sequence[str]]) -> str:
    if _BREAKS.search("".join(map("".join, rows))):
        raise ValueError("a word holds a tab or a line break, which columns cannot; use --format jsonl")
    return "".join("\t".join(row) + "\n" for row in rows) + "\n" * bool(rows)


def conllu_column(chosen: Column, labels: Collection[str], has_spans: bool) -> int | str:
    """The column that takes the tags, or their key in MISC."""
    if chosen is None:
        return MISC_KEY if has_spans else UPOS if set(labels) <= set(_UNIVERSAL_TAGS.split()) else XPOS
    column = CONLLU.index(chosen.lower()) if isinstance(chosen, str) and chosen.lower() in CONLLU else chosen
    if not (re.fullmatch(r"[\w:-]+", column) if isinstance(column, str) else 2 <= column < len(CONLLU)):
        raise ValueError(
            f"label_column={chosen} cannot take tags: choose {', '.join(CONLLU[2:])} or a MISC key"
        )
    return column


def as_conllu(sentence: Sentence, tags: list[str], column: int | str, number: int) -> str:
    """A new CoNLL-U sentence."""
    if not sentence.words:
        return ""
    offsets = sentence.offsets or []
    joined = {at for at in range(len(offsets) - 1) if offsets[at][1] == offsets[at + 1][0]}
    rows = [
        _with_tag([str(at + 1), word, *"_" * 7, "SpaceAfter=No" if at in joined else "_"], tag, column)
        for at, (word, tag) in enumerate(zip(sentence.words, tags, strict=True))
    ]
    text = " ".join((sentence.text or " ".join(sentence.words)).split())
    return f"# sent_id = {number}\n# text = {text}\n{_table(rows)}"


def _with_tag(row: list[str], tag: str, column: int | str) -> list[str]:
    if isinstance(column, str):
        others = [item for item in row[MISC].split("|") if item != "_" and not item.startswith(f"{column}=")]
        column, tag = MISC, "|".join([*others, f"{column}={tag}"])
    return [*row[:column], tag, *row[column + 1 :]]


class ConlluCopy:
    """Copies a CoNLL-U file line for line, and changes nothing but the tags.

    Attributes:
        unwritten: the lines that were read and not yet copied.
    """

    def __init__(self, column: int | str) -> None:
        self.unwritten: deque[str] = deque()
        self._column, self._count = column, 0

    def through(self, sentence: Sentence, tags: list[str]) -> str:
        """The lines up to the sentence's last word, and the blank ones that follow."""
        rows = zip(sentence.lines, sentence.rows or (), tags, strict=True)
        changed = {line: "\t".join(_with_tag(list(row), tag, self._column)) for line, row, tag in rows}
        lines = []
        while self.unwritten and (self._count < sentence.lines[-1] or not self.unwritten[0].strip()):
            self._count += 1
            lines.append(changed.get(self._count, self.unwritten.popleft()) + "\n")
        return "".join(lines)

    def rest(self) -> str:
        return "".join(line + "\n" for line in self.unwritten)
