"""Turn spans given by character offsets, as annotation tools export them, into words and IOB2 tags."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from itertools import pairwise
from typing import Any, NamedTuple

from pmmtorch.data.records import Tags

SPAN_KEYS = ("spans", "entities", "label", "labels", "annotations")
_OFFSET = re.compile(r"-?\d{1,15}(\.0)?")


class Marked(NamedTuple):
    """The characters `text[start:end]`, and their type."""

    start: int
    end: int
    label: str


def read_spans(items: list[Any], text: str) -> list[Marked] | None:
    """The spans in order, or None for a Label Studio task whose every annotation was cancelled."""
    if items and all(isinstance(item, dict) and isinstance(item.get("result"), list) for item in items):
        versions = {tuple(_results(item["result"], text)) for item in items if not item.get("was_cancelled")}
        if len(versions) > 1:
            raise ValueError(f"its {len(versions)} annotations disagree; keep one")
        return list(versions.pop()) if versions else None
    return sorted({_read_span(item, text) for item in items})


def _results(results: list[Any], text: str) -> list[Marked]:
    """Label Studio lists relations and choices among the spans."""
    values = [result.get("value") if isinstance(result, dict) else None for result in results]
    return sorted(
        {_read_span(value, text) for value in values if isinstance(value, dict) and "start" in value}
    )


def _read_span(item: Any, text: str) -> Marked:
    parts, quoted = item, None
    if isinstance(item, dict):
        start, end = (item.get(key, item.get(f"{key}_offset")) for key in ("start", "end"))
        label, quoted = item.get("label", item.get("labels")), item.get("text")
        parts = [start, end, label[0] if isinstance(label, list) and len(label) == 1 else label]
    match parts:
        case [start, end, str(label)] if label.strip() and all(map(_OFFSET.fullmatch, map(str, parts[:2]))):
            span = Marked(int(float(start)), int(float(end)), label.strip())
        case _:
            raise ValueError(f"a span needs a whole start and end, and one label's name, got {item!r:.100}")
    if not 0 <= span.start < span.end <= len(text):
        raise ValueError(f"the span {list(span)} is empty or lies outside the text's {len(text)} characters")
    if isinstance(quoted, str) and quoted.replace("\\n", " ").split() != text[span.start : span.end].split():
        raise ValueError(
            f"the span {list(span)} quotes {quoted!r:.60} but covers {text[span.start : span.end]!r:.60}; "
            "offsets count Unicode characters, from 0"
        )
    return span


def split_at(spans: list[Marked], text: str, offsets: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The words' offsets, also cut where a span stops at punctuation, as in `Oslo-based` or `Ada's`."""
    offsets = list(offsets)
    for cut in sorted({edge for span in spans for edge in span[:2] if not _is_inside_word(text, edge)}):
        at = bisect_left(offsets, (cut, 0)) - 1
        if at >= 0 and cut < offsets[at][1]:
            hyphens = [edge for place in (cut - 1, cut) if text[place] == "-" for edge in (place, place + 1)]
            offsets[at : at + 1] = pairwise(sorted({*offsets[at], cut, *hyphens}))
    return offsets


def _is_inside_word(text: str, cut: int) -> bool:
    return all(unicodedata.category(character)[0] in "LMN" for character in text[cut - 1 : cut + 1])


def as_tags(spans: list[Marked], text: str, offsets: list[tuple[int, int]]) -> Tags:
    """IOB2 tags. White space at a span's edges does not matter."""
    starts, ends = [start for start, _ in offsets], [end for _, end in offsets]
    tags: Tags = ["O"] * len(offsets)
    for span in spans:
        first, stop = bisect_right(ends, span.start), bisect_left(starts, span.end)
        title = f"the span {list(span)} ({text[span.start : span.end]!r:.60})"
        if first >= stop:
            raise ValueError(f"{title} covers no word")
        for start, end in (offsets[first], offsets[stop - 1]):
            if start < span.start or span.end < end:
                raise ValueError(
                    f"{title} cuts the word {text[start:end]!r:.60}; correct its offsets (the end is "
                    "exclusive), or give tokens and tags"
                )
        if set(tags[first:stop]) != {"O"}:
            raise ValueError(f"{title} overlaps another, and a word has only one tag")
        tags[first:stop] = [f"B-{span.label}"] + [f"I-{span.label}"] * (stop - first - 1)
    return tags
