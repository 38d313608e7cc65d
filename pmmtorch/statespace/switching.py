"""`Switching`: a linear model for each regime of a Markov chain, with Rao-Blackwellised particles."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from . import inputs, kalman
from . import particles as smc
from .gaussian import apply, identity, kalman_step, mixture, normal, root, update
from .linear import LinearGaussian
from .model import Model, SwitchingEstimate
from .system import System

_CHUNK = 1 << 22
"""How many entries of per-path matrices the smoother holds at once."""


class _Cloud(NamedTuple):
    """The particles at one step. Each is a history of regimes, with the Kalman filter that it implies."""

    mean: Tensor  # [B,P,D]
    covariance: Tensor  # [B,P,D,D]
    regime: Tensor  # [B,P]
    parents: Tensor  # [B,P]
    log_weights: Tensor  # [B,P]


class Switching(Model):
    """A Markov chain of regimes `r[t]`, where `models[r[t]]` makes the move into step t, or draws step 0.

    Args:
        models: K `LinearGaussian` models of the same sizes.
        switch: [K,K], the probabilities of the regimes' moves, indexed [from, to].
        start: [K], the probabilities of the first regime. Uniform by default.
    """

    def __init__(self, models: Sequence[LinearGaussian], switch: Tensor, start: Tensor | None = None) -> None:
        self.models = tuple(models)
        if not self.models or not all(isinstance(model, LinearGaussian) for model in self.models):
            raise TypeError("models must be a sequence of one or more LinearGaussian models")
        first, K = self.models[0], len(self.models)
        if len({(model.size, model.hidden_size, model.auxiliary_size) for model in self.models}) > 1:
            raise ValueError(f"the regimes' models must have the same sizes, got {list(self.models)}")
        inputs.tensors(**{f"models[{k}]": model.system.mean for k, model in enumerate(self.models)})
        rows = {
            f"models[{k}]": model.system.mean.expand(model.batch_size, -1)
            for k, model in enumerate(self.models)
        }
        mean = first.system.mean.expand(inputs.rows(rows), -1)
        dtype = inputs.result_dtype(model.dtype for model in self.models)
        super().__init__({"mean": mean}, dtype, first.hidden_size, first.auxiliary_size)
        self.max_steps = min((model.max_steps for model in self.models if model.max_steps), default=None)
        start = _log_law("start", [1 / K] * K if start is None else start, (K,), mean)
        self._log_switch = torch.cat(
            [_log_law("switch", switch, (K, K), mean), start[None]]
        )  # K is "before step 0"

    def _into(self, t: int, rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """The transition, noise and offset into step t, as [rows,K,...]."""
        parts = zip(*(model.system.into(t) for model in self.models), strict=True)
        transition, noise, offset = (
            torch.stack([x.expand(rows, *x.shape[1:]) for x in part], 1) for part in parts
        )
        return transition, noise, offset

    def sample(
        self, steps: int, shape: Sequence[int] = (), generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Draw the regimes [*shape,steps], x and y. Batched parameters add an axis B after `shape`."""
        self._reach(inputs.count("steps", steps))
        B, P, path = self.batch_size, math.prod(shape), []
        z = self._like.new_zeros(B, P, self.size)
        regime = z.new_full((B, P), len(self.models), dtype=torch.int64)
        for t in range(steps):
            regime = smc.systematic(self._log_switch[regime.flatten()].exp(), 1, generator).view(B, P)
            transition, noise, offset = self._into(t, B)
            transition, factor, offset = (smc.take(x, regime) for x in (transition, root(noise), offset))
            z = apply(transition, z) + offset + apply(factor, normal(z.shape, z, generator))
            path.append((regime, z))
        regimes, z = (torch.stack(x, 2).transpose(0, 1) for x in zip(*path, strict=True))
        shape = (*shape, *[B] * (B > 1), steps)
        return regimes.reshape(shape), *self._split(z.reshape(*shape, self.size))

    def _clouds(
        self, y: Tensor, seen: Tensor, count: int, generator: torch.Generator | None
    ) -> Iterator[tuple[_Cloud, _Cloud, Tensor]]:
        """At each step: every particle under every regime, the `count` that survive, and log p of its y."""
        (B, T, _), K, D, count = y.shape, len(self.models), self.size, inputs.count("particles", count)
        before = y.new_full((B, 1), K, dtype=torch.int64)
        cloud = _Cloud(y.new_zeros(B, 1, D), y.new_zeros(B, 1, D, D), before, before, y.new_zeros(B, 1))
        for t in range(T):
            transition, noise, offset = (x[:, None] for x in self._into(t, B))
            mean, fit, change = kalman_step(
                (transition, noise, offset), cloud.mean[:, :, None], cloud.covariance[:, :, None],
                y[:, t, None, None], seen[:, t, None, None],
            )  # fmt: skip
            prior = cloud.log_weights[..., None] + self._log_switch[cloud.regime]
            kalman.require_density(change.singular & prior.isfinite(), t)
            log_weights, log_prob = smc.normalise((prior + fit).flatten(1), t)
            index = torch.arange(log_weights.shape[1], device=y.device).expand(B, -1)
            grown = _Cloud(
                mean.flatten(1, 2), change.covariance.flatten(1, 2), index % K, index // K, log_weights
            )
            index, log_weights = smc.prune(log_weights, count, generator)
            cloud = _Cloud(*(smc.take(x, index) for x in grown[:4]), log_weights)  # type: ignore[call-arg]
            yield grown, cloud, log_prob

    def particle_filter(
        self, y: Tensor, particles: int = 200, generator: torch.Generator | None = None
    ) -> SwitchingEstimate:
        """The regime and x at each step, given `y[:t+1]`. It is exact while `particles` is at least K^t."""
        y, seen, dtype = self._read_masked(y)
        n, rows = self.hidden_size, []
        for cloud, _, log_prob in self._clouds(y, seen, particles, generator):
            weights = cloud.log_weights.exp()
            moments = mixture(weights, cloud.mean[..., :n], cloud.covariance[..., :n, :n])
            regimes = weights.unflatten(1, (-1, len(self.models))).sum(1)
            rows.append((*moments, log_prob, smc.effective_size(weights), regimes))
        mean, covariance, log_prob, size, regimes = (torch.stack(x, 1) for x in zip(*rows, strict=True))
        return SwitchingEstimate(*(x.to(dtype) for x in (mean, covariance, log_prob.sum(1), size, regimes)))

    @torch.no_grad()
    def particle_smooth(
        self, y: Tensor, particles: int = 200, generator: torch.Generator | None = None
    ) -> SwitchingEstimate:
        """The regime and x at each step, given all of y. It records no gradient.

        Paths of regimes are simulated backwards with x integrated out, and each is then smoothed exactly.
        """
        y, seen, dtype = self._read_masked(y)
        clouds, log_probs = zip(
            *(step[1:] for step in self._clouds(y, seen, particles, generator)), strict=True
        )
        future = _Future(len(y), particles, self._like)

        def score(t: int, chosen: Tensor, candidates: Tensor) -> Tensor | None:
            regime = smc.take(clouds[t + 1].regime, chosen)
            mean, covariance, before = (smc.take(x, candidates) for x in clouds[t][:3])
            moves = self._into(t + 1, len(y))
            if not future.extend(moves, regime, y[:, t + 1], seen[:, t + 1], mean[:, :, 0]):
                return None
            return self._log_switch[before, regime[..., None]] + future.log_prob(mean, covariance)

        path = smc.trace(
            [c.log_weights for c in clouds], [c.parents for c in clouds], particles, score, generator
        )
        steps = list(zip(clouds, path, strict=True))
        regimes = torch.stack([smc.take(cloud.regime, index) for cloud, index in steps], 2)
        size = torch.stack(
            [smc.effective_size(smc.shares(index, cloud.log_weights)) for cloud, index in steps], 1
        )
        moves = [
            torch.stack(x, 1)
            for x in zip(*(self._into(t, self.batch_size) for t in range(len(steps))), strict=True)
        ]
        rows = [
            self._smooth_paths([x[b % len(x)] for x in moves], regimes[b], y[b], seen[b])
            for b in range(len(y))
        ]
        mean, covariance, shares = (torch.stack(x) for x in zip(*rows, strict=True))
        log_prob = torch.stack(log_probs).sum(0)
        return SwitchingEstimate(*(x.to(dtype) for x in (mean, covariance, log_prob, size, shares)))

    def _smooth_paths(
        self, moves: list[Tensor], regimes: Tensor, y: Tensor, seen: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One row's mean, covariance and regime probabilities, from moves [T,K,...] and paths [P,T]."""
        paths, counts = regimes.unique(dim=0, return_counts=True)
        T, n, parts = len(y), self.hidden_size, []
        size, steps, later = (
            max(_CHUNK // (T * self.size**2), 1),
            torch.arange(T, device=y.device),
            min(T - 1, 1),
        )
        for chunk, weights in zip(
            paths.split(size), (counts.to(y.dtype) / len(regimes)).split(size), strict=True
        ):
            transition, noise, offset = (x[steps[later:], chunk[:, later:]] for x in moves)
            system = System(transition, noise, offset, moves[2][0, chunk[:, 0]], moves[1][0, chunk[:, 0]])
            problem = kalman.pose(system, y.expand(len(chunk), -1, -1), None if seen.all() else seen[None])
            mean, covariance, _ = kalman.moments(problem, y.dtype, smooth=True)
            mean, covariance = mean[..., :n].transpose(0, 1), covariance[..., :n, :n].transpose(0, 1)
            parts.append((weights.sum().expand(T), *mixture(weights / weights.sum(), mean, covariance)))
        shares = one_hot(regimes, len(self.models)).to(y.dtype).mean(0)
        return *mixture(*(torch.stack(x, 1) for x in zip(*parts, strict=True))), shares


class _Future:
    """For each path, `exp(dᵀ shift - dᵀ information d / 2)`: the density of the later y given z.

    `d = z - centre`. Far from the origin, the squares of z itself would cancel and leave only rounding.
    """

    def __init__(self, rows: int, paths: int, like: Tensor) -> None:
        D = like.shape[-1]
        self.information, self.shift = like.new_zeros(rows, paths, D, D), like.new_zeros(rows, paths, D)
        self.centre, self.eye, self.exists = self.shift, identity(D, like), True

    def extend(
        self, moves: tuple[Tensor, Tensor, Tensor], regime: Tensor, y: Tensor, seen: Tensor, centre: Tensor
    ) -> bool:
        """Go back over one move and its y. False once some y has had no density given the z before it."""
        change, m = update(moves[1], seen[:, None]), y.shape[1]
        self.exists = self.exists and not change.singular.any()
        reads, innovation = change.whiten @ moves[0][..., -m:, :], change.innovation(moves[2], y[:, None])
        closed, offset = moves[0] - change.gain @ reads, moves[2] + apply(change.gain, innovation)
        reads, innovation, closed, offset, noise = (
            smc.take(x, regime) for x in (reads, innovation, closed, offset, change.covariance)
        )
        innovation, offset = innovation - apply(reads, centre), offset + apply(closed, centre) - self.centre
        both = torch.cat([self.information, (self.shift - apply(self.information, offset))[..., None]], -1)
        both = closed.mT @ torch.linalg.solve(self.eye + self.information @ noise, both)
        self.information = both[..., :-1] @ closed + reads.mT @ reads
        self.shift, self.centre = both[..., -1] + apply(reads.mT, innovation), centre
        return self.exists

    def log_prob(self, mean: Tensor, covariance: Tensor) -> Tensor:
        """The log of its mean under each candidate Gaussian [B,paths,C,...], up to a path's constant."""
        information, shift = self.information[:, :, None], self.shift[:, :, None]
        mean = mean - self.centre[:, :, None]
        slope = shift - apply(information, mean)
        lu, pivots = torch.linalg.lu_factor(self.eye + covariance @ information)
        step = torch.linalg.lu_solve(lu, pivots, covariance @ slope[..., None])[..., 0]
        return ((shift + slope) * mean + slope * step - lu.diagonal(0, -2, -1).abs().log()).sum(-1) / 2


def _log_law(name: str, value: Tensor | list[float], shape: tuple[int, ...], like: Tensor) -> Tensor:
    law = inputs.tensor(value, like.device).to(like)
    if law.shape != shape:
        raise ValueError(
            f"{name} must have shape {list(shape)} for {shape[0]} regimes, got {list(law.shape)}"
        )
    if not ((law >= 0).all() and ((law.sum(-1) - 1).abs() < 1e-4).all()):
        raise ValueError(f"{name} must hold probabilities that sum to 1 on its last axis, got {law.tolist()}")
    return law.where(law > 0, 1).log().where(law > 0, -math.inf).log_softmax(-1)
