"""Present results: a table for the terminal, and one self-contained HTML page."""

from typing import Any

import jinja2
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pmmtorch.evaluation import plots, summary
from pmmtorch.evaluation.scores import main_score


def html(results: dict[str, Any]) -> str:
    """The report for the content of a `results.json`. All text from the corpus is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    models, metric = summary.models(results["runs"]), main_score(results["corpus"]["scheme"])
    metric_title = "F1" if metric == "f1" else metric
    return environment.get_template("report.html").render(
        corpus=results["corpus"],
        models=models,
        pairs=summary.pairs(models),
        trios=summary.trios(models),
        metric=f"test.{metric}",
        metric_title=metric_title,
        seeds=len(models[0].runs),
        sized=len({model.size for model in models}) > 1,
        colours=plots.COLOURS,
        curves=plots.learning_curves(models, f"dev {metric_title}, %"),
    )


def print_table(results: dict[str, Any]) -> None:
    """Print each model's test scores, averaged over its seeds."""
    corpus, models = results["corpus"], summary.models(results["runs"])
    figures = [
        ("sentences", "train_size", ",.0f", 1),
        ("accuracy", "test.accuracy", ".2f", 100),
        ("F1", "test.f1", ".2f", 100),
        ("train s", "train_seconds", ",.1f", 1),
    ][len({model.size for model in models}) == 1 :]
    figures = [figure for figure in figures if models[0].values(figure[1])]
    seeds = f", mean of {len(models[0].runs)} seeds" if len(models[0].runs) > 1 else ""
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
        table.add_row(model.head, model.first["objective"], model.encoder, *texts)

    console = Console(highlight=False, soft_wrap=True)
    console.print(Text(f"\n{corpus['title']}: test scores in %{seeds}", "bold"))
    console.print(table, soft_wrap=False)
    for source, twin, _ in summary.trios(models):
        difference = max(twin.values("posterior_difference"))
        console.print(f"{source.head} and its converted {twin.head}: posteriors within {difference:.1e}")
    for model in models:
        if model.values("test.kl"):
            console.print(f"KL left from the teacher: {model.text('test.kl', '.4f')} nats a word")
