"""Where a restart begins: cluster the positions into states, and count as if that guess were nearly right.

States differ in level, in spread or in how they move, and last for any time. So each restart describes a
position by a window of another width around it.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from pmmtorch.em.corpus import Corpus
from pmmtorch.em.steps import Guess, Steps
from pmmtorch.nets import Bigram, Gaussian
from pmmtorch.nets.estimation import _clusters as clusters

_WINDOWS = (1, 9, 33, 3, 1, 17, 129, 5)
_SYMBOL_FEATURES = 32
_TRUST = 8.0  # In nats, for the guessed state of a vector; a symbol's gets a third.
_UNLABELLED = 1e-3  # The weight of a guessed position, for a tag that has labelled ones.
_FLAT_DURATIONS = 5


def begin(steps: Steps, corpus: Corpus, restart: int, tie_latent: bool) -> None:
    """Move flat laws to a start, drawing on torch's global generator."""
    steps.maximise(steps.expect(_guess(steps, corpus, restart, tie_latent)).counts[:2])
    # A length that the first counts miss would hardly come back, so the other laws settle first.
    for _ in range(_FLAT_DURATIONS if steps.lengths else 0):
        steps.maximise(steps.expect().counts[:2])


def _guess(steps: Steps, corpus: Corpus, restart: int, tie_latent: bool) -> Guess:
    allowed, model = corpus.allowed, steps.head.observation_model
    shape = num_tags, num_latent, components = (
        len(steps.head.labels),
        steps.head.num_latent,
        steps.emitter.components,
    )
    # A Bigram learns nothing from a guess that reads one symbol: that is already a fixed point of EM.
    windows = [width for width in _WINDOWS if width > 1 or not isinstance(model, Bigram)]
    window = windows[restart % len(windows)]
    trust = torch.full((3,), _TRUST if isinstance(model, Gaussian) else _TRUST / 3, dtype=torch.float64)

    def describe(width: int) -> Tensor:
        features = _describe(steps, corpus, width)
        if restart >= 3 and width == 1 and isinstance(model, Gaussian):
            # By rank, or k-means would always split a wide state before it parted two narrow ones.
            columns = features.T.contiguous()
            features = torch.searchsorted(columns.sort().values, columns).T.double()
        return features * (torch.randn(features.shape[1]) / 2).exp() if restart >= 3 else features

    features = describe(window)
    tags = clusters(features, num_tags)
    is_labelled, has_labels = (
        torch.zeros(len(tags), dtype=torch.bool),
        torch.zeros(num_tags, dtype=torch.bool),
    )
    if allowed is not None:
        is_labelled, tags = ~allowed.all(1), _named(tags, allowed)
        has_labels = allowed[allowed.sum(1) == 1].any(0)
        apart = allowed.double().T @ (~allowed).double()
        if restart == 0 and int(((apart + apart.T) == 0).sum()) == num_tags:
            trust[0] = 0  # The labels tell all tags apart, so the first restart goes by them alone.
    latent = component = torch.zeros_like(tags)
    if num_latent > 1:  # States that emit alike differ only in how they move.
        latent = _split(describe(4 * window + 13) if tie_latent else features, tags, num_latent)
    if components > 1:
        component = _split(describe(1), tags if tie_latent else tags * num_latent + latent, components)

    def guess(places: Tensor) -> tuple[Tensor, Tensor]:
        levels = zip((tags, latent, component), shape, trust, strict=True)
        first, second, third = (F.one_hot(ids[places], size) * nats for ids, size, nats in levels)
        scores = (first[..., None] + second[:, :, None]).flatten(2)[..., None] + third[:, :, None]
        is_doubtful = ~is_labelled[places, None] & has_labels.repeat_interleave(num_latent)
        return scores[:, :, None], torch.where(is_doubtful, _UNLABELLED, 1.0)[:, :, None, :, None]

    return guess


def _named(groups: Tensor, allowed: Tensor) -> Tensor:
    """Give each cluster the tag that suits it, and each position a tag that it allows."""
    from scipy.optimize import linear_sum_assignment

    size = allowed.shape[1]
    votes = torch.zeros(size, size).index_add_(0, groups, allowed / allowed.sum(1, keepdim=True) - 1 / size)
    tags = torch.from_numpy(linear_sum_assignment(votes.numpy(), maximize=True)[1])[groups]
    return tags.where(allowed.gather(1, tags[:, None])[:, 0], allowed.byte().argmax(1))


def _split(features: Tensor, groups: Tensor, count: int) -> Tensor:
    """Each position's cluster within its group."""
    parts = torch.zeros_like(groups)
    for group in groups.unique():
        parts[groups == group] = clusters(features[groups == group], count)
    return parts


def _describe(steps: Steps, corpus: Corpus, window: int) -> Tensor:
    """Features `[N,...]` in which positions of one state are likely to be close."""
    ends = corpus.lengths.cumsum(0).repeat_interleave(corpus.lengths)
    starts, places = ends - corpus.lengths.repeat_interleave(corpus.lengths), torch.arange(len(ends))
    low, high = (places - window // 2).maximum(starts), (places + window // 2 + 1).minimum(ends)
    before, after = (places - 1).maximum(starts), (places + 1).minimum(ends - 1)

    def around(values: Tensor) -> Tensor:
        sums = F.pad(values.double().cumsum(0), (0, 0, 1, 0))
        return (sums[high] - sums[low]) / (high - low)[:, None]

    if isinstance(model := steps.head.observation_model, Gaussian):
        vectors = torch.from_numpy(steps.emitter.vectors).contiguous()
        if window == 1:
            return vectors
        level, least = around(vectors), model.min_scale**2
        spread = around((vectors - level).square()).clamp(min=0)
        noise = spread.mean(0) + least
        roughness = around((vectors - vectors[before]).square()).clamp(min=0)
        return torch.cat(
            [level / noise.sqrt(), *((x / noise + 0.01).log() / 2 for x in (spread, roughness))], 1
        )

    size, symbols = model.vocab_size, corpus.values
    codes = torch.eye(size) if size <= _SYMBOL_FEATURES else torch.randn(size, _SYMBOL_FEATURES)
    if window > 1:
        return around(codes[symbols])
    company = torch.zeros(size, 2, codes.shape[1])  # Symbols with like neighbours are alike.
    for side, neighbours in enumerate((before, after)):
        company[:, side].index_add_(0, symbols, codes[symbols[neighbours]])
    return F.normalize(company.flatten(1))[symbols]
