"""The tables of a comparison, which its page and its exports both show."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from pmmtorch.evaluation import summary
from pmmtorch.evaluation.comparison import METRICS
from pmmtorch.evaluation.summary import Model
from pmmtorch.evaluation.tables import P_VALUE, Column, Table


def _mean(title: str, path: str, spec: str = ".2f", scale: float = 100, is_minor: bool = False) -> Column:
    return Column(title, lambda model: model.mean(path), spec, scale, is_minor)


def of_models(models: list[Model], units: tuple[str, str]) -> dict[str, Table]:
    """The tables that one run has too: "speed" and "likelihood"."""
    names, word = _names(models, units), units[1].removesuffix("s")
    return {
        "speed": Table(
            models,
            *names,
            Column("Encoder", lambda model: model.encoder, is_minor=True),
            _mean("Parameters", "parameters", ",.0f", 1, is_minor=True),
            _mean("Training, seconds", "train_seconds", ",.1f", 1),
            _mean(f"Training, {units[1]}/s", "train_words_per_second", ",.0f", 1, is_minor=True),
            _mean(f"Tagging, {units[1]}/s", "tag_words_per_second", ",.0f", 1),
        ),
        "likelihood": Table(
            [model for model in models if model.values("test.word_nll")],
            *names,
            _mean(f"Nats a {word}", "test.word_nll", ".3f", 1),
        ),
    }


def _names(models: list[Model], units: tuple[str, str]) -> list[Column]:
    names = [Column("Model", lambda model: model.name), Column(units[0].title(), lambda one: one.size, ",d")]
    return names[: 1 + (len({model.size for model in models}) > 1)]


def of_comparison(results: dict[str, Any], models: list[Model]) -> dict[str, Table]:
    """Each table by the name of its files."""
    units, metric = summary.units(results), results["metric"]
    names, path, title = _names(models, units), f"test.{metric}", METRICS[metric]
    title = f"{title[0].upper()}{title[1:]}, %"
    intervals = dict(zip(models, map(itemgetter("interval"), results["models"]), strict=False))
    score = Column(title, lambda model: model.mean(path), ".2f", 100)
    spread = Column(f"SD of {METRICS[metric]}", lambda model: model.spread(path), ".2f", 100, is_minor=True)
    seeded = any(len(model.runs) > 1 for model in models)
    by_span = [_mean(f"{key.title()}, %", f"test.{key}", is_minor=True) for key in ("precision", "recall")]
    scored = [model for model in models if model.values(path)]

    def if_any(kept: bool, value: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return value if kept else lambda _: None

    return {
        "scores": Table(
            scored,
            *names,
            Column("Unlabelled", lambda one: one.first.get("unlabelled_size") or None, ",d", is_minor=True),
            Column("Seeds", if_any(seeded, lambda model: len(model.runs)), "d", is_minor=True),
            *([_mean("Accuracy, %", "test.accuracy", is_minor=True), *by_span] if metric == "f1" else []),
            _mean("Unseen words, %", "unseen_accuracy", is_minor=True),
            spread,
            score,
            Column("95% interval", intervals.get, ".2f", 100),
        ),
        "tests": Table(
            results["tests"],
            Column("Model", itemgetter("model")),
            Column("Against", itemgetter("against"), is_minor=True),
            Column(units[0].title(), if_any(len(names) > 1, itemgetter("train_size")), ",d"),
            Column("Verdict", itemgetter("verdict")),
            Column("p", itemgetter("p"), P_VALUE, is_minor=True),
            Column("Adjusted p", itemgetter("adjusted_p"), P_VALUE, is_minor=True),
            Column("Difference, points", itemgetter("difference"), "+.2f", 100),
            Column("95% interval", itemgetter("interval"), "+.2f", 100),
        ),
        "filter": Table(
            [model for model in models if model.values("calibration.words.ece")],
            *names,
            Column("Reads ahead", lambda model: model.mean("look_ahead") or None, ".0f", is_minor=True),
            _mean("Filter: accuracy, %", "calibration.filter.accuracy"),
            _mean("Filter: ECE, %", "calibration.filter.ece"),
            _mean("Posterior: accuracy, %", "calibration.words.accuracy"),
            _mean("Posterior: ECE, %", "calibration.words.ece"),
            _mean("Spans: ECE, %", "calibration.spans.ece", is_minor=True),
        ),
        "twins": Table(
            list(dict.fromkeys(model for trio in summary.trios(models) for model in trio if model)),
            *names,
            score,
            Column(
                "Posterior difference",
                lambda one: max(one.values("posterior_difference"), default=None),
                ".1e",
            ),
        ),
        **of_models(models, units),
    }
