"""Word accuracy, and span precision, recall and F1, both as conlleval counts them and strictly."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pmmtorch import schemes
from pmmtorch.labels import find_spans

TagLists = Sequence[Sequence[str | None]]


def score(gold: TagLists, predicted: TagLists, scheme: str | None) -> dict[str, Any]:
    """Score predictions against gold tags, both in `scheme` (None for tags that mark no spans).

    A gold tag of None is unknown. That word is not scored, and both sides' spans stop short of it.

    Returns:
        "accuracy" over "words". With a scheme, conlleval-style "precision", "recall" and "f1" over spans,
        from the counts "gold", "found" and "correct"; and under "strict" those six again, without the
        predicted spans that break the scheme. Under "labels", the six for each span type, or for each tag if
        there is no scheme.
    """
    if list(map(len, gold)) != list(map(len, predicted)):
        raise ValueError("gold and predicted tags must have the same sentences, of the same lengths")
    truths, guesses = flatten(gold), flatten(predicted)
    hits = [
        true == guess
        for rows in zip(gold, predicted, strict=True)
        for true, guess in zip(*rows, strict=True)
        if true
    ]
    scores: dict[str, Any] = {"accuracy": _ratio(sum(hits), len(hits)), "words": len(hits)}

    expected, found = items(truths, truths, scheme), items(guesses, truths, scheme)
    counts = [Counter(item[0] for item in chosen) for chosen in (expected & found, expected, found)]
    if scheme is not None:
        scores |= rates(*(count.total() for count in counts))
        legal = items(flatten([_well_formed(tags, scheme) for tags in predicted]), truths, scheme)
        scores["strict"] = rates(len(expected & legal), len(expected), len(legal))
    scores["labels"] = {
        label: rates(*(count[label] for count in counts)) for label in sorted(counts[1] | counts[2])
    }
    return scores


def main_score(scheme: str | None) -> str:
    """The name of the score that ranks models: F1 for spans, else accuracy."""
    return "f1" if scheme else "accuracy"


def as_text(scores: dict[str, Any], scheme: str | None) -> str:
    """For spans, the report of the Perl conlleval, and then each kind of F1 by its name."""
    accuracy = f"accuracy: {100 * scores['accuracy']:6.2f}%"
    if scheme is None:
        rows = [f"{tag:>17}: {_rates_text(row)}  {row['found']}" for tag, row in scores["labels"].items()]
        return "\n".join([f"processed {scores['words']} tokens.", accuracy, *rows])
    kinds = {"conlleval-style": scores, f"strict {scheme}": scores["strict"]}
    return "\n".join(
        [
            f"processed {scores['words']} tokens with {scores['gold']} phrases; "
            f"found: {scores['found']} phrases; correct: {scores['correct']}.",
            f"{accuracy}; {_rates_text(scores)}; FB1: {100 * scores['f1']:6.2f}",
            *(
                f"{kind:>17}: {_rates_text(row)}; FB1: {100 * row['f1']:6.2f}  {row['found']}"
                for kind, row in scores["labels"].items()
            ),
            "",
            *(f"{name:>17}: {_rates_text(row)}; F1: {100 * row['f1']:6.2f}" for name, row in kinds.items()),
        ]
    )


def _rates_text(row: dict[str, float]) -> str:
    return f"precision: {100 * row['precision']:6.2f}%; recall: {100 * row['recall']:6.2f}%"


def flatten(sentences: Sequence[Sequence[Any]]) -> list[Any]:
    """All the tags, or words, in one list, with None after each sentence."""
    return [item for sentence in sentences for item in (*sentence, None)]


def items(tags: list[str | None], gold: list[str | None], scheme: str | None) -> set[tuple[str, int, int]]:
    """Each span, or each word if there is no scheme, as (label, first position, last position)."""
    scored = [tag if true else None for tag, true in zip(tags, gold, strict=True)]
    if scheme is None:
        return {(tag, at, at) for at, tag in enumerate(scored) if tag}
    from seqeval.metrics.sequence_labeling import get_entities  # It takes over a second to import.

    # seqeval knows only the prefixes B, I, E and S, and takes any other first letter for a span's as well.
    spelled = {tag: role + tag[1:] for tag in set(scored) if tag and (role := schemes.role(tag)) != "O"}
    # It is slow, so of each run of words outside the spans it gets only the first.
    kept = [at for at, tag in enumerate(scored) if tag in spelled or scored[at - 1] in spelled]
    entities = get_entities([spelled.get(scored[at] or "", "O") for at in kept])
    return {(kind, kept[first], kept[last]) for kind, first, last in entities}


def _well_formed(tags: Sequence[str | None], scheme: str) -> list[str | None]:
    """The tags, with O in place of each span that the scheme would write otherwise."""
    if tags.count("O") == len(tags):
        return list(tags)
    kept, proper = list(tags), schemes.convert([tag or "O" for tag in tags], scheme)
    if kept != proper:
        for _, start, end in find_spans(tags):
            if kept[start:end] != proper[start:end]:
                kept[start:end] = ["O"] * (end - start)
    return kept


def rates(correct: int, expected: int, found: int) -> dict[str, float]:
    """Precision, recall and F1, with the counts that they come from."""
    return {
        "precision": _ratio(correct, found),
        "recall": _ratio(correct, expected),
        "f1": _ratio(2 * correct, expected + found),
        "gold": expected,
        "found": found,
        "correct": correct,
    }


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
