"""Corpora whose observations are vectors."""

from __future__ import annotations

import array
import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from pmmtorch.data import arrays, folders, gold
from pmmtorch.data.corpus import SPLITS, Corpus
from pmmtorch.data.lines import TextFile, suffix_of
from pmmtorch.data.records import Column, Columns, Tagged, as_choice
from pmmtorch.data.tables import Layout, Table, holds_vectors, tag_name
from pmmtorch.vectors import as_sequences

_PARTS = 30  # Fewer than ten sequences are cut into about this many parts, to hold some of them out.


@dataclass
class Recordings:
    """Sequences `[T,F]` in float64, and for each step a tag, a set of allowed tags or None."""

    sequences: list[ndarray]
    tags: list[list[Any]]
    name: str = "the arrays"
    columns: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.sequences)

    def tagged(self) -> Tagged:
        """As the checks of a scheme and the scores take it, with the sequences for sentences."""
        steps: Any = [range(len(row)) for row in self.tags]
        sequences: Any = self.sequences
        found = Tagged(self.name, sequences, [list(row) for row in self.tags], steps, self.columns, "step")
        found.set_choices_aside()
        return found


class VectorCorpus(Corpus):
    """A `Corpus` whose splits are `Recordings`.

    Attributes:
        piece_length: training by gradient cuts longer sequences into pieces of about this many steps.
    """

    units = ("sequences", "steps")
    reads_vectors = True
    piece_length = 64

    def lists(self, split: str) -> tuple[list[Any], list[list[Any]]]:
        return self.splits[split].sequences, self.splits[split].tags

    def _read_unlabelled(self, source: Any) -> list[Any]:
        return _read(source, Layout(remembered=self.columns), self.lists("train")[0][0].shape[1]).sequences


def layout_of(columns: Columns, remembered: Mapping[str, Any]) -> Layout:
    """A command's column options, for a file that a trained model is to read."""
    if columns.word_column is not None:
        raise ValueError("this model reads vectors, so it has no word_column")
    return Layout(columns.label_column, None, columns.sentence_column, remembered)


def is_vector_source(path: str | Path) -> bool:
    """Whether a file, or the first in a folder, holds vectors and not words."""
    path = Path(path).expanduser()
    if path.is_dir():
        return any(map(is_vector_source, folders.data_files(path, subfolders=True)[:1]))
    if suffix_of(path) in arrays.SUFFIXES:
        return True
    try:
        return suffix_of(path) in (".csv", ".tsv") and path.is_file() and holds_vectors(TextFile(path))
    except (ValueError, OSError):  # The reader that is chosen will say what is wrong.
        return False


def read_vectors(
    path: str | Path,
    label_column: Column = None,
    feature_columns: Sequence[int | str] | str | None = None,
    sequence_column: Column = None,
) -> Recordings:
    """Read a CSV, TSV, `.npy` or `.npz` file, or a folder of them. The result has `sequences` and `tags`.

    Args:
        label_column: counted from 0, or the name of a column or an array. By default the one named `label`,
            `tag`, `state` or the like, else the one that holds no numbers.
        feature_columns: likewise. By default all the others, but for times and row numbers.
        sequence_column: a sequence starts where this changes. By default the one named `sequence`,
            `recording`, `subject` or the like; without one, blank lines part the sequences.
    """
    return _read(path, Layout(label_column, feature_columns, sequence_column))


def read_for(path: str | Path, layout: Layout, size: int) -> Recordings:
    """A file for a model that reads `size` features."""
    return _read(path, layout, size)


def _read(source: Any, layout: Layout, size: int | None = None) -> Recordings:
    if not isinstance(source, str | os.PathLike):
        found = _from_memory(source)
    elif (path := Path(source).expanduser()).is_dir():
        found = Recordings([], [], str(source))
        for file in folders.data_files(path):
            part = _read(file, replace(layout, remembered=found.columns or layout.remembered), size)
            found.sequences += part.sequences
            found.tags += part.tags
            found.columns, size = found.columns or part.columns, part.sequences[0].shape[1]
        if not found.sequences:
            raise ValueError(f"{source} is a folder without data files")
    elif suffix_of(path) in arrays.SUFFIXES:
        sequences, tags, columns = arrays.read(path, layout)
        found = Recordings(sequences, tags, str(source), columns)
    else:
        found = _from_table(Table(TextFile(str(source)), layout))
    try:
        checked = as_sequences(found.sequences, tag_lists=found.tags)
    except ValueError as error:
        raise ValueError(f"{found.name}, {error}") from None
    kept = [at for at, sequence in enumerate(checked) if len(sequence)]
    if not kept:
        raise ValueError(f"{found.name} holds no vectors")
    check_size(found.name, checked[kept[0]].shape[1], size)
    choices = {tag: as_choice(tag) for tag in set().union(*found.tags)}
    tags = [[choices[tag] for tag in found.tags[at]] for at in kept]
    return replace(found, sequences=[checked[at] for at in kept], tags=tags)


def check_size(name: str, width: int, size: int | None) -> None:
    if size not in (None, width):
        raise ValueError(f"{name} has {width} features, but the model reads {size}; is label_column right?")


def _from_memory(source: Any) -> Recordings:
    """`Recordings`, a list of sequences, or a pair of that and a list of their tags."""
    if isinstance(source, Recordings):
        return source
    sequences, tag_lists = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    sequences = as_sequences(sequences, tag_lists=tag_lists)

    def name(tag: Any) -> Any:
        if isinstance(tag, set | frozenset | list | tuple):
            return frozenset(map(tag_name, tag))
        return None if tag is None else tag_name(tag)

    if tag_lists is None:
        return Recordings(sequences, [[None] * len(sequence) for sequence in sequences])
    rows = (row.tolist() if hasattr(row, "tolist") else row for row in tag_lists)
    return Recordings(sequences, [list(map(name, row)) for row in rows])


def _from_table(table: Table) -> Recordings:
    values = array.array("d")
    tags: list[list[Any]] = []
    for step in table:
        if step.opens:
            tags.append([])
        values.extend(step.vector)
        tags[-1].append(step.tag)
    vectors = np.array(values).reshape(-1, len(table.features))
    return Recordings(
        np.split(vectors, np.cumsum(list(map(len, tags)))[:-1]), tags, table.name, table.columns
    )


def load_vectors(
    train: Any,
    dev: Any = None,
    test: Any = None,
    label_column: Column = None,
    feature_columns: Sequence[int | str] | str | None = None,
    sequence_column: Column = None,
    seed: int = 0,
    *,
    piece_length: int = 64,
    title: str | None = None,
) -> VectorCorpus:
    """A corpus from files as `read_vectors` takes them, or from `(sequences, tag_lists)` or sequences alone.

    `train` may also be a folder of splits. A missing split is a tenth of `train`, drawn by `seed`.
    """
    if type(piece_length) is not int or piece_length < 2:
        raise ValueError(f"piece_length must be a whole number of at least 2, got {piece_length!r}")
    sources, is_path = {"train": train}, isinstance(train, str | os.PathLike)
    title = title or (Path(train).expanduser().absolute().name if is_path else "Arrays")
    if is_path and (path := Path(train).expanduser()).is_dir() and folders.has_splits(path):
        sources = folders.find_splits(path, subfolders=True)
    sources |= {split: source for split, source in (("dev", dev), ("test", test)) if source is not None}
    layout = Layout(label_column, feature_columns, sequence_column)
    first = _read(sources.pop("train"), layout)
    size, layout = first.sequences[0].shape[1], replace(layout, remembered=first.columns)
    splits = {"train": first} | {split: _read(source, layout, size) for split, source in sources.items()}

    names = first.tagged().tag_names()
    scheme = gold.choose_scheme(first.tagged(), "auto") if names else None
    features = first.columns.get("features")
    notes = [f"Features: {', '.join(features[:12])}{', ...' * (size > 12)}."] if features else []
    if "-1" in names:
        notes.append("-1 is read as a tag; -100, NaN, '_' or an empty cell marks an unlabelled step.")
    for part in splits.values():
        notes += gold.check_gold(tagged := part.tagged(), scheme)
        part.tags = tagged.with_choices()
    notes += _hold_out(splits, seed)
    known = splits["train"].tagged().tag_names()
    for split in ("dev", "test"):
        splits[split].tags = splits[split].tagged().tags
        notes += gold.unseen_tags(known, splits[split].tags, f"the {split} set") if known else []
    corpus = VectorCorpus(title, {split: splits[split] for split in SPLITS}, scheme, first.columns, notes)
    corpus.piece_length = piece_length
    return corpus


def cut(length: int, size: int) -> list[slice]:
    """Even pieces of a sequence, none longer than `size`."""
    count = -(-length // size)
    return [slice(*ends) for ends in pairwise(length * at // count for at in range(count + 1))]


def _hold_out(splits: dict[str, Recordings], seed: int) -> list[str]:
    """Move a tenth of "train" to each missing split: whole sequences, or stretches if there are few."""
    missing, whole = [split for split in SPLITS if split not in splits], splits["train"]
    if not missing:
        return []
    is_labelled = any(map(any, whole.tags))
    lengths = [len(tags) for tags in whole.tags if any(tags) or not is_labelled]
    size = max(lengths) if len(lengths) >= 10 else max(sum(lengths) // _PARTS, 1)
    parts = [(at, piece) for at, tags in enumerate(whole.tags) for piece in cut(len(tags), size)]
    if len(lengths) >= 10:
        parts = [(at, slice(0, len(tags))) for at, tags in enumerate(whole.tags)]
    scored = [n for n, (at, piece) in enumerate(parts) if any(whole.tags[at][piece]) or not is_labelled]
    if len(scored) <= len(missing):
        raise ValueError(
            f"{whole.name} has too few labelled steps to hold any out for {' and '.join(missing)}"
        )
    share, order = max(len(scored) // 10, 1), random.Random(seed).sample(scored, len(scored))
    homes = {part: missing[rank // share] for rank, part in enumerate(order[: share * len(missing)])}
    splits |= {split: replace(whole, sequences=[], tags=[]) for split in ("train", *missing)}
    for (at, split), run in groupby(range(len(parts)), lambda n: (parts[n][0], homes.get(n, "train"))):
        pieces = [parts[n][1] for n in run]
        splits[split].sequences.append(whole.sequences[at][pieces[0].start : pieces[-1].stop])
        splits[split].tags.append(whole.tags[at][pieces[0].start : pieces[-1].stop])
    unit = "sequences" if len(lengths) >= 10 else "stretches"
    return [
        f"The {split} set is {share:,} of {len(scored):,} {unit} of {Path(whole.name).name}."
        for split in missing
    ]
