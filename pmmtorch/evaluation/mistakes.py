"""What went wrong: the kind of each mistake, and the worst ones in their sentences.

Positions are those of `scores.flatten`, and an item is (label, first position, last position).
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

Item = tuple[str, int, int]

KINDS = ("boundary", "type", "both", "missed", "spurious")
EXAMPLES = 30
_CONTEXT = 12  # words shown on either side of a mistake, and at most within it
_CHARACTERS = 40


class Mistake(NamedTuple):
    """A gold item that was not found, with the predicted one nearest to it; or a spurious prediction."""

    kind: str
    gold: Item | None
    found: Item | None

    @property
    def positions(self) -> range:
        sides = [item for item in (self.gold, self.found) if item]
        return range(min(item[1] for item in sides), max(item[2] for item in sides) + 1)


def classify(expected: set[Item], found: set[Item]) -> list[Mistake]:
    """One mistake for each gold item that was not found, and for each predicted one that touches no gold."""
    guesses = sorted(found - expected, key=lambda item: item[1])
    firsts, lasts = [item[1] for item in guesses], [item[2] for item in guesses]
    mistakes, touched = [], set()
    for gold in sorted(expected - found, key=lambda item: item[1]):
        near = guesses[bisect_left(lasts, gold[1]) : bisect_right(firsts, gold[2])]
        touched.update(near)
        if not near:
            mistakes.append(Mistake("missed", gold, None))
        elif near[0][1:] == gold[1:]:
            mistakes.append(Mistake("type", gold, near[0]))
        elif alike := [item for item in near if item[0] == gold[0]]:
            mistakes.append(Mistake("boundary", gold, alike[0]))
        else:
            mistakes.append(Mistake("both", gold, near[0]))
    return mistakes + [Mistake("spurious", None, item) for item in guesses if item not in touched]


def examples(
    mistakes: list[Mistake],
    words: Sequence[Any],
    starts: Sequence[int],
    confidences: Sequence[Any] | None,
    is_wrong: Sequence[bool],
) -> list[dict[str, Any]]:
    """The most confident mistakes or, without confidences, the commonest. Equal ones are shown once.

    Args:
        starts: the first position of each sentence, and then the number of positions.
    """

    def confidence(mistake: Mistake) -> float | None:
        if confidences is None:
            return None
        wrong = [at for at in mistake.positions if is_wrong[at]] or mistake.positions
        return min(confidences[at] for at in wrong)

    def shown(first: int, stop: int) -> list[str]:
        kept = [clip(word) for word in words[first : min(stop, first + _CONTEXT)]]
        return kept + ["…"] * (stop > first + _CONTEXT)

    def side(item: Item | None) -> tuple[str, str] | None:
        return item and (item[0], " ".join(shown(item[1], item[2] + 1)))

    keys = [(side(one.gold), side(one.found)) for one in mistakes]
    times = Counter(keys)
    ranks = [(confidence(one) or 0, times[key]) for one, key in zip(mistakes, keys, strict=True)]
    chosen: dict[Any, Mistake] = {}
    for index in sorted(range(len(mistakes)), key=ranks.__getitem__, reverse=True):
        if len(chosen) < EXAMPLES:
            chosen.setdefault(keys[index], mistakes[index])

    rows = []
    for key, mistake in chosen.items():
        first, stop = mistake.positions.start, mistake.positions.stop
        number = bisect_right(starts, first)
        opening = max(starts[number - 1], first - _CONTEXT)
        gold, predicted = (pair and {"label": pair[0], "text": pair[1]} for pair in key)
        rows.append(
            {
                "kind": mistake.kind,
                "sentence": number,
                "word": first - starts[number - 1] + 1,
                "before": ["…"] * (opening > starts[number - 1]) + shown(opening, first),
                "within": shown(first, stop),
                "after": shown(stop, starts[number] - 1),
                "gold": gold,
                "predicted": predicted,
                "confidence": confidence(mistake),
                "times": times[key],
            }
        )
    return rows


def clip(text: str) -> str:
    return text if len(text) <= _CHARACTERS else f"{text[: _CHARACTERS - 1]}…"
