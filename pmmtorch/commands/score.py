"""The `score` and `evaluate` commands."""

import atexit
import gc
import json
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from pmmtorch import schemes
from pmmtorch.commands import output
from pmmtorch.commands.shared import chosen_columns, load_tagger
from pmmtorch.data import formats
from pmmtorch.data.records import Columns
from pmmtorch.evaluation import files
from pmmtorch.evaluation.analysis import Predictions, analyse
from pmmtorch.evaluation.scores import as_text
from pmmtorch.text import tokenize


def run(arguments: Namespace) -> None:
    # The libraries and the corpus are a million objects that never die. Searching them for garbage, as they
    # are made and again at exit, would take a quarter of the time. Triton reports leaks without that search.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    with formats.collecting_rarely():
        _run(arguments)


def _run(arguments: Namespace) -> None:
    paths = _report_paths(arguments)
    command = _evaluate if arguments.command == "evaluate" else _score
    predictions, document = command(arguments)
    if paths:
        from pmmtorch.evaluation import report

        for suffix, content in report.files(document).items():
            with output.opened(paths[suffix]) as file:
                file.write(content.decode())
    scheme, scores = predictions.scheme, predictions.scores
    print(json.dumps({"scheme": scheme} | scores, indent=1) if arguments.json else as_text(scores, scheme))
    if paths:
        print(f"Report: {paths['.html'].resolve()}", file=sys.stderr)


def _score(arguments: Namespace) -> tuple[Predictions, dict[str, Any]]:
    options = chosen_columns(arguments), arguments.predicted_column, arguments.confidence_column
    if arguments.predicted is None:
        predictions = files.from_file(arguments.gold, *options, arguments.scheme)
    else:
        predictions = files.from_files(arguments.gold, arguments.predicted, *options, arguments.scheme)
    if not arguments.report:
        return predictions, {}
    title = " against ".join(_name(path) for path in (arguments.predicted, arguments.gold) if path)
    seen = _training_words(arguments, predictions, Columns(word_column=arguments.word_column))
    return predictions, {"title": title} | analyse(predictions, seen)


def _evaluate(arguments: Namespace) -> tuple[Predictions, dict[str, Any]]:
    tagger, columns = load_tagger(arguments), chosen_columns(arguments)
    truth, scheme = files.gold_for(tagger, arguments.gold, columns, arguments.scheme)
    if not arguments.report:
        predicted = [schemes.convert(tags, scheme) for tags in tagger.predict(truth.tokens)]
        return Predictions(truth.tags, predicted, scheme), {}

    from pmmtorch.evaluation.beliefs import Beliefs

    beliefs = Beliefs(tagger, truth.tokens, truth.tags, scheme)
    seen = _training_words(arguments, beliefs.predictions, replace(columns, remembered=tagger.metadata))
    title = f"{Path(*arguments.model.parts[-2:])} on {_name(arguments.gold)}"
    return beliefs.predictions, {"title": title} | beliefs.analyse(seen)


def _training_words(arguments: Namespace, predictions: Predictions, columns: Columns) -> set[str] | None:
    if not arguments.train:
        return None
    if predictions.words is None:
        raise ValueError("--train tells seen words from unseen ones, and this input has no words")
    tags = {tag for tags in predictions.gold for tag in tags if tag}
    return set().union(*formats.untagged(arguments.train, columns, tags, tokenize))


def _name(path: str) -> str:
    return "standard input" if path == "-" else Path(path).name


def _report_paths(arguments: Namespace) -> dict[str, Path]:
    """The report's files by suffix, checked before any work is done."""
    if arguments.report is None:
        for option in ("train", "confidence_column"):
            if vars(arguments).get(option) is not None:
                raise ValueError(f"--{option.replace('_', '-')} has no effect without --report FILE.html")
        return {}
    if arguments.report.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--report must name a file that ends in .html, got {arguments.report}")
    page = arguments.report.expanduser()
    paths = {".html": page, ".json": page.with_suffix(".json")}
    inputs = [vars(arguments).get(name) for name in ("gold", "predicted", "train")]
    if arguments.command == "evaluate":
        inputs += arguments.model.expanduser().glob("*")
    for path in paths.values():
        output.check(path, filter(None, inputs), arguments.overwrite)
    return paths
