"""Group sentences of similar length, so that little of a batch is padding."""

import random
from collections.abc import Sequence

MAX_PADDED_WORDS = 8192


def length_batches(lengths: Sequence[int], batch_size: int, rng: random.Random) -> list[list[int]]:
    """Sentence indices, each once, in shuffled batches of at most `batch_size`.

    A batch of very long sentences is cut short at `MAX_PADDED_WORDS`. The batches' sizes depend on `lengths`
    alone, so every epoch has as many steps.
    """
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: (lengths[index], rng.random())):
        if not batches or len(batches[-1]) >= min(batch_size, MAX_PADDED_WORDS // max(lengths[index], 1)):
            batches.append([])
        batches[-1].append(index)
    rng.shuffle(batches)
    return batches
