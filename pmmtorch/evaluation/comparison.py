"""From the runs of a comparison to its findings: intervals, paired tests, and what they allow one to say."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pmmtorch.evaluation import resampling, summary
from pmmtorch.evaluation.scores import main_score
from pmmtorch.evaluation.summary import Model
from pmmtorch.evaluation.tables import text

METRICS = {"f1": "F1", "accuracy": "accuracy"}
_NAMED = 4  # The summary cuts a longer list short.
_CRFS = ("crf", "causal_crf")


def row(report: dict[str, Any]) -> dict[str, Any]:
    """A run's entry in `results.json`, from its `report.json`."""
    entry = report["run"] | {key: report[key] for key in ("calibration", "look_ahead") if key in report}
    if unseen := report.get("by_novelty", {}).get("words", {}).get("unseen"):
        entry["unseen_accuracy"] = unseen["recall"]
    return entry


class Scores:
    """Each run's main score on the test set, and on the same resampled test sets."""

    def __init__(self, rows: list[dict[str, Any]], reports: Sequence[dict[str, Any]]) -> None:
        self.index = {id(one): number for number, one in enumerate(rows)}
        sides = [[report["counts"][side] for side in ("correct", "gold", "found")] for report in reports]
        self.counts = np.array(sides)  # [runs,3,N]
        self.draws = self._f1(resampling.resampled(np.concatenate(sides)).reshape(len(rows), 3, -1))
        self.whole = self._f1(self.counts.sum(2))
        self.support = int(np.count_nonzero(self.counts[0, 1]))

    @staticmethod
    def _f1(totals: np.ndarray) -> np.ndarray:
        """Accuracy too, as every word is then both a gold and a found item."""
        return resampling.ratio(2 * totals[:, 0], totals[:, 1] + totals[:, 2])

    def _runs(self, model: Model, seeds: Sequence[int]) -> list[int]:
        by_seed = {run["seed"]: self.index[id(run)] for run in model.runs}
        return [by_seed[seed] for seed in seeds]

    def interval(self, model: Model) -> resampling.Interval:
        runs = self._runs(model, _seeds(model))
        ends = resampling.estimate(self.whole[runs], self.draws[runs], self.support)["interval"]
        return np.clip(ends, 0, 1).tolist() if ends and self.support >= resampling.MIN_UNITS else None

    def difference(self, model: Model, other: Model) -> dict[str, Any] | None:
        """Paired by sentence and by seed, as a seed also draws the training sentences."""
        seeds = [seed for seed in _seeds(model) if seed in _seeds(other)]
        if not seeds or self.support < resampling.MIN_UNITS:
            return None
        ours, theirs = self._runs(model, seeds), self._runs(other, seeds)
        differing = int((self.counts[ours] != self.counts[theirs]).any((0, 1)).sum())
        gaps = self.whole[ours] - self.whole[theirs], self.draws[ours] - self.draws[theirs]
        found = resampling.estimate(*gaps, differing)
        return None if found["p"] is None else {"seeds": seeds, "difference": found.pop("mean"), **found}


def _seeds(model: Model) -> list[int]:
    return [run["seed"] for run in model.runs]


def conclude(results: dict[str, Any], reports: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """`results` with "metric", "models", "tests" and "summary", from each run's `report.json`."""
    rows, metric = results["runs"], main_score(results["corpus"]["scheme"])
    results = results | {"metric": metric}
    if not all("counts" in report for report in reports):
        return results | {"models": [], "tests": [], "summary": ["The test set has no gold tags."]}
    scores, models = Scores(rows, reports), summary.models(results)
    results["models"] = [
        {
            "name": model.name,
            "train_size": model.size,
            "seeds": _seeds(model),
            "mean": model.mean(f"test.{metric}"),
            "sd": model.spread(f"test.{metric}"),
            "interval": scores.interval(model),
        }
        for model in models
    ]
    leaders = _leaders(models, metric)
    tests = [
        {"model": model.name, "against": other.name, "train_size": model.size, "question": question, **found}
        for question, model, other in _questions(models, leaders)
        if (found := scores.difference(model, other))
    ]
    for leader in leaders:  # Each training size is an experiment of its own.
        family = [test for test in tests if test["train_size"] == leader.size]
        for test, p in zip(family, resampling.holm([test["p"] for test in family]), strict=True):
            verdict = "better" if test["difference"] > 0 else "worse"
            test |= {"adjusted_p": p, "verdict": verdict if p < 1 - resampling.LEVEL else "unclear"}
    results["tests"] = tests
    return results | {"summary": _summary(results, leaders)}


def _leaders(models: list[Model], metric: str) -> list[Model]:
    """The best at each size on the dev set. The best on the test set would owe part of its lead to luck."""
    sizes = dict.fromkeys(model.size for model in models)
    trained = [model for model in models if model.weight is not None]
    return [
        max((one for one in trained if one.size == size), key=lambda one: one.mean(f"dev.{metric}") or 0)
        for size in sizes
    ]


def _questions(models: list[Model], leaders: list[Model]) -> list[tuple[str, Model, Model]]:
    """The pairs to test, each once. A converted model has its source's tags, and is left out."""
    asked = [("objective", other, plain) for plain, other in summary.pairs(models)]
    asked += [
        ("crf", model, other)
        for model in models
        for other in models
        if model.first["head"] == "pmm" and model.weight and other.first["head"] in _CRFS
    ]
    asked += [("leader", model, leader) for leader in leaders for model in models if model.weight is not None]
    unique: dict[frozenset[Model], tuple[str, Model, Model]] = {}
    for question, model, other in asked:
        if model is not other and model.size == other.size:
            unique.setdefault(frozenset((model, other)), (question, model, other))
    return list(unique.values())


def _summary(results: dict[str, Any], leaders: list[Model]) -> list[str]:
    """Sentences that call one model better than another only where the adjusted test says so."""
    metric, (sentences, _) = METRICS[results["metric"]], summary.units(results)
    lines = []
    for leader in leaders:
        opening = f"With {leader.size:,} training {sentences}, " * (len(leaders) > 1)
        tests = [test for test in results["tests"] if test["train_size"] == leader.size]
        models = [model for model in results["models"] if model["train_size"] == leader.size]
        own = next(model for model in models if model["name"] == leader.name)
        line = f"{opening}{leader.name} scores {text(own['mean'], '.2f', 100)}% test {metric}"
        line += f" ({text(own['interval'], '.2f', 100)})." if own["interval"] else "."
        if len(models) > 1:
            line += f" It led on the development set. {_standing(leader.name, tests)}"
        lines.append(line.strip())
        asked = [test for test in tests if test["question"] != "leader"]
        lines += [opening + _finding(test) for test in asked if test["verdict"] != "unclear"]
        if unclear := [
            f"{one['model']} and {one['against']}" for one in asked if one["verdict"] == "unclear"
        ]:
            pairs = "; ".join(unclear[:_NAMED])
            pairs += f"; and {len(unclear) - _NAMED} more under Paired tests" * (len(unclear) > _NAMED)
            lines.append(f"{opening}{'no' if opening else 'No'} difference is shown between {pairs}.")
    if any(len(test["seeds"]) == 1 for test in results["tests"]):
        lines.append(
            "With one seed, a finding is about the models that were trained, not about their kinds: "
            "another seed may change it. seeds=3 or more measures that."
        )
    if any(len(test["seeds"]) == 2 for test in results["tests"]):
        lines.append(
            "Two seeds say little about how far seeds may differ, so even a large difference may stay "
            "unclear. Use seeds=3 or more."
        )
    return lines


def _standing(name: str, tests: list[dict[str, Any]]) -> str:
    rivals: dict[str, list[str]] = {"better": [], "worse": [], "unclear": []}
    for test in tests:
        if test["model"] == name:
            rivals[test["verdict"]].append(test["against"])
        elif test["against"] == name:
            opposite = {"better": "worse", "worse": "better"}.get(test["verdict"], "unclear")
            rivals[opposite].append(test["model"])
    phrases = {
        "better": "On the test set it is better than",
        "worse": "On the test set it is worse than",
        "unclear": "The tests do not separate it from",
    }
    if len(rivals["better"]) > _NAMED and not rivals["worse"] + rivals["unclear"]:
        return f"{phrases['better']} the {len(rivals['better'])} other models that it was tested against."
    said = [f"{phrases[verdict]} {', '.join(names)}." for verdict, names in rivals.items() if names]
    return " ".join(said) or "The test set is too small, or the shared seeds too few, to test that."


def _finding(test: dict[str, Any]) -> str:
    size = f"{text(test['difference'], '+.2f', 100)} points ({text(test['interval'], '+.2f', 100)})"
    return f"{test['model']} is {test['verdict']} than {test['against']}: {size}."
