"""Every figure of an evaluation report that follows from the tags alone, as JSON. This needs no torch."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from pmmtorch.evaluation import mistakes, resampling
from pmmtorch.evaluation.mistakes import Item
from pmmtorch.evaluation.scores import TagLists, flatten, items, rates, score

MATRIX_TAGS = 30
BINS = 10
_SENTENCE_LENGTHS = (1, 6, 11, 21, 41, 101)
_SPAN_LENGTHS = (1, 2, 3, 4, 5, 11)


@dataclass(frozen=True)
class Predictions:
    """Any system's tags for some sentences.

    Attributes:
        gold: None is an unknown tag, and is not scored.
        scheme: that of both sides, or None for tags that mark no spans.
        words: without them, no mistake is shown in its sentence.
        confidences: the system's probability for each predicted tag.
    """

    gold: TagLists
    predicted: TagLists
    scheme: str | None
    words: Sequence[Sequence[str]] | None = None
    confidences: Sequence[Sequence[float]] | None = None

    def __post_init__(self) -> None:
        for name in ("predicted", "words", "confidences"):
            rows = getattr(self, name)
            if rows is not None and list(map(len, rows)) != list(map(len, self.gold)):
                raise ValueError(f"gold and {name} must have the same sentences, of the same lengths")
        if self.confidences is not None and not all(0 <= p <= 1 for row in self.confidences for p in row):
            raise ValueError("confidences must be probabilities, from 0 to 1")

    @cached_property
    def scores(self) -> dict[str, Any]:
        return score(self.gold, self.predicted, self.scheme)


class _Tally:
    """The correct, gold and found items of a corpus, to be counted by sentence and by group."""

    def __init__(self, expected: set[Item], found: set[Item], units: ndarray) -> None:
        self.expected, self.found, self.units = expected, found, units
        self.sides = [list(side) for side in (expected & found, expected, found)]
        self.ends = [
            [np.array([item[end] for item in side], dtype=int) for end in (1, 2)] for side in self.sides
        ]

    def counts(self, groups: Sequence[Any], size: int) -> list[Any]:
        """Three sparse `[size,N]`, from the group of each item on each side."""
        return [
            sparse.csr_array(
                (np.ones(len(first), dtype=int), (np.asarray(group, dtype=int), self.units[first])),
                shape=(size, self.units[-1] + 1),
            )
            for group, (first, _) in zip(groups, self.ends, strict=True)
        ]

    def rows(self, names: Sequence[str], groups: Sequence[Any]) -> dict[str, Any]:
        """Precision, recall and F1 with their intervals, for each group that has an item."""
        counts = self.counts(groups, len(names))
        totals = zip(*(side.sum(1).tolist() for side in counts), strict=True)
        return {
            name: rates(*total) | {"intervals": ends}
            for name, total, ends in zip(names, totals, resampling.intervals(*counts), strict=True)
            if any(total)
        }

    def split(self, names: Sequence[str], group: Any) -> dict[str, Any]:
        """`rows`, with the groups given by a function of the items' first and last positions."""
        return self.rows(names, [group(first, last) for first, last in self.ends])

    def by_length(self, edges: Sequence[int], length: Any) -> dict[str, Any]:
        pairs = zip(edges, edges[1:], strict=False)
        names = [f"{low}–{high - 1}" if high > low + 1 else str(low) for low, high in pairs]
        return self.split([*names, f"{edges[-1]}+"], lambda *ends: np.digitize(length(*ends), edges) - 1)


def analyse(predictions: Predictions, training_words: Collection[str] | None = None) -> dict[str, Any]:
    """The content of `report.json`, less what only a model can say. docs/reports.md lists the keys.

    Args:
        training_words: a word counts as seen if it is among these, in upper or lower case.
    """
    scheme, lengths = predictions.scheme, list(map(len, predictions.gold))
    scores = predictions.scores
    if not scores["words"]:
        raise ValueError("there is no gold tag to score against")
    truths, guesses = flatten(predictions.gold), flatten(predictions.predicted)
    units = resampling.units(lengths)
    by_word = _Tally(items(truths, truths, None), items(guesses, truths, None), units)
    main = _Tally(items(truths, truths, scheme), items(guesses, truths, scheme), units) if scheme else by_word

    def whole(tally: _Tally) -> list[Any]:
        return tally.counts([np.zeros(len(side)) for side in tally.sides], 1)

    intervals = {"accuracy": resampling.intervals(*whole(by_word))[0]["recall"]}
    if scheme:
        intervals |= resampling.intervals(*whole(main))[0]
    ids = {label: index for index, label in enumerate(scores["labels"])}
    length_at = np.repeat(lengths, np.add(lengths, 1))
    correct, expected, found = (side.toarray()[0].tolist() for side in whole(main))
    wrong = mistakes.classify(main.expected, main.found)
    result = {
        "scheme": scheme,
        "sentences": len(lengths),
        **scores,
        "intervals": intervals,
        "labels": main.rows(list(ids), [[ids[item[0]] for item in side] for side in main.sides]),
        "confusion": _confusion(truths, guesses),
        "by_sentence_length": main.by_length(_SENTENCE_LENGTHS, lambda first, _: length_at[first]),
        "counts": {"correct": correct, "gold": expected, "found": found if scheme else expected},
    }
    if scheme:
        kinds = Counter(one.kind for one in wrong)
        result["by_span_length"] = main.by_length(_SPAN_LENGTHS, lambda first, last: last - first + 1)
        result["span_errors"] = {kind: kinds[kind] for kind in mistakes.KINDS}

    is_wrong = [true != guess for true, guess in zip(truths, guesses, strict=True)]
    confidences = None if predictions.confidences is None else flatten(predictions.confidences)
    if confidences is not None:
        pairs = [(p, not miss) for p, miss, true in zip(confidences, is_wrong, truths, strict=True) if true]
        result["calibration"] = {"words": calibration(pairs)}
    if predictions.words is not None:
        words, starts = flatten(predictions.words), [0, *accumulate(length + 1 for length in lengths)]
        result["mistakes"] = mistakes.examples(wrong, words, starts, confidences, is_wrong)
        if training_words is not None:
            known = {word.lower() for word in training_words}
            so_far = np.cumsum([0, *(word is not None and word.lower() not in known for word in words)])
            result["by_novelty"] = {
                name: tally.split(("seen", "unseen"), lambda first, last: so_far[last + 1] > so_far[first])
                for name, tally in (("words", by_word), ("spans", main))[: 2 if scheme else 1]
            }
    return result


def calibration(pairs: Sequence[tuple[float, bool]]) -> dict[str, Any]:
    """From each answer's probability and whether it was right: equal bins, and their mean gap, "ece"."""
    confidence, right = (np.array([pair[part] for pair in pairs], dtype=np.float64) for part in (0, 1))
    index = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], confidence)
    counts, claimed, hits = (np.bincount(index, weights, BINS) for weights in (None, confidence, right))
    return {
        "count": len(pairs),
        "accuracy": float(right.mean()),
        "confidence": float(confidence.mean()),
        "ece": float(np.abs(claimed - hits).sum() / len(pairs)),
        "brier": float(np.mean((confidence - right) ** 2)),
        "bins": [
            {"count": count, "confidence": total / count, "accuracy": hit / count}
            for count, total, hit in zip(counts.tolist(), claimed.tolist(), hits.tolist(), strict=True)
            if count
        ],
    }


def _confusion(truths: list[Any], guesses: list[Any]) -> dict[str, Any]:
    """Words by gold and predicted tag. Past the commonest tags, the rest share a last tag of None."""
    pairs = Counter(pair for pair in zip(truths, guesses, strict=True) if pair[0])
    uses: Counter = Counter()
    for pair, count in pairs.items():
        for tag in pair:
            uses[tag] += count
    tags: list[Any] = in_order([tag for tag, _ in uses.most_common() if tag][:MATRIX_TAGS])
    tags += [None] * (len(uses) > len(tags))
    ids, matrix = {tag: index for index, tag in enumerate(tags)}, [[0] * len(tags) for _ in tags]
    for (true, guess), count in pairs.items():
        matrix[ids.get(true, -1)][ids.get(guess, -1)] += count
    return {"tags": tags, "matrix": matrix}


def in_order(tags: Sequence[str]) -> list[str]:
    """Sorted for a matrix: O first, and the tags of a span type side by side."""
    return sorted(tags, key=lambda tag: (tag != "O", tag[2:] if tag[1:2] == "-" else tag, tag))
