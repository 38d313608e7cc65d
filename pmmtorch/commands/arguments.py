"""The options of `tag`, `score` and `evaluate`. This imports nothing heavy, so `--help` answers at once."""

import argparse
from pathlib import Path
from typing import Any

_TAG = """\
  echo "Ada lived in Paris." | pmmtorch tag runs/a/model
  pmmtorch tag runs/a/model news.txt --format jsonl --k-best 3
  pmmtorch tag runs/a/model test.conllu -o tagged.conllu
  pmmtorch tag runs/a/model --stream"""
_SCORE = """\
  pmmtorch score output.txt               # gold and predicted tags are its last two columns
  pmmtorch score gold.conll tagged.conll --report errors.html"""
_EVALUATE = """\
  pmmtorch evaluate runs/a/model test.conll --report errors.html
  pmmtorch evaluate runs/a/model test.conllu --label-column xpos --json"""


def add_commands(commands: Any) -> None:
    tag = _add(commands, "tag", "tag raw text, a column file, JSONL or standard input", _TAG)
    _add_model(tag)
    tag.add_argument("file", nargs="?", default="-", metavar="FILE", help="by default, standard input")
    tag.add_argument(
        "--input-format",
        choices=("text", "words", "columns", "jsonl"),
        help="text and words have a sentence a line, and words is split at spaces only; columns covers "
        "CoNLL-U, CSV and TSV (default: told from the input)",
    )
    tag.add_argument(
        "--format",
        "-f",
        choices=("columns", "conllu", "jsonl"),
        help="of the output (default: by its name, else like the input)",
    )
    tag.add_argument(
        "--output", "-o", type=Path, metavar="FILE", help="a new file (default: standard output)"
    )
    tag.add_argument(
        "--overwrite", action="store_true", help="replace the output file, unless it is an input"
    )
    tag.add_argument("--keep-columns", action="store_true", help="add the tag after the input's columns")
    tag.add_argument("--k-best", type=int, default=0, metavar="K", help="add the K best sequences to JSONL")
    tag.add_argument(
        "--scheme", type=str.upper, help="IOB1, IOB2, BIOES, BILOU or BMES (default: as trained)"
    )
    tag.add_argument("--stream", action="store_true", help="a JSON line for each word, as soon as it arrives")
    tag.add_argument("--max-delay", type=int, metavar="WORDS", help="how long a streamed tag may wait")
    _add_columns(tag, "the CoNLL-U column, or the MISC key, that takes the tags")

    score = _add(commands, "score", "score predicted tags against gold tags", _SCORE)
    score.add_argument("gold", metavar="FILE", help="gold tags, or both kinds; - is standard input")
    score.add_argument(
        "predicted", nargs="?", metavar="PREDICTED", help="the same words, with predicted tags"
    )
    _add_column(score, "predicted", "the predicted tags")
    _add_column(score, "confidence", "each predicted tag's probability, for the report")
    evaluate = _add(commands, "evaluate", "score a trained tagger on a gold file", _EVALUATE)
    _add_model(evaluate)
    evaluate.add_argument("gold", metavar="FILE", help="words and gold tags; - is standard input")
    for parser in (score, evaluate):
        _add_columns(parser, "the gold tags")
        parser.add_argument(
            "--scheme",
            type=_scheme,
            default="auto",
            help="IOB1, IOB2, BIOES, BILOU, BMES, or null for tags that mark no spans (default: the file's)",
        )
        parser.add_argument("--json", action="store_true", help="print the scores as JSON, from 0 to 1")
        parser.add_argument("--report", type=Path, metavar="FILE.html", help="write a report, and FILE.json")
        parser.add_argument("--train", metavar="FILE", help="the training set, for the report's unseen words")
        parser.add_argument("--overwrite", action="store_true", help="replace an earlier report")


def _add(commands: Any, name: str, summary: str, examples: str) -> argparse.ArgumentParser:
    return commands.add_parser(
        name,
        help=summary,
        description=summary,
        epilog=f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model folder, such as runs/a/model")
    parser.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    parser.add_argument("--threads", type=int, default=1, metavar="N", help="CPU threads (default: 1)")
    add_decoding(parser)


def add_decoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--decoding",
        choices=("marginals", "search", "joint"),
        help="how a model with latent states chooses its tags (default: as trained)",
    )


def _add_columns(parser: argparse.ArgumentParser, labels: str) -> None:
    _add_column(parser, "label", labels)
    _add_column(parser, "word", "the words; columns count from 0, or go by name")
    _add_column(parser, "sentence", "a table's sentence ids")


def _add_column(parser: argparse.ArgumentParser, name: str, summary: str) -> None:
    parser.add_argument(f"--{name}-column", type=_column, metavar="COLUMN", help=summary)
    # Messages name the option as Python and the configs spell it.
    parser.add_argument(f"--{name}_column", type=_column, help=argparse.SUPPRESS)


def _column(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def _scheme(text: str) -> str | None:
    return {"null": None, "none": None, "auto": "auto"}.get(text.lower(), text.upper())
