"""Read sentences that come as objects: JSON lines, a JSON array, or the rows of a dataset."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pmmtorch import text as raw_text
from pmmtorch.data import offsets
from pmmtorch.data.lines import TextFile
from pmmtorch.data.records import UNLABELLED, Columns, Sentence, Tagged, check_text, check_words
from pmmtorch.labels import find_spans

WORD_KEYS = ("tokens", "words")
TAG_KEYS = ("tags", "labels", "label")

Record = dict[str, Any]
Tokenizer = Callable[[str], list[raw_text.Token]]


def records(file: TextFile) -> tuple[str, Iterable[tuple[int, Any]]]:
    """What a file's objects are counted in, "line" or "item", and each with its number."""
    first = next((line.strip() for line in file.head if line.strip()), "")
    if first.startswith("[") or first == "{":
        content = _decode(file.name, "\n".join(file), 0)
        return "item", enumerate(content if isinstance(content, list) else [content], 1)
    return "line", ((at + 1, _decode(file.name, line, at)) for at, line in enumerate(file) if line.strip())


def _decode(name: str, text: str, lines_before: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{name}, line {lines_before + error.lineno}"
        raise ValueError(f"{place}: not valid JSON at character {error.colno}: {error.msg}") from None
    except RecursionError:
        raise ValueError(f"{name}, line {lines_before + 1}: the JSON is nested too deeply") from None


def sentences(
    name: str, unit: str, numbered: Iterable[tuple[int, Any]], columns: Columns, tokenize: Tokenizer | None
) -> Iterator[Sentence]:
    """A sentence for each object. Given `tokenize`, which splits raw texts, tags are not read."""
    recalled = columns.recall("objects")
    keys = [recalled.word_column] + [recalled.label_column] * (tokenize is None)
    for number, record in numbered:
        try:
            if not isinstance(record, dict):
                raise ValueError(f"expected an object with tokens or a text, got {record!r:.60}")
            chosen = recalled if all(key is None or key in record for key in keys) else columns
            sentence = _read_words(record, chosen, tokenize) if tokenize else _read_tagged(record, chosen)
            check_words(sentence.words)
        except ValueError as error:
            raise ValueError(f"{name}, {unit} {number}: {error}") from None
        sentence.lines = [number] * len(sentence.words)
        yield sentence


def parse(name: str, unit: str, numbered: Iterable[tuple[int, Any]], columns: Columns) -> Tagged:
    used = {key: getattr(columns, key) for key in ("word_column", "label_column", "label_names")}
    used = {key: value for key, value in used.items() if value is not None} | {"layout": "objects"}
    return Tagged.gather(name, sentences(name, unit, numbered, columns, None), used, unit)


def _read_words(record: Record, columns: Columns, tokenize: Tokenizer) -> Sentence:
    # Label Studio keeps a task's text under "data", and Doccano once called the text itself so.
    fields = record["data"] | record if isinstance(record.get("data"), dict) else record
    keys = [*WORD_KEYS, "text", "data"] if columns.word_column is None else [str(columns.word_column)]
    value = next((fields[key] for key in keys if isinstance(fields.get(key), str | list)), None)
    if value is None:
        raise ValueError(f"found no {' or '.join(keys[:3])} among {', '.join(fields)}; set word_column")
    if isinstance(value, str):
        return from_text(value, tokenize, record)
    words: list[Any] = [word.get("text") if isinstance(word, dict) else word for word in value]
    if wrong := [word for word in words if not isinstance(word, str)]:
        raise ValueError(f"a word must be a string, got {wrong[0]!r:.60}")
    _check_unicode("".join(words))
    sentence = Sentence(words, [], record=record)
    if isinstance(text := fields.get("text"), str):
        sentence.offsets = _align(words, text)
        sentence.text = None if sentence.offsets is None else text
    return sentence


def from_text(text: str, tokenize: Tokenizer, record: Record) -> Sentence:
    check_text(text)
    _check_unicode(text)
    tokens = tokenize(text)
    places = [(token.start, token.end) for token in tokens]
    return Sentence([token.text for token in tokens], [], record=record, text=text, offsets=places)


def _check_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{text[error.start]!a} is half of a character") from None


def _align(words: list[str], text: str) -> list[tuple[int, int]] | None:
    """Where the words lie in the text, or None if it does not hold them in order."""
    places, end = [], 0
    for word in words:
        if (start := text.find(word, end)) < 0:
            return None
        places.append((start, end := start + len(word)))
    return places


def _read_tagged(record: Record, columns: Columns) -> Sentence:
    sentence = _read_words(record, columns, raw_text.tokenize)
    key = _label_key(record, columns, sentence)
    items = [] if key is None else record[key]
    if key is None or (key == "annotations" and not items and isinstance(record.get("data"), dict)):
        sentence.tags = [None] * len(sentence.words)
    elif (sentence.text is not None and not items and key != "tags") or any(
        isinstance(item, dict | list) for item in items
    ):
        is_split = any(isinstance(record.get(str(name)), list) for name in (*WORD_KEYS, columns.word_column))
        _apply_spans(sentence, items, is_split)
    elif len(items) != len(sentence.words):
        raise ValueError(f"there are {len(sentence.words)} words but {len(items)} {key}")
    else:
        sentence.tags = [_tag_name(tag, columns) for tag in items]
        if columns.label_column is None and "confidences" in record:
            _check_agreement(sentence)
    return sentence


def _check_agreement(sentence: Sentence) -> None:
    """`tag` writes its answer twice, and whoever corrects it is likely to change only one."""
    spans, text, places = sentence.record.get("spans"), sentence.text, sentence.offsets
    if isinstance(spans, list) and text and places:
        found = find_spans([tag or "O" for tag in sentence.tags])
        tagged = [(places[start][0], places[end - 1][1], label) for label, start, end in found]
        tagged = [span for span in tagged if span[0] < span[1]]
        written = [span for span in spans if not isinstance(span, dict) or span.get("text") != ""]
        if offsets.read_spans(written, text) != tagged:
            raise ValueError("its tags and its spans disagree; choose one by label_column=tags or spans")


def _apply_spans(sentence: Sentence, items: list[Any], is_split: bool) -> None:
    """Words that the user split stay as they are."""
    text, places = sentence.text, sentence.offsets
    if text is None or places is None:
        raise ValueError("spans by offsets need a text that holds the words")
    check_words(sentence.words)
    spans = offsets.read_spans(items, text)
    if spans and not is_split:
        sentence.offsets = places = offsets.split_at(spans, text, places)
        sentence.words = [text[start:end] for start, end in places]
    sentence.tags = [None] * len(places) if spans is None else offsets.as_tags(spans, text, places)


def _label_key(record: Record, columns: Columns, sentence: Sentence) -> str | None:
    """The key of the tags or spans, or None for an object without any."""
    lists = [key for key, value in record.items() if isinstance(value, list)]
    lists = [key for key in lists if key not in (*WORD_KEYS, columns.word_column)]
    if (chosen := columns.label_column) is not None:
        if chosen in lists or (chosen in record and record[str(chosen)] is None):
            return str(chosen) if chosen in lists else None
        raise ValueError(
            f"label_column={chosen} is not among its lists: {', '.join(lists) or 'there are none'}"
        )
    known = [key for key in dict.fromkeys((*TAG_KEYS, *offsets.SPAN_KEYS)) if key in lists]
    if filled := [key for key in known if record[key]] or known:
        return filled[0]
    fitting = [key for key in lists if sentence.words and len(record[key]) == len(sentence.words)]
    if len(fitting) > 1:
        raise ValueError(f"set label_column, as several keys could hold the tags: {', '.join(fitting)}")
    misfits = [key for key in record if key.endswith(("tags", "labels")) and record[key] is not None]
    if misfits and sentence.words and not fitting:
        raise ValueError(f"{misfits[0]} must be a list with one tag for each of {len(sentence.words)} words")
    return fitting[0] if fitting else None


def _tag_name(tag: Any, columns: Columns) -> str | None:
    if tag in (None, UNLABELLED, -1, -100):
        return None
    if type(tag) is int:
        if columns.label_names is None:
            raise ValueError("the tags are numbers; give their names in order, as label_names=[O,B-PER,...]")
        if not 0 <= tag < len(columns.label_names):
            raise ValueError(f"the tag {tag} is out of range for {len(columns.label_names)} names")
        return _tag_name(str(columns.label_names[tag]), columns)
    if not isinstance(tag, str) or not tag.strip():
        raise ValueError(f"a tag must be a name, or '_' for an unlabelled word, got {tag!r:.60}")
    return tag.strip(" ")
