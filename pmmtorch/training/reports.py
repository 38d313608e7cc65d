"""Write a trained tagger's report into its run's folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pmmtorch.data import Corpus
from pmmtorch.evaluation import report
from pmmtorch.evaluation.beliefs import Beliefs
from pmmtorch.tagger import Tagger
from pmmtorch.training import folder


def examine(tagger: Tagger, corpus: Corpus, training: Sequence[Any], row: dict[str, Any]) -> dict[str, Any]:
    """The content of `report.json`: the run's row, and if the test set has gold tags, the analysis of it."""
    sentences, gold = corpus.lists("test")
    document = {"corpus": corpus.describe(), "run": row}
    if not any(map(any, gold)):
        return document
    seen = None if corpus.reads_vectors else set().union(*training)
    return document | Beliefs(tagger, sentences, gold, corpus.scheme).analyse(seen)


def write(output: Path, document: dict[str, Any], name: str = "report") -> None:
    for suffix, content in report.files(document).items():
        folder.write(output / f"{name}{suffix}", content)


def announce(output: Path, results: dict[str, Any]) -> None:
    """Print the table of scores, and where the report is."""
    report.print_table(results)
    print(f"Report: {(output / 'report.html').resolve()}")
