"""Gather the rows of `results.json` into models: runs that differ only in their seed."""

from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

_HEADS = {
    "causal_crf": "Causal CRF",
    "feature_crf": "Feature CRF",
    "softmax": "Softmax",
    "hidden_crf": "Hidden CRF",
    "triplet": "Triplet HMM",
    "semi_crf": "Semi-Markov CRF",
    "semi_hmm": "Semi-Markov HMM",
}
_OPTIONS = {"num_latent": " ({} states a tag)", "max_duration": " (durations to {})"}
_MEANINGS = {
    "crf": "Conditional random field: scores whole tag sequences, given the words.",
    "causal_crf": "A CRF whose scores at a word read no later word.",
    "feature_crf": "The classical CRF: a weight for each feature of the nearby words, and no network.",
    "softmax": "A classifier at each word, kept to legal tag sequences.",
    "memm": "Maximum-entropy Markov model: a classifier gives each tag, knowing the last.",
    "hmm": "Hidden Markov model: a tag depends on the last tag, and a word on its own tag.",
    "pmc": "Pairwise Markov chain: a tag and its word depend on the last tag and the last word.",
    "pmm": "Partially Markov model: a tag and its word depend on the last tag and all earlier words.",
    "hidden_crf": "A CRF in which each tag has several states that the data never name.",
    "triplet": "An HMM in which each tag has several states that the data never name.",
    "semi_crf": "A CRF that also scores how long each tag lasts.",
    "semi_hmm": "An HMM that also learns how long each tag lasts.",
}
_ENCODERS = {"bilstm": "BiLSTM", "lstm": "LSTM", "none": "word model"}


@dataclass(frozen=True, eq=False)
class Model:
    """One head, objective, λ and training size, with a run for each seed."""

    runs: list[dict[str, Any]]
    reads_words: bool = True

    @property
    def first(self) -> dict[str, Any]:
        return self.runs[0]

    @property
    def head(self) -> str:
        options = (text.format(self.first[key]) for key, text in _OPTIONS.items() if key in self.first)
        return head_title(self.first["head"]) + "".join(options)

    @property
    def meaning(self) -> str:
        return _MEANINGS.get(self.first["head"], "")

    @property
    def objective(self) -> str:
        if source := self.first.get("converted_from"):
            return f"converted from {head_title(source)}"
        weight = f" λ={self.weight:g}" if self.first["objective"] == "hybrid" else ""
        return "EM" if self.first["objective"] == "em" else f"{self.first['objective']}{weight}"

    @property
    def name(self) -> str:
        return f"{self.head} {self.objective}"

    @property
    def weight(self) -> float | None:
        """λ. A converted model has none."""
        return self.first.get("generative_weight")

    @property
    def encoder(self) -> str:
        name = self.first["encoder"]
        has_word_model = self.reads_words and self.first["objective"] != "em"
        return "none" if name == "none" and not has_word_model else _ENCODERS.get(name, str(name))

    @property
    def size(self) -> int:
        return int(self.first["train_size"])

    def values(self, path: str) -> list[float]:
        """The figure at a path such as "test.f1" in each run that has it."""
        found = self.runs
        for key in path.split("."):
            found = [item[key] for item in found if key in item]
        return [float(value) for value in found]  # type: ignore[arg-type]

    def mean(self, path: str) -> float | None:
        return fmean(values) if (values := self.values(path)) else None

    def spread(self, path: str) -> float | None:
        """The standard deviation over seeds, if there are several."""
        return stdev(values) if len(values := self.values(path)) > 1 else None

    def text(self, path: str, spec: str, scale: float = 1) -> str:
        """The mean as text, or a dash if no run has that figure."""
        return "–" if (mean := self.mean(path)) is None else format(mean * scale, spec)


def units(document: dict[str, Any]) -> tuple[str, str]:
    """What a report calls its sentences and words, which for vectors are sequences and steps."""
    return tuple(document.get("corpus", document).get("units", ("sentences", "words")))


def head_title(name: str) -> str:
    return _HEADS.get(name, name.upper())


def models(document: dict[str, Any]) -> list[Model]:
    """A report's or a comparison's models in the order of their runs, the largest training size first."""
    runs = document.get("runs") or ([document["run"]] if "run" in document else [])
    groups: dict[tuple, list[dict[str, Any]]] = {}
    for run in runs:
        key = run["head"], run["objective"], run.get("generative_weight"), run["train_size"]
        groups.setdefault(key, []).append(run)
    found = [Model(group, units(document)[1] == "words") for group in groups.values()]
    return sorted(found, key=lambda model: -model.size)


def pairs(found: list[Model]) -> list[tuple[Model, Model]]:
    """Each model trained generatively or as a hybrid, after its discriminatively trained counterpart."""
    plain = {(one.head, one.size): one for one in found if one.first["objective"] == "discriminative"}
    return [
        (plain[one.head, one.size], one)
        for one in found
        if one.first["objective"] in ("generative", "hybrid") and (one.head, one.size) in plain
    ]


def trios(found: list[Model]) -> list[tuple[Model, Model, Model | None]]:
    """Each converted model between its source and, if there is one, a PMM trained generatively."""
    by_key = {(one.first["head"], one.first["objective"], one.size): one for one in found}
    return [
        (by_key[source, "discriminative", one.size], one, by_key.get(("pmm", "generative", one.size)))
        for one in found
        if (source := one.first.get("converted_from"))
    ]
