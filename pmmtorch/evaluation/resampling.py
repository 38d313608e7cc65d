"""Intervals and paired tests. Words of one sentence are not independent, so whole sentences are resampled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse, special

RESAMPLES = 1000
LEVEL = 0.95
MIN_UNITS = 10  # A score that rests on fewer sentences gets no interval.
BLOCK = 500  # A longer sequence is resampled in blocks of this length.

Interval = list[float] | None


def units(lengths: Sequence[int]) -> ndarray:
    """The sentence or block of each position, in the layout of `scores.flatten`."""
    sizes = np.asarray(lengths, dtype=np.int64) + 1
    offsets = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.cumsum((offsets % BLOCK == 0) & (offsets < np.repeat(sizes - 1, sizes))).clip(1) - 1


def resampled(counts: Any) -> ndarray:
    """Totals `[C,RESAMPLES]` of dense or sparse counts `[C,N]`, under fixed draws of the N units."""
    random, size = np.random.default_rng(0), counts.shape[1]
    counts = counts.astype(np.float64)
    draws = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(RESAMPLES))
    return np.column_stack([counts @ draw.astype(np.float64) for draw in draws])


def ratio(part: ndarray, whole: ndarray) -> ndarray:
    return np.divide(part, whole, out=np.zeros(whole.shape), where=whole > 0)


def intervals(correct: Any, gold: Any, found: Any) -> list[dict[str, Interval]]:
    """Percentile intervals of precision, recall and F1 for each row of three sparse counts `[G,N]`.

    Resampling cannot show the uncertainty of a score that never varies, such as 100%, so it gets None too.
    """
    answers: list[dict[str, Interval]] = [
        dict.fromkeys(("precision", "recall", "f1")) for _ in range(gold.shape[0])
    ]
    support = {
        name: (counts > 0).sum(1)
        for name, counts in (("precision", found), ("recall", gold), ("f1", gold + found))
    }
    kept = np.flatnonzero(support["f1"] >= MIN_UNITS)
    if not len(kept):
        return answers
    stacked = sparse.vstack([counts[kept] for counts in (correct, gold, found)], format="csr")
    hits, expected, given = np.split(resampled(stacked), 3)
    for name, whole in (("precision", given), ("recall", expected), ("f1", (expected + given) / 2)):
        ends = np.quantile(ratio(hits, whole), [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=1)
        for group, (low, high) in zip(kept, ends.T.tolist(), strict=True):
            if low < high and support[name][group] >= MIN_UNITS:
                answers[group][name] = [low, high]
    return answers


def estimate(by_seed: ndarray, draws: ndarray, support: int) -> dict[str, Any]:
    """A mean over seeds with its "interval", and "p", the two-sided p-value for a true mean of 0.

    The variance is that over test sentences plus that over seeds, and the law is Student's, with
    Satterthwaite's degrees of freedom. Noise that belongs to both is counted twice, to be safe.

    Args:
        by_seed: `[S]`, a score or a difference of two scores on the whole test set.
        draws: `[S,RESAMPLES]`, the same on each resampled test set.
        support: how many sentences bear on it. For a difference, those on which the two sides differ.
    """
    mean, seeds = float(by_seed.mean()), len(by_seed)
    by_test = variance = draws.mean(0).var(ddof=1)
    parts = [(by_test, max(support - 1, 1))]
    if seeds > 1:
        by_training = by_seed.var(ddof=1) / seeds
        variance = by_test + by_training
        # A few seeds may agree by luck, and would then seem not to matter: with two, false alarms would reach
        # 13%. So the degrees of freedom go by the upper quartile of what their variance may be.
        parts.append((by_training * (seeds - 1) / special.chdtri(seeds - 1, 0.75), seeds - 1))
    if variance < 1e-24:
        return {"mean": mean, "interval": None, "p": None if mean else 1.0}
    freedom = sum(part for part, _ in parts) ** 2 / sum(part**2 / degrees for part, degrees in parts)
    margin = float(special.stdtrit(freedom, (1 + LEVEL) / 2) * variance**0.5)
    p = float(2 * special.stdtr(freedom, -abs(mean) / variance**0.5))
    return {"mean": mean, "interval": [mean - margin, mean + margin], "p": p}


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjustment: those below α hold any false finding with a chance of at most α."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values, dtype=float)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist()
