"""Word accuracy, and span precision, recall and F1 as conlleval counts them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from seqeval.metrics.sequence_labeling import get_entities

from pmmtorch.labels import SCHEMES

TagLists = Sequence[Sequence[str]]


def score(gold: TagLists, predicted: TagLists, scheme: str | None) -> dict[str, Any]:
    """Score predictions against gold tags, both in `scheme` (None for tags that mark no spans).

    Returns "accuracy" over words; with a scheme, "precision", "recall" and "f1" over spans; and "labels",
    those three and the gold count for each span type, or for each tag if there is no scheme.
    """
    if list(map(len, gold)) != list(map(len, predicted)):
        raise ValueError("gold and predicted tags must have the same sentences, of the same lengths")
    pairs = [pair for rows in zip(gold, predicted, strict=True) for pair in zip(*rows, strict=True)]
    scores: dict[str, Any] = {"accuracy": _ratio(sum(true == guess for true, guess in pairs), len(pairs))}

    expected, found = _items(gold, scheme), _items(predicted, scheme)
    counts = [Counter(item[0] for item in items) for items in (expected & found, expected, found)]
    if scheme is not None:
        scores |= _f1(*(count.total() for count in counts))
    scores["labels"] = {
        label: _f1(*(count[label] for count in counts)) | {"gold": counts[1][label]}
        for label in sorted(counts[1] | counts[2])
    }
    return scores


def main_score(scheme: str | None) -> str:
    """The name of the score that ranks models: F1 for spans, else accuracy."""
    return "f1" if scheme else "accuracy"


def _items(tag_lists: TagLists, scheme: str | None) -> set[tuple[str, int, int]]:
    """Each span, or each word if there is no scheme, as (label, first position, last position)."""
    if scheme is None:
        return {(tag, at, at) for at, tag in enumerate(tag for tags in tag_lists for tag in tags)}
    # seqeval knows only the prefixes B, I, E and S, and takes any other first letter for a span's as well.
    roles = SCHEMES[scheme]
    flat = [tag for tags in tag_lists for tag in (*tags, "O")]
    spelled = {tag: roles[tag[0]] + tag[1:] if tag.partition("-")[0] in roles else "O" for tag in set(flat)}
    return set(get_entities([spelled[tag] for tag in flat]))


def _f1(correct: int, expected: int, found: int) -> dict[str, float]:
    return {
        "precision": _ratio(correct, found),
        "recall": _ratio(correct, expected),
        "f1": _ratio(2 * correct, expected + found),
    }


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
