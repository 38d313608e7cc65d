"""`Nonlinear`: pairwise and triplet chains with Gaussian noise, by linearisation and by particles."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from . import forms, inputs, kalman
from . import particles as smc
from .gaussian import apply, identity, kalman_step, mixture, normal, root, symmetric, update, variances
from .linear import LinearGaussian
from .model import Estimate, Model, ParticleEstimate
from .system import at

Function = Callable[[Tensor, int], Tensor]


class _Cloud(NamedTuple):
    """The particles at one step."""

    z: Tensor  # [B,P,D]
    log_weights: Tensor  # [B,P], normalised
    parents: Tensor  # [B,P]
    log_prob: Tensor  # [B], of this step's y given the earlier ones


class Nonlinear(Model):
    """`z[t+1] = transition(z[t], t) + N(0, noise[t])` and `z[0] ~ N(mean, covariance)`, where `z = (x, y)`.

    The functions take [B,P,size] for any number P of points, in the dtype of the parameters, and must treat
    each point on its own. In `y` [B,T,m], NaN marks a missing value.

    Args:
        transition: `(z, t)` to [B,P,D].
        noise: as for `LinearGaussian`, or a function from `(z, t)` to [B,P,D,D].
        mean: [D] or [B,D].
        covariance: [D,D] or [B,D,D].
        hidden_size: the size n of x.
        observation: `(x, t)` to [B,P,m], added to `y[t]` once `x[t]` is drawn, at step 0 too.
        auxiliary_size: for a triplet chain `z = (x, r, y)`, the size of r. `observation` then reads (x, r).
    """

    def __init__(
        self,
        transition: Function,
        noise: Tensor | Function,
        mean: Tensor,
        covariance: Tensor,
        hidden_size: int,
        *,
        observation: Function | None = None,
        auxiliary_size: int = 0,
    ) -> None:
        if not callable(transition) or not (observation is None or callable(observation)):
            raise TypeError("transition and observation must be functions of a tensor and the step")
        given = inputs.tensors(mean=mean, covariance=covariance, noise=None if callable(noise) else noise)
        D = inputs.last_size("mean", given["mean"])
        values = {
            name: inputs.parameter(name, x, *[D] * (1 if name == "mean" else 2)) for name, x in given.items()
        }
        super().__init__(
            values, inputs.result_dtype(x.dtype for x in given.values()), hidden_size, auxiliary_size
        )
        self._transition, self._observation, self._noise = transition, observation, values.get("noise", noise)
        self._mean, self._covariance = values["mean"], values["covariance"]

    @classmethod
    def classical(
        cls,
        transition: Function,
        noise: Tensor,
        observation: Function,
        observation_noise: Tensor,
        mean: Tensor,
        covariance: Tensor,
    ) -> Self:
        """The state-space model, from `x[0] ~ N(mean, covariance)`.

        x[t+1] = transition(x[t], t) + N(0, noise[t])
        y[t] = observation(x[t], t) + N(0, observation_noise[t])
        """
        given = inputs.tensors(
            noise=noise, observation_noise=observation_noise, mean=mean, covariance=covariance
        )
        n, m = (inputs.last_size(name, given[name]) for name in ("mean", "observation_noise"))
        like = given["mean"]
        blind = forms.classical(
            given | {"transition": like.new_zeros(n, n), "observation": like.new_zeros(m, n)}
        )
        dtype = inputs.result_dtype(x.dtype for x in given.values())
        blind = {name: blind[name].to(dtype) for name in ("noise", "mean", "covariance")}

        def paired(z: Tensor, t: int) -> Tensor:
            return pad(_call("transition", transition, z[..., :n], t, dtype, n), (0, m))

        model = cls(paired, blind["noise"], blind["mean"], blind["covariance"], n, observation=observation)
        if forms.ends_at_two(given):
            model.max_steps = 2
        return model

    def _move(self, z: Tensor, t: int) -> Tensor:
        """The mean of step t before `observation` is added, from the points z of step t - 1."""
        if t == 0:
            return self._mean[:, None].expand_as(z)
        return _call("transition", self._transition, z, t - 1, self.dtype, self.size)

    def _spread(self, z: Tensor, t: int) -> Tensor:
        """The covariance that goes with `_move`: [B,P,D,D], or 1 for an axis that shares it."""
        if t == 0:
            return self._covariance[:, None]
        if isinstance(self._noise, Tensor):
            return at(self._noise, t - 1)[:, None]
        noise = _call("noise", self._noise, z, t - 1, self.dtype, self.size, self.size)
        return inputs.covariance(f"noise(z, {t - 1})", noise, self.dtype, axes=("row",))

    def _signal(self, z: Tensor, t: int) -> Tensor:
        """What `observation` adds to z."""
        if self._observation is None:
            return torch.zeros_like(z)
        m = self.observed_size
        return pad(_call("observation", self._observation, z[..., :-m], t, self.dtype, m), (self.size - m, 0))

    def sample(
        self, steps: int, shape: Sequence[int] = (), generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Draw x [*shape,steps,n] and y [*shape,steps,m]. Batched parameters add an axis B after `shape`."""
        self._reach(inputs.count("steps", steps))
        B, path = self.batch_size, []
        z = self._like.new_zeros(B, math.prod(shape), self.size)
        for t in range(steps):
            z = self._move(z, t) + apply(root(self._spread(z, t)), normal(z.shape, z, generator))
            path.append(z := z + self._signal(z, t))
        return self._split(
            torch.stack(path, 2).transpose(0, 1).reshape(*shape, *[B] * (B > 1), steps, self.size)
        )

    def linearise(self, y: Tensor) -> LinearGaussian:
        """The time-varying model that the extended Kalman filter uses on y, with Jacobians from autograd."""
        y, seen, dtype = self._read_masked(y)
        (B, T, _), D = y.shape, self.size
        mean, covariance, moves = y.new_zeros(B, D), y.new_zeros(B, D, D), []
        for t in range(T):
            moved, slope = _tangent(partial(self._move, t=t), mean)
            signal, lift = _tangent(partial(self._signal, t=t), moved)
            lift = lift + identity(D, y)
            transition, noise = lift @ slope, symmetric(lift @ self._spread(mean[:, None], t)[:, 0] @ lift.mT)
            moves.append(move := (transition, noise, moved + signal - apply(transition, mean)))
            if (broken := ~(move[2].sum(1) + noise.sum((1, 2))).isfinite()).any():
                raise ValueError(
                    f"row {int(broken.nonzero()[0])}, step {t}: the model's functions or their Jacobians "
                    "are not finite at the filter's mean"
                )
            mean, _, change = kalman_step(move, mean, covariance, y[:, t], seen[:, t])
            kalman.require_density(change.singular, t)
            covariance = change.covariance
        transition, noise, offset = (torch.stack(x, 1) for x in zip(*(moves[1:] or moves), strict=True))
        model = LinearGaussian(
            transition,
            noise,
            moves[0][2],
            moves[0][1],
            self.hidden_size,
            offset=offset,
            auxiliary_size=self.auxiliary_size,
        )
        model.dtype, model.max_steps = dtype, T
        return model

    def extended_filter(self, y: Tensor) -> Estimate:
        """The extended Kalman filter: `p(x[t] | y[:t+1])`, to first order."""
        return self.linearise(y).filter(y)

    def extended_smooth(self, y: Tensor) -> Estimate:
        """The extended Kalman smoother: `p(x[t] | y)`, to first order about the filter's means."""
        return self.linearise(y).smooth(y)

    def _clouds(
        self, y: Tensor, seen: Tensor, count: int, generator: torch.Generator | None
    ) -> Iterator[_Cloud]:
        """Without `observation`, x is drawn given the new y, which is the optimal proposal."""
        (B, T, m), count = y.shape, inputs.count("particles", count)
        z, log_weights = y.new_zeros(B, count, self.size), y.new_full((B, count), -math.log(count))
        for t in range(T):
            weights = log_weights.exp()
            stay = (smc.effective_size(weights) > count / 2)[:, None]
            parents = torch.arange(count, device=y.device).where(
                stay, smc.systematic(weights, count, generator)
            )
            z, log_weights = smc.take(z, parents), smc.take(log_weights, parents)
            # Resampled weights are equal, but keep their derivatives, or the likelihood's gradient is biased.
            log_weights = log_weights - (log_weights.detach() + math.log(count)).where(~stay, 0)
            factor, noise = root(self._spread(z, t)), normal(z.shape, z, generator)
            mean = self._move(z, t)
            if self._observation is not None:
                mean = mean + apply(factor[..., :-m], noise[..., :-m])
                mean, factor, noise = mean + self._signal(mean, t), factor[..., -m:], noise[..., -m:]
            change = update(factor @ factor.mT, seen[:, t, None])
            if change.singular.any():
                raise ValueError(
                    f"row {int(change.singular.nonzero()[0, 0])}, step {t}: every particle's weight "
                    "vanished, since y has a singular covariance given a particle. Add observation noise."
                )
            log_weights = log_weights + change.observe(mean, y[:, t, None])[1]
            z = change.observe(mean + apply(factor, noise), y[:, t, None])[0]
            alive = z.sum(2).isfinite()
            log_weights, log_prob = smc.normalise(log_weights.where(alive, -math.inf), t)
            if not alive.all():  # the functions need not bear a dead particle's values
                z = z.where(alive[..., None], smc.take(z, log_weights.argmax(1, keepdim=True)))
            yield _Cloud(z, log_weights, parents, log_prob)

    def _summary(self, steps: Iterator[tuple[_Cloud, Tensor]], dtype: torch.dtype) -> ParticleEstimate:
        rows = [
            (*mixture(weights, cloud.z[..., : self.hidden_size]), cloud.log_prob, smc.effective_size(weights))
            for cloud, weights in steps
        ]
        mean, covariance, log_prob, size = (torch.stack(x, 1) for x in zip(*rows, strict=True))
        return ParticleEstimate(*(x.to(dtype) for x in (mean, covariance, log_prob.sum(1), size)))

    def particle_filter(
        self, y: Tensor, particles: int = 1000, generator: torch.Generator | None = None
    ) -> ParticleEstimate:
        """`p(x[t] | y[:t+1])`, resampling whenever the effective size falls to half the particles."""
        y, seen, dtype = self._read_masked(y)
        clouds = self._clouds(y, seen, particles, generator)
        return self._summary(((cloud, cloud.log_weights.exp()) for cloud in clouds), dtype)

    @torch.no_grad()
    def particle_smooth(
        self, y: Tensor, particles: int = 1000, generator: torch.Generator | None = None
    ) -> ParticleEstimate:
        """`p(x[t] | y)` by backward simulation. It records no gradient.

        Where the noise is singular, paths follow their ancestors, and `effective_size` shows how few remain.
        """
        y, seen, dtype = self._read_masked(y)
        clouds = list(self._clouds(y, seen, particles, generator))

        def score(t: int, chosen: Tensor, candidates: Tensor) -> Tensor | None:
            z, after = clouds[t].z, smc.take(clouds[t + 1].z, chosen)
            factor = root(self._spread(z, t + 1))
            if not variances(factor).all():
                return None
            whiten = torch.linalg.solve_triangular(factor, identity(self.size, z), upper=False)
            whiten = smc.take(whiten, candidates) if whiten.shape[1] > 1 else whiten[:, None]
            residual = (after - self._signal(after, t + 1))[:, :, None] - smc.take(
                self._move(z, t + 1), candidates
            )
            return variances(whiten).log().sum(-1) - apply(whiten, residual).square().sum(-1) / 2

        path = smc.trace(
            [c.log_weights for c in clouds], [c.parents for c in clouds], particles, score, generator
        )
        steps = zip(clouds, path, strict=True)
        return self._summary(((cloud, smc.shares(index, cloud.log_weights)) for cloud, index in steps), dtype)


def _call(name: str, function: Function, points: Tensor, t: int, dtype: torch.dtype, *shape: int) -> Tensor:
    value = function(points.to(dtype), t)
    if not isinstance(value, Tensor) or value.shape != (*points.shape[:2], *shape):
        got = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise ValueError(
            f"step {t}: {name} must map {list(points.shape)} to {[*points.shape[:2], *shape]}, "
            f"but returned {got}"
        )
    return value.to(points.dtype)


def _tangent(function: Callable[[Tensor], Tensor], point: Tensor) -> tuple[Tensor, Tensor]:
    """A function's value [B,D] and Jacobian [B,D,D], from one backward pass over D copies of each point."""
    D = point.shape[1]
    value, pull, *_ = torch.func.vjp(function, point[:, None].expand(-1, D, -1).contiguous())
    return value[:, 0], pull(identity(D, point).expand_as(value))[0]
