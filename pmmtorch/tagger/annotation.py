"""Best tags with their exact probabilities: of each tag, of each span, and of the k best sequences."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pmmtorch import schemes
from pmmtorch.chain import Chain
from pmmtorch.labels import Span, find_spans
from pmmtorch.tagger.tagger import Tagger, Texts

MAX_PATHS = 1000


class Annotation(NamedTuple):
    """What a tagger says about one sentence."""

    tags: list[str]  # as `predict` gives them
    confidences: list[float]  # p(tag t | words), the marginal of each tag on the best path
    spans: list[tuple[Span, float]]  # p(exactly these words are one span of this type | words)
    paths: list[tuple[list[str], float]]  # the k best tag sequences, each with p(tags | words)


def annotate(tagger: Tagger, sentences: Texts, k_best: int = 0) -> list[Annotation]:
    """An `Annotation` for each sentence, from batches of bounded size. Without a scheme it has no spans."""
    if not 0 <= k_best <= MAX_PATHS:
        raise ValueError(f"k_best must be between 0 and {MAX_PATHS:,}, got {k_best}")
    names, answer_scheme = tagger.labels.names, tagger.metadata.get("answer_scheme")

    def spell(ids: list[int]) -> list[str]:
        return schemes.convert([names[tag] for tag in ids], answer_scheme)

    def query(chain: Chain) -> list[Annotation]:
        best, marginals = chain.viterbi().tolist(), chain.marginals().cpu().numpy()
        pairs = chain.pair_marginals().cpu().numpy() if tagger.labels.scheme else None
        paths, log_probs = (
            (part.transpose(0, 1).tolist() for part in chain.topk(k_best)) if k_best else ([], [])
        )
        annotations = []
        for row, length in enumerate(chain.mask.sum(1).tolist()):
            ids, spans = best[row][:length], []
            tags = spell(ids)
            if pairs is not None:
                law = tuple(names), marginals[row, :length], pairs[row, :length]
                spans = [(span, _span_probability(span, *law)) for span in find_spans(tags)]
            ranked = zip(paths[row], log_probs[row], strict=True) if k_best else ()
            found = [
                (spell(path[:length]), float(np.exp(score))) for path, score in ranked if score > -np.inf
            ]
            annotations.append(Annotation(tags, marginals[row, range(length), ids].tolist(), spans, found))
        return annotations

    return tagger._ask(tagger._encode_texts(sentences), query)


def _span_probability(span: Span, names: tuple[str, ...], marginals: ndarray, pairs: ndarray) -> float:
    """The posterior is a Markov chain, so follow the mass that opens the span, stays in it, and leaves it.

    Args:
        marginals: [T,K].
        pairs: [T,K,K], the law of each tag and the one before it.
    """
    joins = _joins(names)
    mass = (pairs[span.start] * ~joins).sum(0) if span.start else marginals[0]
    mass = mass.astype(np.float64) * _has_type(names, span.label)
    for position in range(span.start + 1, min(span.end + 1, len(pairs))):
        before = pairs[position].sum(1, dtype=np.float64)
        share = np.divide(mass, before, out=np.zeros_like(mass), where=before > 0)
        mass = share @ (pairs[position] * (joins if position < span.end else ~joins))
    return min(float(mass.sum()), 1.0)


@lru_cache(maxsize=4)
def _joins(names: Sequence[str]) -> ndarray:
    """[K,K], true for the moves that stay within a span."""
    return np.array([[schemes.continues(previous, tag) for tag in names] for previous in names])


@lru_cache(maxsize=256)
def _has_type(names: Sequence[str], label: str) -> ndarray:
    return np.array([find_spans([tag]) == [(label, 0, 1)] for tag in names])
