"""A first estimate of normal laws from partly labelled vectors, for training to start from."""

from __future__ import annotations

import itertools
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

_CLUSTERED = 20_000  # k-means finds its centres on at most this many vectors.


class Sample(NamedTuple):
    """All positions of a corpus in order, in standard units."""

    vectors: Tensor  # [N,F]
    past: Tensor  # [N,P]
    is_first: Tensor  # [N]
    tags: Tensor  # [N], negative where unknown


class _Normal(NamedTuple):
    mean: Tensor
    covariance: Tensor
    slopes: Tensor


def first_estimate(
    sample: Sample, shape: tuple[int, int, int], pairwise: bool, is_full: bool, floor: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The fields of a `Law`, for `shape` = (tags, latent states of a tag, components of a state)."""
    vectors, past, is_first, _ = sample
    size, states, components = vectors.shape[1], shape[0] * shape[1], shape[2]
    groups = _groups(sample, shape)
    previous = (groups // components).roll(1)
    spread = torch.eye(size) if is_full else torch.ones(size)
    overall = _Normal(vectors.new_zeros(size), spread.double(), past.new_zeros(size, past.shape[1]))

    def regress(chosen: Tensor, parent: _Normal, least: int = 1) -> _Normal:
        return _regress(vectors[chosen], past[chosen], parent, floor) if len(chosen) >= least else parent

    columns = []
    for group in range(states * components):
        members = (groups == group).nonzero()[:, 0]
        alone = overall
        if len(members):
            alone = _regress(vectors[members], past[members, :0], overall, floor)._replace(
                slopes=overall.slopes
            )
        members = members[~is_first[members]]
        later = [regress(members, alone)] if pairwise or past.shape[1] else []
        if pairwise:
            least = 5 * (past.shape[1] + 1)
            later = [regress(members[previous[members] == i], later[0], least) for i in range(states)]
        columns.append([*later, alone])
    laws = list(itertools.chain(*zip(*columns, strict=True)))
    parts = [torch.stack(part).unflatten(0, (-1, states, components)) for part in zip(*laws, strict=True)]
    counts = groups[groups >= 0].bincount(minlength=states * components).view(states, components) + 1.0
    return parts[0], parts[1], parts[2], counts.expand(len(parts[0]), -1, -1)


def _groups(sample: Sample, shape: tuple[int, int, int]) -> Tensor:
    """Each vector's state and component as one number; negative for one that is left out."""
    vectors, tags, splits = sample.vectors, sample.tags.clone(), shape[1] * shape[2]
    missing = torch.tensor(sorted(set(range(shape[0])) - set(tags.unique().tolist())))
    if len(missing) and (is_unknown := tags < 0).any():
        tags[is_unknown] = missing[_clusters(vectors[is_unknown], len(missing))]
    groups = tags * splits
    for tag in range(shape[0] if splits > 1 else 0):
        groups[tags == tag] += _clusters(vectors[tags == tag], splits)
    return groups


def _clusters(vectors: Tensor, count: int) -> Tensor:
    if count == 1 or len(vectors) <= count:
        return torch.arange(len(vectors)) % count
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    means = KMeans(count, n_init=4, random_state=int(torch.randint(2**31, ())))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Fewer distinct vectors than clusters.
        means.fit(vectors[torch.randperm(len(vectors))[:_CLUSTERED]].numpy())
    return torch.from_numpy(means.predict(vectors.numpy())).long()


def _regress(vectors: Tensor, past: Tensor, parent: _Normal, floor: float) -> _Normal:
    """Least squares that leans on `parent` as on a few more vectors, in a way that no scale affects."""
    (count, size), width = vectors.shape, past.shape[1]
    middle, before = vectors.mean(0), past.mean(0)
    vectors, past = vectors - middle, past - before
    gram = past.T @ past
    prior = (gram.diagonal() * width / count**2 + floor**2).diag()
    slopes = torch.linalg.solve(gram + prior, past.T @ vectors + prior @ parent.slopes[:, :width].T).T
    residuals, free = vectors - past @ slopes.T, max(count - 1 - width, 0)

    is_full = parent.covariance.dim() == 2
    own = (residuals.square().sum(0) / max(free, 1)).clamp(min=floor**2)
    inherited = parent.covariance.diagonal() if is_full else parent.covariance
    covariance = ((free * own.log() + inherited.log()) / (free + 1)).exp()
    if is_full:
        units = residuals / own.sqrt()
        correlation = (units.T @ units / (free + size)).fill_diagonal_(1)
        covariance = correlation * torch.outer(covariance, covariance).sqrt()
    return _Normal(middle - slopes @ before, covariance, slopes)
