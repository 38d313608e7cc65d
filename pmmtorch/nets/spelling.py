"""The word model's law of unseen words, estimated from the counts of word types."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pmmtorch.vocabulary import Lexicon

_PRIORS = (2, 4, 8, 16, 32, 64, 128, 256)


def suffix_law(lexicon: Lexicon, counts: Tensor) -> Tensor:
    """`log q(suffix | tag)` from counts `[suffixes, K]`. Its tags lean on those of the next shorter.

    How far they lean is chosen by leaving each word out in turn, as languages and tasks differ widely in it.
    """
    parents = np.array([lexicon.split(suffix[1:])[1] for suffix in lexicon.suffixes])
    lengths = np.array([len(suffix) for suffix in lexicon.suffixes])
    own, below = counts.numpy(), counts.numpy().copy()
    for length in range(lengths.max(), 0, -1):
        np.add.at(below, parents[lengths == length], below[lengths == length])

    def tag_shares(prior: float, left_out: int) -> np.ndarray:
        def smooth(seen: np.ndarray, guess: np.ndarray) -> np.ndarray:
            total = (seen.sum(1, keepdims=True) - left_out).clip(0)
            return ((seen - left_out).clip(0) + prior * guess) / (total + prior)

        shares = np.full_like(own, 1 / own.shape[1])
        for length in range(lengths.max() + 1):
            shares[lengths == length] = smooth(below[lengths == length], shares[parents[lengths == length]])
        return smooth(own, shares)

    best = max(_PRIORS, key=lambda prior: (own * np.log(tag_shares(prior, 1))).sum())
    joint = tag_shares(best, 0) * (own.sum(1, keepdims=True) + 0.1)
    return F.normalize(torch.from_numpy(joint), p=1, dim=0).log()


def stem_law(counts: Tensor, prior: float) -> Tensor:
    """`log q(character | previous character, tag)` from counts `[previous, character, K]`."""
    overall = F.normalize(counts.sum((0, 2), keepdim=True) + 0.5, p=1, dim=1)
    common = F.normalize(counts.sum(2, keepdim=True) + 10 * overall, p=1, dim=1)
    return F.normalize(counts + prior * common, p=1, dim=1).log()
