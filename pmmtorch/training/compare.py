"""The `compare` command: train each head under each objective that suits it, and report them side by side."""

import itertools
import logging
from pathlib import Path
from typing import Any

from pmmtorch.training import by_em, feature_crf, run
from pmmtorch.training.series import Series, corpus_for
from pmmtorch.training.settings import Config, Settings, require_number

_LISTS = {"head": "heads", "objective": "objectives", "train_size": "sizes"}

log = logging.getLogger(__name__)


def plan(settings: Settings, config: Config) -> list[tuple[str, Config]]:
    """Each run's head and settings. Only a head without an encoder takes a generative objective."""
    if single := settings.overridden() & set(_LISTS):
        raise ValueError(f"compare takes a list, {_LISTS[min(single)]}=[...], in place of {min(single)}=")
    seeds = config["seeds"]
    if not isinstance(seeds, list):
        require_number("seeds", seeds, 1, whole=True)
        require_number("seed", config["seed"], 0, whole=True)
        seeds = list(range(config["seed"], config["seed"] + seeds))
    sizes, seeds = _listed("sizes", config["sizes"]), _listed("seeds", seeds)
    heads, objectives, weights = (
        _listed(key, config[key]) for key in ("heads", "objectives", "generative_weight")
    )
    for weight in weights:
        require_number("generative_weight", weight, 0)
    aims = [
        (name, weight) for name in objectives for weight in (weights if name == "hybrid" else weights[:1])
    ]

    runs: list[tuple[str, Config]] = []
    unsuited: list[tuple[str, Config]] = []
    for head, (objective, weight) in itertools.product(heads, aims):
        chosen = settings.resolve(f"head={head}", f"objective={objective}", f"generative_weight={weight}")
        chosen = {key: value for key, value in chosen.items() if key not in (*_LISTS.values(), "seeds")}
        has_word_model = chosen["encoder"]["name"] == "none" and not feature_crf.is_chosen(chosen)
        suited = has_word_model if chosen["objective"]["weight"] else chosen["num_tags"] is None
        if by_em.is_chosen(chosen) and chosen["head"]["name"] not in ("hmm", "pmc"):
            suited = False
        aim = f"hybrid-weight{weight:g}" if objective == "hybrid" else objective
        for size, seed in itertools.product(sizes, seeds):
            name = f"{head}-{aim}{f'-size{size}' if size else ''}-seed{seed}"
            own = {
                "seed": seed,
                "train_size": size,
                "output_dir": str(Path(config["output_dir"], "runs", name)),
            }
            (runs if suited else unsuited).append((head, chosen | own))
    if left_out := {head for head, _ in unsuited} - {head for head, _ in runs}:
        log.warning("Left out, as none of the objectives suits them: %s", ", ".join(sorted(left_out)))
    if "generative_weight" in settings.overridden() and "hybrid" not in objectives:
        log.warning("generative_weight has no effect without hybrid among the objectives")
    _keep_baselines(runs)
    return runs or unsuited[:1]  # building that one tells the user why it cannot run


def _keep_baselines(runs: list[tuple[str, Config]]) -> None:
    """Runs that can learn nothing from `data.unlabelled` go without it, if some other run can."""

    def can_learn(one: Config) -> bool:
        source = one["data"].get("unlabelled")
        return bool(source and one["objective"]["weight"] and (source != "rest" or one["train_size"]))

    if any(can_learn(one) for _, one in runs):
        for _, one in runs:
            if not can_learn(one):
                one["data"] = one["data"] | {"unlabelled": None}


def prepare(settings: Settings, config: Config) -> run.Job:
    """Check the input of every run of the `compare` command, and return the job itself."""
    runs = plan(settings, config)
    corpus = run.load_corpus(config)
    for _, one in runs:
        run.check(one, corpus_for(one, corpus))
    if {None, whole := len(corpus.splits["train"])} <= {one["train_size"] for _, one in runs}:
        raise ValueError(f"sizes lists the whole training set twice: as null, and as {whole}")
    # A model on two sentences finds a bad option now, not after the runs before it.
    for one in {(head, one["objective"]["name"]): one for head, one in runs}.values():
        run.Run(one | {"train_size": min(2, whole)}, corpus_for(one, corpus))
    shared, digest = _shared(config, [one for _, one in runs]), run.digest(corpus)
    return run.Job(shared, digest, Series(shared, digest, runs, corpus).execute)


def _shared(config: Config, runs: list[Config]) -> Config:
    """The comparison's settings, without those that each head brings: as overrides, they would bind all."""
    shared = {key: value for key, value in config.items() if key not in (*_LISTS, "encoder", "trainer")}
    for group in ("head", "encoder", "trainer"):
        shared[group] = {
            key: value
            for key, value in runs[0][group].items()
            if all(one[group].get(key) == value for one in runs) and (group, key) != ("head", "name")
        }
    if all(one["objective"]["name"] != "hybrid" for one in runs):
        del shared["generative_weight"]
    return shared


def _listed(name: str, value: Any) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if not values or any(values.count(item) > 1 for item in values):
        raise ValueError(f"{name} must list at least one value, and each only once, got {value!r}")
    return values
