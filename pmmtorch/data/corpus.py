"""Assemble training, development and test splits from files, a named corpus or the sample grammar."""

import logging
import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from datasets import Dataset, Features, List, Value

from pmmtorch.data import columns, download, gold, sample
from pmmtorch.data.columns import Column

SPLITS = ("train", "dev", "test")

log = logging.getLogger(__name__)


@dataclass
class Corpus:
    """Three splits, each a `Dataset` of "tokens" and "tags", and what a report should say about them."""

    title: str
    splits: dict[str, Dataset]
    scheme: str | None
    columns: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    credit: str = ""
    synthetic: bool = False

    def lists(self, split: str) -> tuple[list[list[str]], list[list[str]]]:
        """A split's sentences and tag lists."""
        rows = self.splits[split][:]
        return rows["tokens"], rows["tags"]

    def describe(self) -> dict[str, Any]:
        """The corpus without its text, as JSON."""
        return {
            "title": self.title,
            "synthetic": self.synthetic,
            "scheme": self.scheme,
            "sentences": {split: len(self.splits[split]) for split in SPLITS},
            "words": {split: sum(map(len, self.lists(split)[0])) for split in SPLITS},
            "notes": self.notes,
            "credit": self.credit,
        }


def read(
    path: str | Path, label_column: Column = None, word_column: Column = None, scheme: str | None = "auto"
) -> Dataset:
    """Read a CoNLL-U or column file into a `Dataset` of "tokens" and "tags", both lists of str.

    Args:
        path: a UTF-8 file with one word a line and a blank line between sentences; may end in `.gz`.
        label_column: counted from 0, or named as in CoNLL-U or the file's heading row. By default UPOS in
            CoNLL-U, else the one column besides the words, else the last column of span tags.
        word_column: likewise. By default the first column, or the second if the first numbers the words.
        scheme: "auto", a scheme's name, or None to take the tags as they are. A span that opens with `I-`
            is read as conlleval reads it; any other break of the scheme raises, with file and line.
    """
    file = columns.parse(path, label_column, word_column)
    for note in _check(file, gold.choose_scheme(file, scheme)):
        log.warning(note)
    return as_dataset(file.tokens, file.tags)


def read_text(path: str | Path) -> list[list[str]]:
    """The sentences of an unlabelled UTF-8 file: one a line, with spaces between the words."""
    path = Path(path).expanduser()
    sentences = []
    for number, line in enumerate(columns.read_lines(path), 1):
        if words := line.split():
            columns.check_length(path, number, len(words))
            sentences.append(words)
    if not sentences:
        raise ValueError(f"{path} holds no sentences")
    return sentences


def load_files(
    train: str | Path,
    dev: str | Path | None = None,
    test: str | Path | None = None,
    label_column: Column = None,
    word_column: Column = None,
    scheme: str | None = "auto",
    seed: int = 0,
) -> Corpus:
    """A corpus from files as `read` takes them. A missing split is a tenth of `train`, drawn by `seed`."""
    first = columns.parse(train, label_column, word_column)
    scheme = gold.choose_scheme(first, scheme)
    files = {"train": first} | {
        split: columns.parse(path, label_column, word_column)
        for split, path in (("dev", dev), ("test", test))
        if path is not None
    }
    notes = [note for file in files.values() for note in _check(file, scheme)]
    splits = {split: as_dataset(file.tokens, file.tags) for split, file in files.items()}

    notes += hold_out(splits, first.path, seed)
    used = {"word_column": first.word_column, "label_column": first.label_column}
    corpus = Corpus(first.path.name, splits, scheme, used, notes)
    corpus.notes += _unseen_tags(corpus)
    return corpus


def load_named(
    title: str,
    folder: str,
    url: str,
    files: dict[str, dict[str, str]],
    licence: str,
    credit: str,
    **options: Any,
) -> Corpus:
    """A published corpus. `files` gives each split's `name` and `sha256`; `options` go to `load_files`."""
    paths: dict[str, Any] = {split: download.locate(folder, url=url, **file) for split, file in files.items()}
    corpus = load_files(**paths, **options)
    corpus.title, corpus.credit = title, f"{credit} Licence: {licence}."
    return corpus


def load_sample(task: str = "ner", sentences: int = 1000, seed: int = 0) -> Corpus:
    """The synthetic corpus, tagged for `task` ("ner" or "pos"), with `sentences` sentences for training."""
    if task not in ("ner", "pos"):
        raise ValueError(f"the sample's task is ner or pos, got {task!r}")
    if not isinstance(sentences, int) or not 1 <= sentences <= 1_000_000:
        raise ValueError(f"the sample has 1 to 1,000,000 training sentences, got {sentences!r}")
    rows = sample.generate(600 + sentences, seed)
    tokens = [[word for word, _, _ in row] for row in rows]
    tags = [[entity if task == "ner" else pos for _, pos, entity in row] for row in rows]
    parts = {"train": slice(600, None), "dev": slice(200), "test": slice(200, 600)}
    splits = {split: as_dataset(tokens[part], tags[part]) for split, part in parts.items()}
    scheme = "IOB2" if task == "ner" else None
    return Corpus(f"Synthetic sample, {task.upper()}", splits, scheme, synthetic=True)


def hold_out(splits: dict[str, Dataset], source: Path, seed: int) -> list[str]:
    """Move a tenth of "train" to each split that is missing, and return notes that say so."""
    missing, whole = [split for split in SPLITS if split not in splits], splits["train"]
    count, share = len(whole), max(len(whole) // 10, 1)
    if count <= len(missing):
        raise ValueError(
            f"{source} has too few sentences ({count}) to hold any out for {' and '.join(missing)}; "
            "are the breaks between sentences missing?"
        )
    order = random.Random(seed).sample(range(count), count)
    for split in missing:
        splits[split], order = whole.select(sorted(order[:share])), order[share:]
    splits["train"] = whole.select(sorted(order))
    return [f"The {split} set is {share:,} of the {count:,} sentences in {source.name}." for split in missing]


def as_dataset(tokens: list[list[str]], tags: list[list[str]]) -> Dataset:
    strings = List(Value("string"))
    return Dataset.from_dict({"tokens": tokens, "tags": tags}, Features(tokens=strings, tags=strings))


def _check(file: columns.ColumnFile, scheme: str | None) -> list[str]:
    count = gold.check_gold(file, scheme)
    return [f"Gold spans in {file.path.name} that open with I-, read as conlleval does: {count:,}."] * (
        count > 0
    )


def _unseen_tags(corpus: Corpus) -> list[str]:
    known = {tag for tags in corpus.lists("train")[1] for tag in tags}
    notes = []
    for split in ("dev", "test"):
        if unseen := Counter(tag for tags in corpus.lists(split)[1] for tag in tags if tag not in known):
            listed = ", ".join(f"{tag} ({count:,})" for tag, count in unseen.most_common(10))
            more = f" and {len(unseen) - 10} more" if len(unseen) > 10 else ""
            notes.append(f"Tags in the {split} set that training never saw count as errors: {listed}{more}.")
    return notes
