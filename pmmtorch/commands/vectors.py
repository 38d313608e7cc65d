"""The `tag` command for a model of vectors. It holds a few sequences at a time; with `--stream`, a step."""

import csv
import re
from argparse import Namespace
from array import array
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from pmmtorch.commands.shared import chosen_columns
from pmmtorch.commands.writers import json_line, rounded
from pmmtorch.data import arrays, signals
from pmmtorch.data.lines import TextFile, suffix_of
from pmmtorch.data.tables import Step, Table
from pmmtorch.tagger.annotation import Annotation, annotate

_STEPS_AT_ONCE = 20_000
_HEADING = ("sequence", "step", "tag", "confidence")
_FORMULA = re.compile(r"[=@]|[-+](?![\d.,]+(e[-+]?\d+)?$).", re.I)


def run(tagger: Any, arguments: Namespace, out: TextIO) -> None:
    if arguments.format == "conllu" or arguments.input_format not in (None, "columns"):
        raise ValueError("this model reads vectors from a table or a NumPy file, and writes columns or JSONL")
    heading, steps = _read(tagger, arguments)
    if arguments.stream:
        _stream(tagger, steps, arguments.max_delay, out)
        return
    is_json = arguments.format == "jsonl" or arguments.k_best
    is_csv = suffix_of(arguments.output or "") == ".csv"
    table = csv.writer(out, delimiter="," if is_csv else "\t", lineterminator="\n")
    spell = _as_text if is_csv else str
    if not is_json and (heading or not arguments.keep_columns):
        table.writerow(map(spell, [*heading, "predicted"] if arguments.keep_columns else _HEADING))
    number = 0
    for group in _groups(steps, arguments.keep_columns):
        sequences = [np.frombuffer(values).reshape(-1, tagger.size) for values, _ in group]
        for (_, cells), answer in zip(group, annotate(tagger, sequences, arguments.k_best), strict=True):
            if is_json:
                out.write(json_line({"sequence": number} | _as_json(answer)))
            elif arguments.keep_columns:
                out.write("\n" * bool(number))
                table.writerows(map(spell, [*row, tag]) for row, tag in zip(cells, answer.tags, strict=True))
            else:
                pairs = enumerate(zip(answer.tags, answer.confidences, strict=True))
                table.writerows((number, at, spell(tag), rounded(p)) for at, (tag, p) in pairs)
            number += 1
        out.flush()


def _read(tagger: Any, arguments: Namespace) -> tuple[list[str], Iterable[Step]]:
    layout, path = signals.layout_of(chosen_columns(arguments), tagger.metadata), arguments.file
    if suffix_of(path) in arrays.SUFFIXES or Path(path).expanduser().is_dir():
        if arguments.keep_columns:
            raise ValueError("--keep-columns needs one table as its input")
        sequences = signals.read_for(path, layout, tagger.size).sequences
        return [], (
            Step(0, not at, row.tolist(), None, []) for rows in sequences for at, row in enumerate(rows)
        )
    table = Table(TextFile(path), layout)
    signals.check_size(table.name, len(table.features), tagger.size)
    return table.heading, table


def _groups(steps: Iterable[Step], keeps_cells: bool) -> Iterator[list[tuple[array, list[list[str]]]]]:
    """Whole sequences, each as its numbers end to end and its rows' cells."""
    group: list[tuple[array, list[list[str]]]] = []
    count = 0
    for step in steps:
        if step.opens and count >= _STEPS_AT_ONCE:
            yield group
            group, count = [], 0
        if step.opens:
            group.append((array("d"), []))
        group[-1][0].extend(step.vector)
        group[-1][1].extend([step.cells] * keeps_cells)
        count += 1
    yield group


def _as_text(cell: str) -> str:
    """A cell that a spreadsheet would take for a formula gets an apostrophe."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _as_json(answer: Annotation) -> dict[str, Any]:
    segments, start = [], 0
    for tag, run in groupby(answer.tags):
        segments.append({"start": start, "end": (start := start + sum(1 for _ in run)), "label": tag})
    content = {
        "tags": answer.tags,
        "confidences": list(map(rounded, answer.confidences)),
        "segments": segments,
    }
    paths = [{"tags": tags, "probability": rounded(share)} for tags, share in answer.paths]
    extras = {"k_best": paths or None, "k_best_certified": answer.certified}
    return content | {key: value for key, value in extras.items() if value is not None}


def _stream(tagger: Any, steps: Iterable[Step], max_delay: int | None, out: TextIO) -> None:
    def write(content: dict[str, Any]) -> None:
        out.write(json_line({"sequence": number} | content))
        out.flush()

    stream, number, index = tagger.stream(max_delay), 0, 0
    for step in steps:
        if step.opens and index:
            write({"end": True, "committed": stream.finish()})
            stream, number, index = tagger.stream(max_delay), number + 1, 0
        answer = stream.push(step.vector)
        probs = (
            None
            if answer.probs is None
            else dict(zip(tagger.labels, map(rounded, answer.probs.tolist()), strict=True))
        )
        write({"index": index, "position": answer.position, "probs": probs, "committed": answer.committed})
        index += 1
    write({"end": True, "committed": stream.finish()})
