"""Learning from raw sequences: a word model's guesses at their tags, and an unsupervised run's states."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pmmtorch.data import Corpus
from pmmtorch.heads.helpers import evaluating
from pmmtorch.labels import Labels
from pmmtorch.tagger import Tagger
from pmmtorch.tagger.decoding import best_tags
from pmmtorch.training.settings import Config, require_number


def check(config: Config, corpus: Corpus) -> None:
    """Refuse settings under which sequences without tags would teach nothing."""
    require_number("self_training", config["self_training"], 0, whole=True)
    is_discriminative = config["objective"]["weight"] == 0
    remedy = "use head=hmm, pmc or pmm, with objective=generative or hybrid"
    if config["num_tags"] is not None:
        require_number("num_tags", config["num_tags"], 2, whole=True)
        if is_discriminative:
            raise ValueError(f"without tags, the discriminative objective learns nothing: {remedy}")
    elif not any(map(any, corpus.lists("train")[1])):
        raise ValueError(
            f"{corpus.title} has no tags: set data.label_column, or num_tags= to train without supervision"
        )
    elif not any(map(any, corpus.lists("dev")[1])):
        raise ValueError("the dev set has no tags to choose the best epoch by: give one that has, or none")
    if (corpus.unlabelled or corpus.rest) and is_discriminative:
        raise ValueError(f"the discriminative objective learns nothing from data.unlabelled: {remedy}")
    if corpus.rest and config["train_size"] is None:
        raise ValueError("data.unlabelled=rest stands for what train_size leaves out: set train_size")


def guess(
    tagger: Tagger, sentences: Sequence[Any], counted: Sequence[Sequence[Any]] | None
) -> list[list[str]]:
    """The best tags. A word that was `counted` with a tag is left out, so as not to confirm itself."""
    corpus = tagger.encode(sentences, counted)
    guesses: dict[int, list[str]] = {}
    with evaluating(tagger):
        for group in corpus.by_length(min(2048, 2**24 // tagger.head.num_states**2)):
            chain = tagger(corpus.batch(group).to(tagger.device), leave_out=counted is not None)
            guesses |= dict(zip(group, tagger.labels.decode(best_tags(chain, tagger.decoding)), strict=True))
    return [guesses[index] for index in range(len(corpus))]


def state_names(count: int) -> Labels:
    return Labels([f"state{number}" for number in range(count)], None)


def name_states(tagger: Tagger, sentences: Sequence[Any], gold: Sequence[Sequence[Any]]) -> None:
    """Give each gold tag's name to one state, so that as many of these tags as possible are right."""
    from scipy.optimize import linear_sum_assignment

    rows = zip(tagger.predict(sentences), gold, strict=True)
    pairs = Counter(pair for row in rows for pair in zip(*row, strict=True) if pair[1] is not None)
    names, tags = list(tagger.labels), sorted({tag for _, tag in pairs})
    if tags and set(tags).isdisjoint(names):
        agreement = np.array([[pairs[name, tag] for tag in tags] for name in names])
        for state, tag in zip(*linear_sum_assignment(agreement, maximize=True), strict=True):
            names[state] = tags[tag]
        tagger.head.labels = Labels(names, None)


def log_likelihood(tagger: Tagger, sentences: Sequence[Any]) -> float:
    """`log q(sentences)` in nats a word."""
    return -float(tagger.surprise(sentences).sum(dtype=torch.float64)) / sum(map(len, sentences))
