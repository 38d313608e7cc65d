"""Assemble training, development and test splits from files, datasets or the sample grammar.

`datasets` takes a second to import, and `pmmtorch tag` does without it, so it is imported where it is used.
"""

from __future__ import annotations

import logging
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pmmtorch import schemes
from pmmtorch.data import folders, formats, gold, sample
from pmmtorch.data.lines import TextFile
from pmmtorch.data.records import UNLABELLED, Column, Columns, Tagged, as_cell, as_choice
from pmmtorch.labels import tag_names
from pmmtorch.text import tokenize
from pmmtorch.vocabulary import check_sentences

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

SPLITS = ("train", "dev", "test")

log = logging.getLogger(__name__)


@dataclass
class Corpus:
    """Three splits, each a `Dataset` of "tokens" and "tags", and what a report should say about them.

    Attributes:
        scheme: the source's own, which "dev" and "test" keep. "train" is in the scheme that the model learns.
        columns: what a model remembers of its source: the columns, and any "lowercase" and "answer_scheme".
        unlabelled: more sentences to learn from, without tags. `add_unlabelled` fills it.
        rest: whether the training sentences that `train_size` leaves out are such sentences too.
    """

    title: str
    splits: dict[str, Any]
    scheme: str | None
    columns: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    credit: str = ""
    synthetic: bool = False
    unlabelled: list[Any] = field(default_factory=list)
    rest: bool = False

    units: ClassVar[tuple[str, str]] = ("sentences", "words")
    reads_vectors: ClassVar[bool] = False

    def lists(self, split: str) -> tuple[list[Any], list[list[Any]]]:
        """A split's sentences and tag lists. An unlabelled word has None, or a frozenset of allowed tags."""
        rows = self.splits[split][:]
        meant = {tag: as_choice(tag) for tag in set().union(*rows["tags"])} | {UNLABELLED: None}
        return rows["tokens"], [[meant[tag] for tag in tags] for tags in rows["tags"]]

    def add_unlabelled(self, source: Any) -> None:
        """Add sentences without tags: a list of them, or a file of raw text or in any format for tags.

        "rest" stands for the training sentences that `train_size` leaves out.
        """
        if isinstance(source, str) and source == "rest":
            self.rest = True
        else:
            self.unlabelled = self.unlabelled + self._read_unlabelled(source)

    def _read_unlabelled(self, source: Any) -> list[Any]:
        if _is_path(source):
            sentences, tag_lists = self.lists("train")
            known = frozenset(word.lower() for words in sentences for word in words)
            columns = Columns(remembered=self.columns)
            source = formats.untagged(
                source, columns, tag_names(tag_lists), lambda text: tokenize(text, known)
            )
        check_sentences(source := list(source))
        return _cased([list(words) for words in source if len(words)], self.columns.get("lowercase", False))

    def describe(self) -> dict[str, Any]:
        """The corpus without its text, as JSON."""
        return {
            "title": self.title,
            "synthetic": self.synthetic,
            "scheme": self.scheme,
            "units": list(self.units),
            "sentences": {split: len(self.splits[split]) for split in SPLITS},
            "words": {split: sum(map(len, self.lists(split)[0])) for split in SPLITS},
            "notes": self.notes,
            "credit": self.credit,
        }


def read(
    path: str | Path | Dataset,
    label_column: Column = None,
    word_column: Column = None,
    scheme: str | None = "auto",
    *,
    sentence_column: Column = None,
    label_names: Sequence[str] | None = None,
    convert_to: str | None = None,
    lowercase: bool = False,
) -> Dataset:
    """Read a tagged file into a `Dataset` of "tokens" and "tags", both lists of str. `_` is no tag.

    Args:
        path: a UTF-8 column file, CoNLL-U, CSV, TSV or JSONL, perhaps ending in `.gz`; or a `Dataset`.
        label_column: counted from 0, or named as in CoNLL-U, the heading row or the JSON. By default UPOS in
            CoNLL-U, else the one column besides the words, else the one column of span tags.
        word_column: likewise. By default the first column, or the second if the first numbers the words.
        scheme: "auto", a scheme's name, or None to take the tags as they are. A span that opens with `I-`
            is read as conlleval reads it; any other break of the scheme raises, with file and line.
        sentence_column: the sentence ids of a table, if its heading does not tell.
        label_names: the names of tags that JSON or a dataset stores as plain numbers.
        convert_to: the scheme to give the tags in. By default the file's own, but IOB2 for IOB1 with `B-`.
    """
    file = _parse(path, Columns(label_column, word_column, sentence_column, label_names))
    scheme = gold.choose_scheme(file, scheme)
    for note in gold.check_gold(file, scheme):
        log.warning(note)
    target = gold.model_scheme(file.tag_names(), scheme, convert_to)
    return as_dataset(_cased(file.tokens, lowercase), _converted(file.with_choices(), target, scheme))


def read_text(path: str | Path) -> list[list[str]]:
    """The sentences of an unlabelled UTF-8 file: one a line, with spaces between the words."""
    sentences = [one.words for one in formats.text_sentences(TextFile(path), formats.split_at_spaces)]
    if not sentences:
        raise ValueError(f"{path} holds no sentences")
    return sentences


def load_files(
    train: str | Path | Dataset | DatasetDict,
    dev: str | Path | Dataset | None = None,
    test: str | Path | Dataset | None = None,
    label_column: Column = None,
    word_column: Column = None,
    scheme: str | None = "auto",
    seed: int = 0,
    *,
    sentence_column: Column = None,
    label_names: Sequence[str] | None = None,
    convert_to: str | None = None,
    lowercase: bool = False,
    title: str | None = None,
) -> Corpus:
    """A corpus from files or datasets as `read` takes them.

    `train` may also be a folder of splits or a `DatasetDict`. A missing split is a tenth of `train`, drawn
    by `seed`. With `convert_to` a model learns that scheme, and still answers in the source's own.
    """
    title = title or (Path(train).expanduser().absolute().name if _is_path(train) else "Dataset")
    given = {split: source for split, source in (("dev", dev), ("test", test)) if source is not None}
    sources, columns = (
        _sources(train, title) | given,
        Columns(label_column, word_column, sentence_column, label_names),
    )
    first = _parse(sources.pop("train"), columns, f"{title}, train split")
    columns, scheme = replace(columns, remembered=first.columns), gold.choose_scheme(first, scheme)
    others = {split: _parse(source, columns, f"{title}, {split} split") for split, source in sources.items()}
    # Shared tasks publish their test sets without tags.
    files = {"train": first} | {split: file for split, file in others.items() if file.tag_names()}
    notes = [note for file in files.values() for note in gold.check_gold(file, scheme)]
    splits = {split: as_dataset(file.tokens, file.with_choices()) for split, file in files.items()}
    notes += hold_out(splits, Path(first.name), seed)
    corpus = Corpus(title, {split: splits[split] for split in SPLITS}, scheme, first.columns, notes)
    return _finish(corpus, convert_to, lowercase)


def load_text(
    train: str | Path,
    dev: str | Path | None = None,
    test: str | Path | None = None,
    word_column: Column = None,
    seed: int = 0,
    lowercase: bool = False,
) -> Corpus:
    """A corpus without tags, for unsupervised training: raw text with a sentence a line, or columns."""
    splits = {}
    for split, path in zip(SPLITS, (train, dev, test), strict=True):
        if path is not None:
            sentences = formats.untagged(path, Columns(word_column=word_column), (), tokenize)
            splits[split] = as_dataset(sentences, [[None] * len(words) for words in sentences])
    notes = hold_out(splits, Path(train), seed)
    corpus = Corpus(Path(train).name, {split: splits[split] for split in SPLITS}, None, notes=notes)
    return _finish(corpus, None, lowercase)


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
    from pmmtorch.data import download

    paths: dict[str, Any] = {split: download.locate(folder, url=url, **file) for split, file in files.items()}
    corpus = load_files(**paths, **options, title=title)
    corpus.credit = f"{credit} Licence: {licence}."
    return corpus


def load_hub(path: str, config: str | None = None, revision: str | None = None, **options: Any) -> Corpus:
    """A dataset by its name on the Hugging Face Hub, or in a local folder. `options` go to `load_files`."""
    from pmmtorch.data import hub

    config, revision = (None if value is None else str(value) for value in (config, revision))
    title = " ".join(filter(None, (path, config, revision and f"at {revision}")))
    return load_files(hub.fetch(path, config, revision), **options, title=title)


def load_sample(
    task: str = "ner",
    sentences: int = 1000,
    seed: int = 0,
    convert_to: str | None = None,
    lowercase: bool = False,
) -> Corpus:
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
    corpus = Corpus(
        f"Synthetic sample, {task.upper()}", splits, "IOB2" if task == "ner" else None, synthetic=True
    )
    return _finish(corpus, convert_to, lowercase)


def hold_out(splits: dict[str, Dataset], source: Path, seed: int) -> list[str]:
    """Move a tenth of the labelled sentences of "train" to each missing split. Returns notes that say so."""
    missing, whole = [split for split in SPLITS if split not in splits], splits["train"]
    if not missing:
        return []
    labelled = [index for index, tags in enumerate(whole[:]["tags"]) if set(tags) != {UNLABELLED}]
    labelled = labelled or list(range(len(whole)))
    count, share = len(labelled), max(len(labelled) // 10, 1)
    if count <= len(missing):
        raise ValueError(
            f"{source} has too few sentences ({count}) to hold any out for {' and '.join(missing)}; "
            "are the breaks between sentences missing?"
        )
    order = random.Random(seed).sample(labelled, count)
    for number, split in enumerate(missing):
        splits[split] = whole.select(sorted(order[number * share : (number + 1) * share]))
    splits["train"] = whole.select(sorted(set(range(len(whole))) - set(order[: len(missing) * share])))
    return [f"The {split} set is {share:,} of the {count:,} sentences in {source.name}." for split in missing]


def as_dataset(tokens: list[list[str]], tags: Sequence[list[Any]]) -> Dataset:
    import pyarrow
    from datasets import Dataset

    strings = pyarrow.list_(pyarrow.string())
    plain = {str}.issuperset
    cells = [row if plain(map(type, row)) else list(map(as_cell, row)) for row in tags]
    columns = {"tokens": tokens, "tags": cells}
    return Dataset(pyarrow.table({key: pyarrow.array(rows, strings) for key, rows in columns.items()}))


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _sources(train: Any, title: str) -> dict[str, Any]:
    if _is_path(train):
        path = Path(train).expanduser()
        if not path.is_dir():
            return {"train": train}
        if not any(path.glob("*.parquet")) and not any(path.glob("dataset_*.json")):
            return folders.find_splits(path)
    from pmmtorch.data import hub

    return hub.by_split(title, hub.fetch(str(train), None, None) if _is_path(train) else train)


def _parse(source: Any, columns: Columns, name: str = "the dataset") -> Tagged:
    if _is_path(source):
        return formats.parse(source, columns)
    from pmmtorch.data import hub

    tagged = hub.parse(name, source, columns)
    if not columns.remembered and not tagged.tag_names():
        raise ValueError(f"{name} holds no tags; label_column names their column")
    return tagged


def _finish(corpus: Corpus, convert_to: str | None, lowercase: bool) -> Corpus:
    """Note the tags that training lacks, and put the splits as the model is to learn them."""
    lists = {split: corpus.lists(split) for split in SPLITS}
    known = tag_names(lists["train"][1])
    for split in ("dev", "test"):
        if _has_choices(lists[split][1]):  # A word with a choice of tags is not scored.
            rows = [[None if isinstance(tag, frozenset) else tag for tag in row] for row in lists[split][1]]
            lists[split] = lists[split][0], rows
            corpus.splits[split] = as_dataset(*lists[split])
        corpus.notes += gold.unseen_tags(known, lists[split][1], f"the {split} set")
    target = gold.model_scheme(known, corpus.scheme, convert_to)
    if target != corpus.scheme:
        corpus.columns["answer_scheme"] = corpus.scheme
        corpus.notes.append(f"The model learns {target} tags, and answers in {corpus.scheme}.")
        lists["train"] = lists["train"][0], _converted(lists["train"][1], target, corpus.scheme)
    if lowercase is not False or target != corpus.scheme:
        corpus.splits = {
            split: as_dataset(_cased(words, lowercase), tags) for split, (words, tags) in lists.items()
        }
    if lowercase:
        corpus.columns["lowercase"] = True
        corpus.notes.append("All words are lowercased, in training and whenever the model tags.")
    return corpus


def _converted(tag_lists: list[list[Any]], target: str | None, source: str | None) -> list[list[Any]]:
    if target != source and _has_choices(tag_lists):
        raise ValueError(
            f"sets of allowed tags cannot be converted from {source}: write the file in {target}"
        )
    return tag_lists if target == source else [schemes.convert(tags, target, source) for tags in tag_lists]


def _cased(sentences: list[list[str]], lowercase: bool) -> list[list[str]]:
    if not isinstance(lowercase, bool):
        raise ValueError(f"lowercase must be true or false, got {lowercase!r}")
    return [[word.lower() for word in words] for words in sentences] if lowercase else sentences


def _has_choices(tag_lists: list[list[Any]]) -> bool:
    return any(isinstance(tag, frozenset) for tag in set().union(*tag_lists))
