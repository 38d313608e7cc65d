"""A simulated recording with three regimes, and its files."""

import numpy as np

NAMES = ("rest", "run", "walk")
MEANS = np.array([[0.0, 0.0], [2.0, 0.0], [0.0, 2.0]])


def recordings(count=12, length=60, seed=0):
    """Sequences `[T,2]` on a large offset and unlike scales, and their tags. Noise blurs single steps."""
    rng = np.random.default_rng(seed)
    states = rng.integers(3, size=(count, length // 15)).repeat(15, 1)
    vectors = (MEANS[states] + rng.normal(size=(*states.shape, 2))) * [0.01, 50] + [1000, -3]
    return list(vectors.round(6)), [[NAMES[state] for state in row] for row in states]


def as_csv(sequences, tag_lists):
    rows = [
        f"{number},{at / 10},{x!r},{y!r},{tag or ''}"
        for number, pair in enumerate(zip(sequences, tag_lists, strict=True))
        for at, ((x, y), tag) in enumerate(zip(pair[0].tolist(), pair[1], strict=True))
    ]
    return "\n".join(["recording,time,x,y,label", *rows, ""])


def accuracy(predicted, gold):
    return np.mean(np.concatenate(predicted) == np.concatenate(gold))
