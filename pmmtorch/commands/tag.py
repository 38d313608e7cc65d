"""The `tag` command. It holds one piece of the input at a time, and answers before it reads the next."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any, TextIO

from pmmtorch import schemes
from pmmtorch.commands import output, stream, vectors, writers
from pmmtorch.commands.shared import chosen_columns, load_tagger
from pmmtorch.data import columns, formats, objects
from pmmtorch.data.dialect import Dialect
from pmmtorch.data.lines import TextFile, suffix_of
from pmmtorch.data.records import Sentence
from pmmtorch.tagger import Tagger
from pmmtorch.tagger.annotation import MAX_PATHS, annotate

_FORMATS = {
    ".conllu": "conllu",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".conll": "columns",
    ".tsv": "columns",
}
_WORDS_AT_ONCE = 20_000


def run(arguments: Namespace) -> None:
    arguments.format = arguments.format or _FORMATS.get(suffix_of(arguments.output or ""))
    _check_options(arguments)
    output.check(
        arguments.output, [arguments.file, *arguments.model.expanduser().glob("*")], arguments.overwrite
    )
    tagger = load_tagger(arguments)
    if arguments.scheme is not None:
        schemes.check_scheme(arguments.scheme, "--scheme")
        if tagger.labels.scheme is None:
            raise ValueError(f"--scheme needs tags that mark spans, and this model's are {tagger.labels[:5]}")
        tagger.metadata["answer_scheme"] = arguments.scheme
    tokenize = formats.split_at_spaces if arguments.input_format == "words" else tagger.tokenize
    with output.opened(arguments.output) as out:
        if tagger.reads_vectors:
            vectors.run(tagger, arguments, out)
        elif arguments.stream:
            kind = arguments.input_format or formats.by_suffix(suffix_of(arguments.file))
            if kind in ("columns", "jsonl"):
                raise ValueError("--stream reads running text, one utterance a line")
            stream.run(tagger, arguments.file, tokenize, arguments.max_delay, out)
        else:
            _Job(tagger, arguments, tokenize, out).run()


def _check_options(arguments: Namespace) -> None:
    needs_json = arguments.stream or arguments.k_best
    refusals = {
        f"--k-best must be between 1 and {MAX_PATHS:,}": not 0 <= arguments.k_best <= MAX_PATHS,
        "--stream and --k-best write JSONL only": needs_json and arguments.format not in (None, "jsonl"),
        "--stream gives no k best sequences": arguments.stream and arguments.k_best,
        "--stream commits the tags of the best joint path, so --decoding can only be joint": arguments.stream
        and arguments.decoding not in (None, "joint"),
        "--max-delay needs --stream": arguments.max_delay is not None and not arguments.stream,
        "--keep-columns writes columns only": arguments.keep_columns
        and (needs_json or arguments.format not in (None, "columns")),
    }
    for message, is_wrong in refusals.items():
        if is_wrong:
            raise ValueError(message)


class _Job:
    """One input, read in its format and written in the chosen one."""

    def __init__(
        self, tagger: Tagger, arguments: Namespace, tokenize: objects.Tokenizer, out: TextIO
    ) -> None:
        self.tagger, self.arguments, self.out = tagger, arguments, out
        self.file, self.has_spans = TextFile(arguments.file), tagger.labels.scheme is not None
        self.columns = replace(chosen_columns(arguments), remembered=tagger.metadata)
        kind = arguments.input_format or formats.guess(self.file, self.columns, tagger.labels)
        self.unit, self.is_conllu = "line", False
        self.copy: writers.ConlluCopy | None = None
        self.sentences: Iterator[Sentence]
        if kind == "columns":
            dialect = Dialect(self.file, self.columns)
            self.sentences, self.is_conllu = columns.untagged(dialect, self.columns), dialect.is_conllu
        elif kind == "jsonl":
            self.unit, records = objects.records(self.file)
            self.sentences = objects.sentences(self.file.name, self.unit, records, self.columns, tokenize)
        else:
            self.sentences = formats.text_sentences(self.file, tokenize)
        like_input = (
            "jsonl" if kind == "jsonl" or arguments.k_best else "conllu" if self.is_conllu else "columns"
        )
        self.format = arguments.format or ("columns" if arguments.keep_columns else like_input)
        self.render = self._choose_writer()
        self.pending: list[Sentence] = []
        self.pending_words = 0

    def _choose_writer(self) -> Callable[[Sentence, Any], str]:
        if self.format == "jsonl":
            return lambda sentence, annotation: writers.as_json(sentence, annotation, self.has_spans)
        if self.format == "columns":
            return lambda sentence, tags: writers.as_columns(sentence, tags, self.arguments.keep_columns)
        chosen = self.columns.recall("conllu").label_column
        column, numbers = writers.conllu_column(chosen, self.tagger.labels, self.has_spans), count(1)
        if not self.is_conllu:
            return lambda sentence, tags: writers.as_conllu(sentence, tags, column, next(numbers))
        self.copy = writers.ConlluCopy(column)
        self.file.on_lines = self.copy.unwritten.extend
        return self.copy.through

    def run(self) -> None:
        """Bad input ends the job, after the sentences before it have been written."""
        self.file.before_read = self._answer
        try:
            for sentence in self.sentences:
                self.pending.append(sentence)
                self.pending_words += len(sentence.words)
                if self.pending_words * max(self.arguments.k_best // 10, 1) >= _WORDS_AT_ONCE:
                    self._answer()
        except ValueError:
            self._answer()
            raise
        self._answer()
        self.out.write(self.copy.rest() if self.copy else "")
        self.out.flush()

    def _answer(self) -> None:
        sentences, self.pending, self.pending_words = self.pending, [], 0
        if not sentences:
            return
        words = [sentence.words for sentence in sentences]
        answers = (
            annotate(self.tagger, words, self.arguments.k_best)
            if self.format == "jsonl"
            else self.tagger.predict(words)
        )
        for sentence, answer in zip(sentences, answers, strict=True):
            try:
                self.out.write(self.render(sentence, answer))
            except ValueError as error:
                raise ValueError(f"{self.file.name}, {self.unit} {sentence.lines[0]}: {error}") from None
        self.out.flush()
