"""Heads of every family that EM fits, and data simulated with NumPy alone."""

import numpy as np
import torch

from pmmtorch import HMM, PMC
from pmmtorch.nets import Bigram, Categorical, Gaussian

SYMBOLS, SIZE = 4, 2

LAWS = {
    "table": (HMM, lambda: Categorical(SYMBOLS)),
    "diagonal": (HMM, lambda: Gaussian(SIZE)),
    "full": (HMM, lambda: Gaussian(SIZE, covariance="full")),
    "mixture": (HMM, lambda: Gaussian(SIZE, components=2)),
    "autoregressive": (HMM, lambda: Gaussian(SIZE, order=2)),
    "table-pmc": (PMC, lambda: Bigram(SYMBOLS)),
    "plain-pmc": (PMC, lambda: Gaussian(SIZE, order=1)),
    "pairwise": (PMC, lambda: Gaussian(SIZE, order=1, pairwise=True, covariance="full")),
    "pairwise-mixture": (PMC, lambda: Gaussian(SIZE, pairwise=True, components=2)),
}
CHAINS = {"markov": {}, "triplet": {"num_latent": 2}, "semi": {"max_duration": 3}}


def make_head(law, labels=3, **options):
    kind, model = LAWS[law]
    torch.manual_seed(0)
    return kind(None, labels, observation_model=model(), **options).double()


def draw(rng, probabilities):
    return int(np.searchsorted(np.cumsum(probabilities), rng.random() * np.sum(probabilities)))


def markov_path(rng, moves, length, first=None):
    path = [int(rng.integers(len(moves))) if first is None else first]
    while len(path) < length:
        path.append(draw(rng, moves[path[-1]]))
    return np.array(path)


def sticky(size, stay):
    return np.where(np.eye(size, dtype=bool), stay, (1 - stay) / (size - 1))


def ragged(law, rows=12, length=30, seed=0):
    """Padded observations, a mask with holes and an empty row, and the true tags."""
    rng = np.random.default_rng(seed)
    tags = np.stack([markov_path(rng, sticky(3, 0.7), length) for _ in range(rows)])
    mask = (rng.random(tags.shape) < 0.9) & (np.arange(length) < rng.integers(2, length + 1, (rows, 1)))
    mask[1] = False
    if law.startswith("table"):
        values = np.where(rng.random(tags.shape) < 0.6, tags, rng.integers(SYMBOLS, size=tags.shape))
        values[~mask] = -7
    else:
        values = 50 + (2.0 * tags[..., None] + rng.normal(size=(*tags.shape, SIZE))) * [1, 0.01]
        values[~mask] = np.nan
    return torch.from_numpy(values), torch.from_numpy(mask), torch.from_numpy(tags)


def falls(history):
    """The largest drop from one step to the next, relative to the value."""
    return max(0.0, *((a - b) / abs(a) for a, b in zip(history, history[1:], strict=False)))
