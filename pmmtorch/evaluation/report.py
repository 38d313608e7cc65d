"""Present results: one self-contained HTML page with its JSON, and a table for the terminal."""

import json
from functools import cache
from typing import Any

import jinja2
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pmmtorch.evaluation import listings, mistakes, plots, resampling, summary, tables
from pmmtorch.evaluation.comparison import METRICS
from pmmtorch.evaluation.scores import main_score

FORMAT_VERSION = 1
"""Of report.json. Later versions may add keys, but none changes its meaning."""


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": tables.text, "clip": mistakes.clip}
    environment.globals |= {"charts": plots, "resampling": resampling}
    return environment


def html(document: dict[str, Any]) -> str:
    """The page for the content of a `report.json` or a `results.json`. All text from a corpus is escaped."""
    is_comparison, units = "runs" in document, summary.units(document)
    corpus = document.get("corpus", {"title": "Predictions"} | document)
    models = summary.models(document)
    metric = main_score(corpus["scheme"])
    page = _templates().get_template("comparison.html" if is_comparison else "evaluation.html")
    return page.render(
        report=document,
        corpus=corpus,
        models=models,
        metric=metric,
        metric_title=METRICS[metric],
        sentences=units[0],
        words=units[1],
        sentence=units[0].removesuffix("s"),
        word=units[1].removesuffix("s"),
        plots=plots.Plots(models, metric, METRICS[metric]),
        tables=listings.of_comparison(document, models)
        if is_comparison
        else listings.of_models(models, units),
    )


def files(document: dict[str, Any]) -> dict[str, bytes]:
    """An evaluation report's two files, by their suffixes."""
    data = json.dumps({"format_version": FORMAT_VERSION} | document, ensure_ascii=False)
    return {".json": encode(f"{data}\n"), ".html": encode(html(document))}


def exports(results: dict[str, Any]) -> dict[str, bytes]:
    """Each table of a comparison as CSV, Markdown and LaTeX, by file name. One without rows is empty."""
    return {
        f"{name}.{suffix}": encode(text) if table.items else b""
        for name, table in listings.of_comparison(results, summary.models(results)).items()
        for suffix, text in (("csv", table.csv()), ("md", table.markdown()), ("tex", table.latex()))
    }


def encode(text: str) -> bytes:
    """UTF-8. A JSON corpus can hold half a surrogate pair, which is written as JSON writes it."""
    return text.encode(errors="backslashreplace")


def print_table(results: dict[str, Any]) -> None:
    """Print each model's test scores, averaged over its seeds."""
    corpus, models = results["corpus"], summary.models(results)
    sentences, words = summary.units(results)
    figures = [
        (sentences, "train_size", ",.0f", 1),
        ("accuracy", "test.accuracy", ".2f", 100),
        ("F1", "test.f1", ".2f", 100),
        *[(f"nats a {words[:-1]}", "test.word_nll", ".3f", 1)] * (not models[0].values("test.accuracy")),
        ("train s", "train_seconds", ",.1f", 1),
    ][len({model.size for model in models}) == 1 :]
    figures = [figure for figure in figures if models[0].values(figure[1])]
    most = max(len(model.runs) for model in models)
    fewer = "up to " * any(len(model.runs) < most for model in models)
    seeds = f", mean of {fewer}{most} seeds" if most > 1 else ""
    table = Table(
        "head",
        "objective",
        "encoder",
        *(Column(figure[0], justify="right") for figure in figures),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for model in models:
        texts = [model.text(*figure[1:]) for figure in figures]
        objective = "converted" if model.weight is None else model.objective
        table.add_row(*map(Text, (model.head, objective, model.encoder)), *texts)

    console = Console(highlight=False, soft_wrap=True)
    unit = " in %" * bool(models[0].values("test.accuracy"))
    console.print(Text(f"\n{corpus['title']}: test scores{unit}{seeds}", "bold"))
    console.print(table, soft_wrap=False)
    for source, twin, _ in summary.trios(models):
        difference = max(twin.values("posterior_difference"))
        console.print(f"{source.head} and its converted {twin.head}: posteriors within {difference:.1e}")
    for model in models:
        if model.values("test.kl"):
            console.print(f"KL left from the teacher: {model.text('test.kl', '.4f')} nats a word")
