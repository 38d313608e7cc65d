"""Train the feature CRF within a run. It has an optimiser of its own, and no use for Lightning."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pmmtorch.data import Corpus
from pmmtorch.evaluation import measure
from pmmtorch.tagger.parts import FEATURE_CRF
from pmmtorch.training.settings import Config, Settings

log = logging.getLogger(__name__)


def is_chosen(config: Config) -> bool:
    return config["head"]["name"] == FEATURE_CRF


def check_overrides(settings: Settings, config: Config) -> None:
    """Refuse trainer options on the command line, which would do nothing. A saved config has them all."""
    typed = replace(settings, file=None).overridden()
    unused = {key for key in typed if key.startswith("trainer")} - {"trainer.threads"}
    if is_chosen(config) and unused:
        raise ValueError(
            f"{min(unused)} has no effect on {FEATURE_CRF}, which is trained in full batch on the CPU: "
            "its options are head.c1, head.c2 and head.max_iterations"
        )


def fit(
    tagger: Any, sentences: Sequence[list[str]], tags: Sequence[list[str]], corpus: Corpus, title: str
) -> dict[str, Any]:
    """Train and measure a `FeatureTagger`. Returns what that adds to the run's row of results."""
    log.info(title)
    started = time.perf_counter()
    iterations = len(tagger.fit(sentences, tags))
    seconds = time.perf_counter() - started
    return {
        **measure.describe(tagger),
        "encoder": "features",
        **measure.evaluate(tagger, corpus),
        "train_seconds": seconds,
        "train_words_per_second": sum(map(len, sentences)) * iterations / seconds,
        "iterations": iterations,
    }
