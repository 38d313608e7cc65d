"""Fit an HMM or PMC by EM within a run. It has no use for Lightning."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pmmtorch.training.settings import Config, Settings, require_number

log = logging.getLogger(__name__)


def is_chosen(config: Config) -> bool:
    return config["objective"]["name"] == "em"


def check(config: Config) -> None:
    if config["head"]["name"] not in ("hmm", "pmc") or config["encoder"]["name"] != "none":
        raise ValueError("EM fits head=hmm or pmc without an encoder; use objective=generative for the rest")
    options = config["objective"]
    for name, least in (("restarts", 1), ("iterations", 1), ("tolerance", 0), ("prior", 0)):
        require_number(f"objective.{name}", options[name], least, whole=least == 1)
    if options["weight"] != 1 or not isinstance(options["tie_latent"], bool):
        raise ValueError("under EM, objective.weight is 1, and objective.tie_latent is true or false")


def check_overrides(settings: Settings, config: Config) -> None:
    """Refuse trainer options on the command line, which would do nothing. A saved config has them all."""
    typed = replace(settings, file=None).overridden() - {"trainer.threads"}
    if is_chosen(config) and (unused := [key for key in typed if key.startswith("trainer")]):
        raise ValueError(
            f"{min(unused)} has no effect on EM: see objective.iterations and objective.restarts"
        )


def fit(
    tagger: Any, sequences: Sequence[Any], tags: Sequence[Any], config: Config, title: str
) -> dict[str, Any]:
    """Train a `VectorTagger` or a `TableTagger`. Returns what that adds to the run's row of results."""
    options = {key: value for key, value in config["objective"].items() if key not in ("name", "weight")}
    positions, passes, started = sum(map(len, sequences)), 0, time.perf_counter()

    def show(restart: int, step: int, value: float) -> None:
        nonlocal passes
        passes += 1
        if step % 50 == 0:
            log.info(
                "%s: restart %d, iteration %d, log-likelihood %.4f",
                title,
                restart + 1,
                step,
                value / positions,
            )

    result = tagger.fit_em(sequences, tags, seed=config["seed"], on_step=show, **options)
    seconds = time.perf_counter() - started
    if not result.converged and options["tolerance"]:
        log.warning("EM was still gaining after objective.iterations=%d steps.", options["iterations"])
    return {
        "train_seconds": seconds,
        "train_words_per_second": positions * passes / seconds,
        "iterations": len(result.history) - 1,
        "converged": result.converged,
        "log_likelihoods": [value / positions for value in result.log_likelihoods],
    }
