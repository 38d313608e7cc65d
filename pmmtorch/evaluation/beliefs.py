"""What a tagger can add to its report, from one pass over the text: probabilities, its filter, its moves."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from pmmtorch import schemes
from pmmtorch.chain import Chain
from pmmtorch.evaluation.analysis import MATRIX_TAGS, Predictions, analyse, calibration, in_order
from pmmtorch.evaluation.scores import TagLists, flatten
from pmmtorch.heads.base import AnyChain
from pmmtorch.labels import Span, find_spans
from pmmtorch.tagger import Tagger
from pmmtorch.tagger.decoding import best_tags
from pmmtorch.tagger.spans import span_scorers


class _Answer(NamedTuple):
    """For one sentence, in the tagger's own scheme."""

    tags: list[str]
    confidences: list[float]
    spans: list[tuple[Span, float]]
    filter_tags: list[str]
    filter_confidences: list[float]


class _Reader:
    """Answers for each batch's chain, and adds up its expected moves."""

    def __init__(self, tagger: Tagger) -> None:
        self.tagger, self.names = tagger, tagger.labels.names
        self.moves = torch.zeros(len(self.names), len(self.names), dtype=torch.float64)
        self.shared: torch.Tensor | None = None

    def __call__(self, chain: AnyChain) -> list[_Answer]:
        best, decode = best_tags(chain, self.tagger.decoding), self.tagger.labels.decode
        confidences = chain.marginals().gather(2, best.clamp(min=0)[..., None])[..., 0].clamp(max=1).tolist()
        scorers = span_scorers(chain, self.names) if self.tagger.labels.scheme else None
        self.moves += self._expected_moves(chain).cpu()
        filter_tags: list[list[str]] = [[]] * len(best)
        filter_confidences: list[list[float]] = [[]] * len(best)
        if self.tagger.look_ahead < math.inf:
            highest, ids = chain.filtered().max(2)
            filter_tags, filter_confidences = decode(ids.where(best >= 0, best)), highest.tolist()
        answers = []
        for row, tags in enumerate(decode(best)):
            size, spans = len(tags), []
            if scorers and tags.count("O") < size and (marked := find_spans(tags)):
                spans = list(zip(marked, map(scorers(row, size), marked), strict=True))
            so_far = filter_tags[row], filter_confidences[row][:size]
            answers.append(_Answer(tags, confidences[row][:size], spans, *so_far))
        return answers

    def _expected_moves(self, chain: AnyChain) -> torch.Tensor:
        """`[K,K]`. For a shared matrix they are its gradient, which needs no `[B,T,K,K]` in memory."""
        if not isinstance(chain, Chain) or (transitions := chain.transitions).dim() > 2:
            return chain.pair_marginals().sum((0, 1))
        self.shared = transitions.cpu()
        with torch.enable_grad():
            leaf = transitions.clone().requires_grad_()
            total = Chain(chain.emissions, leaf, chain.start, chain.end, chain.mask).log_partition().sum()
            return torch.autograd.grad(total, leaf)[0]

    def transitions(self) -> dict[str, Any]:
        """Among the commonest tags: each row's share of the expected moves, and any shared scores."""
        commonest = (self.moves.sum(0) + self.moves.sum(1)).argsort(descending=True, stable=True)
        tags = in_order([self.names[index] for index in commonest[:MATRIX_TAGS].tolist()])
        ids = self.tagger.labels.to_ids(tags)
        shares = (self.moves / self.moves.sum(1, keepdim=True)).nan_to_num(0)
        result = {
            "tags": tags,
            "left_out": len(self.names) - len(tags),
            "shares": shares[ids][:, ids].tolist(),
        }
        if self.shared is not None:
            rows = self.shared[ids][:, ids].tolist()
            result["scores"] = [[value if value > -math.inf else None for value in row] for row in rows]
        return result


class Beliefs:
    """A tagger's answers for sentences whose gold tags are in `scheme`.

    Attributes:
        predictions: the tags of `predict`, in that scheme, each with its marginal probability.
    """

    def __init__(self, tagger: Tagger, sentences: Sequence[Any], gold: TagLists, scheme: str | None) -> None:
        self._tagger, self._reader = tagger, _Reader(tagger)
        self._answers = tagger._ask(tagger._encode_texts(sentences), self._reader)
        self._spelling = scheme or tagger.metadata.get("answer_scheme")
        self.predictions = Predictions(
            gold,
            [schemes.convert(answer.tags, self._spelling) for answer in self._answers],
            scheme,
            None if tagger.reads_vectors else sentences,
            [answer.confidences for answer in self._answers],
        )

    def analyse(self, training_words: Collection[str] | None = None) -> dict[str, Any]:
        """`analysis.analyse`, with the "calibration" of words, spans and filter, and the "transitions".

        Args:
            training_words: by default the tagger's vocabulary, if that lists all the words it was trained on.
        """
        tagger, gold = self._tagger, self.predictions.gold
        seen = _vocabulary(tagger) if training_words is None else training_words
        result = analyse(self.predictions, seen)

        # A probability is that of one of the tagger's own tags, so it is checked in the tagger's own scheme.
        own = tagger.labels.scheme and (tagger.labels.scheme if _marks_starts(tagger) else "IOB1")
        differs = self._spelling not in (None, own)
        truths = flatten([schemes.convert(tags, own, self._spelling) for tags in gold] if differs else gold)

        def judged(tag_lists: Sequence[Any], confidences: Sequence[Any]) -> list[tuple[float, bool]]:
            rows = zip(flatten(confidences), flatten(tag_lists), truths, strict=True)
            return [(confidence, tag == true) for confidence, tag, true in rows if true]

        tags, confidences, spans, filter_tags, filter_confidences = zip(*self._answers, strict=True)
        pairs = {"words": judged(tags, confidences)}
        if self.predictions.scheme:
            pairs["spans"] = _judged_spans(spans, gold)
        if tagger.look_ahead < math.inf:
            pairs["filter"] = judged(filter_tags, filter_confidences)
            result["look_ahead"] = int(tagger.look_ahead)
        result["calibration"] = {name: calibration(found) for name, found in pairs.items() if found}
        if self.predictions.words is None:
            result["units"] = ["sequences", "steps"]
        return result | {"transitions": self._reader.transitions()}


def _marks_starts(tagger: Tagger) -> bool:
    """A tagger that learnt from `I-` tags alone opens its spans as IOB1 does."""
    return any(schemes.role(tag) in "BS" for tag in tagger.labels)


def _judged_spans(found: Sequence[list[tuple[Span, float]]], gold: TagLists) -> list[tuple[float, bool]]:
    """A span on or beside a word without a gold tag cannot be judged."""
    pairs = []
    for spans, tags in zip(found, gold, strict=True):
        expected = set(find_spans(tags)) if spans else set()
        for span, probability in spans:
            if None not in tags[max(span.start - 1, 0) : span.end + 1]:
                pairs.append((probability, span in expected))
    return pairs


def _vocabulary(tagger: Tagger) -> Collection[str] | None:
    """A pretrained encoder keeps no words, and the feature CRF only those that still have a weight."""
    lexicon = getattr(getattr(tagger.head, "observation_model", None), "lexicon", None)
    return getattr(lexicon or getattr(tagger.encoder, "vocabulary", None), "words", None)
