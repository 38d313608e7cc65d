"""Best tags with their exact probabilities: of each tag, of each span, and of the k best sequences."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pmmtorch import schemes
from pmmtorch.chain import LatentChain
from pmmtorch.heads.base import AnyChain
from pmmtorch.labels import Span, find_spans
from pmmtorch.tagger.decoding import best_tags
from pmmtorch.tagger.spans import span_scorers
from pmmtorch.tagger.tagger import Tagger, Texts

MAX_PATHS = 1000


class Annotation(NamedTuple):
    """What a tagger says about one sentence."""

    tags: list[str]  # as `predict` gives them
    confidences: list[float]  # p(tag t | words), the marginal of each tag on the best path
    spans: list[tuple[Span, float]]  # p(exactly these words are one span of this type | words)
    paths: list[tuple[list[str], float]]  # the k best tag sequences, each with p(tags | words)
    certified: bool | None = None  # under latent states: whether the search proved `paths` to be the best


def annotate(tagger: Tagger, sentences: Texts, k_best: int = 0) -> list[Annotation]:
    """An `Annotation` for each sentence, from batches of bounded size. Without a scheme it has no spans."""
    if not 0 <= k_best <= MAX_PATHS:
        raise ValueError(f"k_best must be between 0 and {MAX_PATHS:,}, got {k_best}")
    names, answer_scheme = tagger.labels.names, tagger.metadata.get("answer_scheme")

    def spell(ids: list[int]) -> list[str]:
        return schemes.convert([names[tag] for tag in ids], answer_scheme)

    def query(chain: AnyChain) -> list[Annotation]:
        best, marginals = best_tags(chain, tagger.decoding).tolist(), chain.marginals().cpu().numpy()
        scorers = span_scorers(chain, names) if tagger.labels.scheme else None
        paths, log_probs, certified = _k_best(chain, k_best)
        annotations = []
        for row, length in enumerate(chain.mask.sum(1).tolist()):
            ids, spans = best[row][:length], []
            tags = spell(ids)
            if scorers is not None and (marked := find_spans(tags)):
                spans = list(zip(marked, map(scorers(row, length), marked), strict=True))
            ranked = zip(paths[row], log_probs[row], strict=True)
            found = [
                (spell(path[:length]), float(np.exp(score))) for path, score in ranked if score > -np.inf
            ]
            confidences = marginals[row, range(length), ids].tolist()
            annotations.append(Annotation(tags, confidences, spans, found, certified[row]))
        return annotations

    return tagger._ask(tagger._encode_texts(sentences), query)


def _k_best(chain: AnyChain, k: int) -> tuple[list, list, list[bool | None]]:
    """For each row, its paths, their log-probabilities, and the verdict of a search."""
    rows = len(chain.mask)
    if not k:
        return [[]] * rows, [[]] * rows, [None] * rows
    if isinstance(chain, LatentChain):
        paths, log_probs, certified = chain.search(k, beam=32 + 2 * k)
        verdicts = certified.all(0).tolist()
    else:
        (paths, log_probs), verdicts = chain.topk(k), [None] * rows
    return paths.transpose(0, 1).tolist(), log_probs.T.tolist(), verdicts
