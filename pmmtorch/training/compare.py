"""The `compare` command: train each head under each objective that suits it, and report them side by side."""

import itertools
import json
import logging
from functools import partial
from pathlib import Path
from typing import Any

from pmmtorch.data import Corpus
from pmmtorch.evaluation import measure
from pmmtorch.training import feature_crf, folder, ranks, run
from pmmtorch.training.settings import Config, Settings, require_number

_LISTS = {"head": "heads", "objective": "objectives", "train_size": "sizes"}
_CONVERTED_HEAD = "causal_crf"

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

    runs: list[tuple[str, Config]] = []
    unsuited: list[tuple[str, Config]] = []
    for head, objective in itertools.product(*(_listed(key, config[key]) for key in ("heads", "objectives"))):
        chosen = settings.resolve(f"head={head}", f"objective={objective}")
        chosen = {key: value for key, value in chosen.items() if key not in (*_LISTS.values(), "seeds")}
        has_word_model = chosen["encoder"]["name"] == "none" and not feature_crf.is_chosen(chosen)
        suited = chosen["objective"]["weight"] == 0 or has_word_model
        for size, seed in itertools.product(sizes, seeds):
            name = f"{head}-{objective}{f'-size{size}' if size else ''}-seed{seed}"
            own = {
                "seed": seed,
                "train_size": size,
                "output_dir": str(Path(config["output_dir"], "runs", name)),
            }
            (runs if suited else unsuited).append((head, chosen | own))
    if left_out := {head for head, _ in unsuited} - {head for head, _ in runs}:
        log.warning(
            "Left out, as only the discriminative objective suits them: %s", ", ".join(sorted(left_out))
        )
    if "generative_weight" in settings.overridden() and "hybrid" not in _listed(
        "objectives", config["objectives"]
    ):
        log.warning("generative_weight has no effect without hybrid among the objectives")
    return runs or unsuited[:1]  # building that one tells the user why it cannot run


def prepare(settings: Settings, config: Config) -> run.Job:
    """Check the input of every run of the `compare` command, and return the job itself."""
    runs = plan(settings, config)
    corpus = run.load_corpus(config)
    for _, one in runs:
        run.check(one, corpus)
    # A model on two sentences finds a bad option now, not after the runs before it.
    for one in {(head, one["objective"]["name"]): one for head, one in runs}.values():
        run.Run(one | {"train_size": min(2, len(corpus.splits["train"]))}, corpus)
    shared, digest = _shared(config, [one for _, one in runs]), run.digest(corpus)
    return run.Job(shared, digest, lambda: _compare(shared, digest, runs, corpus))


def _compare(shared: Config, digest: str, runs: list[tuple[str, Config]], corpus: Corpus) -> None:
    """Write `results.json` after each run, a folder for each under `runs/`, and at the end `report.html`."""
    rows: list[dict[str, Any]] = []

    def publish(current: run.Run, head: str, name: str, row: dict[str, Any]) -> None:
        rows.append(row | {"head": head, "folder": name})
        if head == _CONVERTED_HEAD and current.tagger.look_ahead < float("inf"):
            rows.append(_twin(current, rows[-1], corpus, output))
        folder.write_json(output / "results.json", {"corpus": corpus.describe(), "runs": rows})

    with run.claim(shared, digest) as output:
        earlier = ranks.first(lambda: _earlier_rows(output / "results.json"))
        for number, (head, one) in enumerate(runs, 1):
            current, name = run.Run(one, corpus), f"runs/{Path(one['output_dir']).name}"
            title = f"{number}/{len(runs)} {head}, {one['objective']['name']}"
            kept = [row for row in earlier if row["folder"] == name]
            is_finished: bool = ranks.first(partial(folder.is_finished, current.resolved_config(), digest))
            if kept and is_finished:
                log.info("%s: finished earlier", title)
                rows += kept
            else:
                current.execute(title, digest, partial(publish, current, head, name))
        ranks.first(lambda: run.finish(output, corpus, rows))


def _earlier_rows(path: Path) -> list[dict[str, Any]]:
    try:
        return json.loads(path.read_bytes())["runs"] if path.exists() else []
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, so the comparison cannot resume: {error}") from error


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


def _twin(source: run.Run, row: dict[str, Any], corpus: Corpus, output: Path) -> dict[str, Any]:
    """Convert a trained CRF, and measure the generative model from scratch. It has no training of its own."""
    twin = source.tagger.to_generative()
    twin.save(output / row["folder"] / "converted", overwrite=True)
    return {
        "objective": "converted",
        "converted_from": row["head"],
        **{key: row[key] for key in ("seed", "train_size", "folder")},
        **measure.describe(twin),
        # Much of a converted model's probability goes to its reject symbol, so its likelihood says little.
        **measure.evaluate(twin, corpus, likelihood=False),
        "posterior_difference": measure.posterior_difference(source.tagger, twin, corpus.lists("test")[0]),
    }


def _listed(name: str, value: Any) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if not values or any(values.count(item) > 1 for item in values):
        raise ValueError(f"{name} must list at least one value, and each only once, got {value!r}")
    return values
