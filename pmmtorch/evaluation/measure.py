"""Measure a trained tagger on a corpus, or against another tagger."""

import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

from pmmtorch.data import Corpus
from pmmtorch.data.batching import length_batches
from pmmtorch.evaluation.scores import score
from pmmtorch.tagger import Tagger

Sentences = Sequence[Sequence[str]]

_BATCH_WORDS = 1024


def describe(tagger: Tagger) -> dict[str, Any]:
    """What the tagger is: its head, its encoder ("none" for a generative word model) and its size."""
    options = {key: getattr(tagger.head, key, None) for key in ("num_latent", "max_duration")}
    return {
        "head": tagger.config["head"]["name"],
        **{key: value for key, value in options.items() if value and (key, value) != ("num_latent", 1)},
        "encoder": (tagger.config["encoder"] or {"name": "none"})["name"],
        "parameters": sum(parameter.numel() for parameter in tagger.parameters()),
    }


def evaluate(tagger: Tagger, corpus: Corpus, likelihood: bool = True) -> dict[str, Any]:
    """Scores on "dev" and "test", and the speed of `predict` on the test set.

    With `likelihood`, a generative tagger's scores include "word_nll": `-log q(words)` in nats a word.
    """
    results: dict[str, Any] = {}
    for split in ("dev", "test"):
        sentences, gold = corpus.lists(split)
        words = sum(map(len, sentences))
        started = time.perf_counter()
        predicted = tagger.predict(sentences)
        results["tag_words_per_second"] = words / (time.perf_counter() - started)
        results[split] = score(gold, predicted, corpus.scheme)
        if likelihood and tagger.is_generative:
            total = sum(tagger.chain(batch).log_partition().sum().item() for batch in _batches(sentences))
            results[split]["word_nll"] = -total / words
    return results


def posterior_difference(first: Tagger, second: Tagger, sentences: Sentences) -> float:
    """The largest difference in the posterior probability of any tag, pair of neighbouring tags or best path.

    Pair marginals fix a chain's whole posterior, so this is 0 only for equal posteriors.
    """
    largest = 0.0
    for batch in _batches(sentences):
        one, other = first.chain(batch), second.chain(batch)
        best = one.viterbi()
        for ours, theirs in (
            (one.marginals(), other.marginals()),
            (one.pair_marginals(), other.pair_marginals()),
            (one.log_prob(best).exp(), other.log_prob(best).exp()),
        ):
            largest = max(largest, (ours - theirs).abs().nan_to_num(1.0).max().item())
    return largest


def mean_kl(teacher: Tagger, student: Tagger, sentences: Sentences) -> float:
    """KL(teacher || student) between their posteriors over tag sequences, in nats a word."""
    total = sum(teacher.chain(batch).kl(student.chain(batch)).sum().item() for batch in _batches(sentences))
    return total / sum(map(len, sentences))


def _batches(sentences: Sentences) -> Iterator[Sentences]:
    for indices in length_batches(list(map(len, sentences)), _BATCH_WORDS, random.Random(0)):
        yield [sentences[index] for index in indices]
