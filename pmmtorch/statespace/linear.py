"""`LinearGaussian`, the linear pairwise Markov chain, and its step-by-step filter."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from . import forms, inputs, kalman, reference
from .gaussian import kalman_step, normal, root, symmetric
from .model import Estimate, Forecast, Model
from .system import Request, System


class LinearGaussian(Model):
    """`z[t+1] = transition[t] @ z[t] + offset[t] + N(0, noise[t])` and `z[0] ~ N(mean, covariance)`.

    `z = (x, y)` has D coordinates: x is hidden, and y is observed without further noise. In `y` [B,T,m], NaN
    marks a missing value. Covariances may be singular. Every result is differentiable.

    Args:
        transition: [D,D]; or [N,D,D] or [B,N,D,D], where entry t leads from step t to t + 1, for up to N + 1
            steps. An axis of size 1 is shared.
        noise: likewise.
        mean: [D] or [B,D].
        covariance: [D,D] or [B,D,D].
        hidden_size: the size n of x.
        offset: [D], [N,D] or [B,N,D], such as the effect of known inputs.
        auxiliary_size: for a triplet chain `z = (x, r, y)`, the size of r, which is hidden and left out of
            the results.

    Attributes:
        parameters: the constructor's tensors, by name.
    """

    def __init__(
        self,
        transition: Tensor,
        noise: Tensor,
        mean: Tensor,
        covariance: Tensor,
        hidden_size: int,
        *,
        offset: Tensor | None = None,
        auxiliary_size: int = 0,
    ) -> None:
        given = inputs.tensors(
            transition=transition, noise=noise, mean=mean, covariance=covariance, offset=offset
        )
        self._build(forms.pairwise, given, hidden_size, auxiliary_size)

    def _build(
        self,
        form: Callable[[forms.Values], forms.Values],
        given: forms.Values,
        hidden_size: int,
        auxiliary_size: int,
    ) -> Self:
        values = form(given)
        self.form, self.parameters, self.system = form, given, System(**values)
        super().__init__(
            values, inputs.result_dtype(x.dtype for x in given.values()), hidden_size, auxiliary_size
        )
        if forms.ends_at_two(given):
            self.max_steps = 2
        inputs.warn_if_too_diffuse(self.system.covariance, self.system.noise[:, 0], self.observed_size)
        return self

    @classmethod
    def classical(
        cls,
        transition: Tensor,
        noise: Tensor,
        observation: Tensor,
        observation_noise: Tensor,
        mean: Tensor,
        covariance: Tensor,
        *,
        offset: Tensor | None = None,
        observation_offset: Tensor | None = None,
    ) -> Self:
        """The state-space model, from `x[0] ~ N(mean, covariance)`. Parameters may have row and time axes.

        x[t+1] = transition[t] @ x[t] + offset[t] + N(0, noise[t])
        y[t] = observation[t] @ x[t] + observation_offset[t] + N(0, observation_noise[t])
        """
        given = inputs.tensors(
            transition=transition, noise=noise, observation=observation, observation_noise=observation_noise,
            mean=mean, covariance=covariance, offset=offset, observation_offset=observation_offset,
        )  # fmt: skip
        return cls.__new__(cls)._build(forms.classical, given, inputs.last_size("mean", given["mean"]), 0)

    @classmethod
    def coloured(
        cls,
        transition: Tensor,
        noise: Tensor,
        observation: Tensor,
        observation_noise: Tensor,
        mean: Tensor,
        covariance: Tensor,
        *,
        memory: Tensor,
        observation_memory: Tensor,
        loading: Tensor | None = None,
        observation_loading: Tensor | None = None,
        noise_covariance: Tensor | None = None,
    ) -> Self:
        """The triplet model whose noises u and v are autoregressive. The loadings default to the identity.

        x[t+1] = transition[t] @ x[t] + loading[t] @ u[t]
        y[t] = observation[t] @ x[t] + observation_loading[t] @ v[t]
        u[t+1] = memory[t] @ u[t] + N(0, noise[t])
        v[t+1] = observation_memory[t] @ v[t] + N(0, observation_noise[t])

        `(u[0], v[0])` is independent of `x[0]`, with `noise_covariance`: by default, the stationary one.
        """
        given = inputs.tensors(
            transition=transition, noise=noise, observation=observation, observation_noise=observation_noise,
            mean=mean, covariance=covariance, memory=memory, observation_memory=observation_memory,
            loading=loading, observation_loading=observation_loading, noise_covariance=noise_covariance,
        )  # fmt: skip
        auxiliary = sum(inputs.last_size(name, given[name]) for name in ("memory", "observation_memory"))
        return cls.__new__(cls)._build(
            forms.coloured, given, inputs.last_size("mean", given["mean"]), auxiliary
        )

    def replace(self, **parameters: Tensor) -> Self:
        """A model of the same form and sizes, with these parameters changed."""
        self.require(parameters)
        return self._with(self.parameters | parameters)

    def _with(self, parameters: forms.Values) -> Self:
        return copy.copy(self)._build(
            self.form, inputs.tensors(**parameters), self.hidden_size, self.auxiliary_size
        )

    def require(self, names: Iterable[str]) -> set[str]:
        """One name or several as a set, if the model has such parameters."""
        names = {names} if isinstance(names, str) else set(names)
        if unknown := names - set(self.parameters):
            raise ValueError(
                f"the model has no parameter {min(unknown)!r}; it has {', '.join(self.parameters)}"
            )
        return names

    def filter(self, y: Tensor) -> Estimate:
        """`p(x[t] | y[:t+1])` at each step."""
        return self._estimate(y, smooth=False)

    def smooth(self, y: Tensor) -> Estimate:
        """`p(x[t] | y)` at each step. The means are also the most probable path."""
        return self._estimate(y, smooth=True)

    def _estimate(self, y: Tensor, smooth: bool) -> Estimate:
        y, seen, dtype = self._read(y)
        answer, n = kalman.moments(kalman.pose(self.system, y, seen), dtype, smooth), self.hidden_size
        return Estimate(answer.mean[..., :n], answer.covariance[..., :n, :n], answer.log_prob)

    def log_prob(self, y: Tensor) -> Tensor:
        """`log p(y)` [B], over the values that are not missing."""
        y, seen, dtype = self._read(y)
        return kalman.solve(kalman.pose(self.system, y, seen), Request(dtype)).log_prob.to(dtype)

    def forecast(self, y: Tensor, steps: int) -> Forecast:
        """The laws of x and y at each of the `steps` steps after y's last, as [B,steps,...]."""
        y, seen, dtype = self._read_masked(y)
        future = (0, 0, 0, inputs.count("steps", steps))
        self._reach(y.shape[1] + steps)
        answer = kalman.moments(
            kalman.pose(self.system, pad(y, future), pad(seen, future), whole=True), dtype, False
        )
        mean, covariance = answer.mean[:, -steps:].clone(), answer.covariance[:, -steps:].clone()
        n, m = self.hidden_size, self.observed_size
        return Forecast(mean[..., :n], covariance[..., :n, :n], mean[..., -m:], covariance[..., -m:, -m:])

    def entropy(self, y: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The differential entropy [B] of the whole path x given y, or of each row's first `lengths` steps.

        It is -inf where the path has no density, as under a noise that leaves a part of x determined.
        """
        y, seen, dtype = self._read_masked(y)
        (B, T, _), D = y.shape, self.size
        lengths = torch.as_tensor([T] * B if lengths is None else lengths, device=y.device)
        if lengths.shape != (B,) or (lengths % 1).any() or lengths.min() < 0 or lengths.max() > T:
            raise ValueError(f"lengths must be {B} integers from 0 to {T}, got {lengths.tolist()}")
        live = (torch.arange(T, device=y.device) < lengths[:, None])[..., None].expand(B, T, self.hidden_size)
        centred = self._unrounded()._replace(offset=y.new_zeros(1, 1, D), mean=y.new_zeros(1, D))
        # The entropy of a Gaussian is half its size less its peak log-density, and H(x|y) = H(x,y) - H(y).
        alone = kalman.solve(kalman.pose(centred, y.new_zeros(y.shape), seen), Request(dtype))
        both = torch.cat([pad(live, (0, self.auxiliary_size)), seen], 2)
        joint = kalman.solve(kalman.pose(centred, y.new_zeros(B, T, D), both), Request(dtype), strict=False)
        entropy = alone.log_prob - joint.log_prob + lengths.to(y.dtype) * self.hidden_size / 2
        return entropy.where(joint.failed < 0, -math.inf).to(dtype)

    def _unrounded(self) -> System:
        """The system, with each covariance made singular if it is so up to its own dtype's rounding."""
        given = {name: x.to(self._like.dtype) for name, x in self.parameters.items()}
        for name, x in self.parameters.items():
            if name in inputs.COVARIANCES and x.dtype != self._like.dtype:
                factor = root(symmetric(given[name]), 4 * torch.finfo(x.dtype).eps)
                given[name] = symmetric(factor @ factor.mT)
        return System(**self.form(given))

    def _shocks(self, steps: int, rows: int, draws: int, generator: torch.Generator | None) -> Tensor:
        """The offset plus a draw of the noise, for each step: [rows,steps,D,draws]."""
        system = self.system.over(steps)
        noise = normal((rows, steps, self.size, draws), self._like, generator)
        first = root(system.covariance) @ noise[:, 0] + system.mean[..., None]
        later = torch.einsum("btij,btjs->btis", root(system.noise), noise[:, 1:]) + system.offset[..., None]
        return reference.timeline(first, later, steps)

    def sample(
        self, steps: int, shape: Sequence[int] = (), generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Draw x [*shape,steps,n] and y [*shape,steps,m]. Batched parameters add an axis B after `shape`."""
        self._reach(inputs.count("steps", steps))
        system, B = self.system.over(steps), self.batch_size
        transitions = reference.timeline(system.into(0)[0], system.transition, steps)
        z = reference.recur(transitions, self._shocks(steps, B, math.prod(shape), generator))
        return self._split(z.permute(3, 0, 1, 2).reshape(*shape, *[B] * (B > 1), steps, self.size))

    def sample_posterior(
        self, y: Tensor, shape: Sequence[int] = (), generator: torch.Generator | None = None
    ) -> Tensor:
        """Draw whole paths x [*shape,B,T,n] given y."""
        y, seen, dtype = self._read(y)
        (B, T, _), draws, n = y.shape, math.prod(shape), self.hidden_size
        if not draws:
            return y.new_empty(*shape, B, T, n, dtype=dtype)
        # The smoothed mean, once a draw of the noises is added to the offsets, is a draw from the posterior.
        shocks = self._shocks(T, B, draws, generator).permute(0, 3, 1, 2).flatten(0, 1)
        system = self.system._replace(mean=shocks[:, 0], offset=shocks[:, min(T - 1, 1) :])
        problem = kalman.pose(system, y.repeat_interleave(draws, 0), seen)
        mean = kalman.solve(problem, Request(dtype, smooth=True, mean=True), rows=B).mean
        assert mean is not None
        return mean[..., :n].unflatten(0, (B, draws)).transpose(0, 1).reshape(*shape, B, T, n)

    def stream(self) -> "Stream":
        """A filter that takes one step at a time."""
        return Stream(self)


class Stream:
    """The Kalman filter, one observation at a time, in constant memory unless gradients are recorded."""

    def __init__(self, model: LinearGaussian) -> None:
        self.model, self.steps = model, 0
        self._mean, self._covariance = model.system.mean, model.system.covariance
        self._log_prob = self._mean.new_zeros(1)

    def push(self, y: Tensor) -> Estimate:
        """Take the next y, [B,m] or [m]. Returns the law of its x, and `log p` of all the y so far."""
        y, model = inputs.tensor(y, self._mean.device), self.model
        if y.dim() not in (1, 2) or y.shape[-1] != model.observed_size:
            raise ValueError(
                f"y must have shape [{model.observed_size}] or [B,{model.observed_size}], got {list(y.shape)}"
            )
        rows, n = 0 if y.dim() == 1 else slice(None), model.hidden_size
        y, seen, dtype = model._read_masked(torch.atleast_2d(y)[:, None], self.steps)
        if self.steps and len(y) != len(self._mean):
            raise ValueError(f"step {self.steps}: y has {len(y)} rows, but the stream has {len(self._mean)}")
        move = model.system.into(self.steps)
        mean, log_prob, change = kalman_step(move, self._mean, self._covariance, y[:, 0], seen[:, 0])
        kalman.require_density(change.singular, self.steps)
        self._mean, self._covariance = mean, change.covariance
        self._log_prob, self.steps = self._log_prob + log_prob, self.steps + 1
        results = mean[:, :n], change.covariance[:, :n, :n], self._log_prob
        return Estimate(*(x[rows].to(dtype, copy=True) for x in results))

    def copy(self) -> "Stream":
        """An independent stream at the same step."""
        return copy.copy(self)
