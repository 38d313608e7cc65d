"""Group sentences of similar length, so that little of a batch is padding."""

import random
from collections.abc import Sequence


def length_batches(lengths: Sequence[int], words: int, rng: random.Random) -> list[list[int]]:
    """Sentence indices, each once, in shuffled batches of about `words` words, padding included.

    Equal batches give every word the same weight in a mean loss. A longer sentence gets a batch to itself.
    The batches' sizes depend on `lengths` alone, so every epoch has as many steps.
    """
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: (lengths[index], rng.random())):
        if not batches or len(batches[-1]) * lengths[index] >= words:
            batches.append([])
        batches[-1].append(index)
    rng.shuffle(batches)
    return batches
