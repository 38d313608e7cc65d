"""The Kalman filter and the Bryson-Frazier smoother in plain torch: any device, any derivative.

Only the filter's covariances take a loop, which stops once they have converged. The means and the whole
backward pass are linear recurrences, solved by parallel scans. Rows of a group are columns of a matrix.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from .gaussian import Update, symmetric, update, variances
from .system import CANCELS, SETTLED, Answer, Problem, Request

_CHECK_EVERY = 8


def recur(matrices: Tensor, terms: Tensor, act: Callable[[Tensor, Tensor], Tensor] = torch.matmul) -> Tensor:
    """`v[t] = act(matrices[t], v[t-1]) + terms[t]` along axis 1, from `v[0] = terms[0]`, in log T rounds."""
    T = terms.shape[1]
    if T < 2:
        return terms
    first, second = slice(0, T - 1, 2), slice(1, T, 2)
    joined = act(matrices[:, second], terms[:, first]) + terms[:, second]
    odd = recur(matrices[:, second] @ matrices[:, first], joined, act)
    result = terms.clone()
    result[:, second] = odd
    result[:, 2::2] = act(matrices[:, 2::2], odd[:, : (T - 1) // 2]) + terms[:, 2::2]
    return result


def timeline(first: Tensor, later: Tensor, steps: int) -> Tensor:
    """A value for step 0, then those of the moves, as [G,steps,...]."""
    rows, shape = max(len(first), len(later)), first.shape[1:]
    return torch.cat([first[:, None].expand(rows, 1, *shape), later.expand(rows, steps - 1, *shape)], 1)


def _congruence(matrix: Tensor, value: Tensor) -> Tensor:
    return matrix @ value @ matrix.mT


def recur_back(matrices: Tensor, terms: Tensor, covariances: bool = False) -> Tensor:
    """`recur` from the last step to the first, on vectors or on covariances."""
    return recur(matrices.flip(1), terms.flip(1), _congruence if covariances else torch.matmul).flip(1)


def _updates(problem: Problem) -> Update:
    """Each step's update, as [G,T,...]."""
    system, y, seen, _, G = problem
    T, D, m = y.shape[1], system.mean.shape[1], y.shape[2]
    changes = (seen[:, 1:] != seen[:, :-1]).any(2).any(0).nonzero()
    steady = (int(changes[-1]) + 1 if len(changes) else 0) if system.fixed else T
    transitions, noises = system.transition.unbind(1), system.noise.unbind(1)
    updates = [update(system.covariance.expand(G, D, D), seen[:, 0])]
    memory = None  # how much of the covariance is left from the step at which it converged
    for t in range(1, T):
        transition, before = transitions[(t - 1) % len(transitions)], updates[-1].covariance
        predicted = _congruence(transition, before) + noises[(t - 1) % len(noises)]
        updates.append(new := update(predicted, seen[:, t]))
        if memory is not None:
            memory = (transition - new.gain @ new.whiten @ transition[:, -m:]).detach() @ memory
        if t <= steady or t % _CHECK_EVERY:
            continue
        if memory is None:
            scale = variances(predicted).detach().sqrt()
            if ((new.covariance - before).abs() <= SETTLED * scale[:, None] * scale[..., None]).all():
                memory = torch.eye(D, dtype=y.dtype, device=y.device)
        # A covariance may start at its limit while its derivatives are far from theirs, so wait until it is
        # forgotten: derivatives converge as fast as that.
        elif memory.square().max() <= SETTLED:
            break
    index = torch.arange(T, device=y.device).clamp(max=len(updates) - 1)
    return Update(*(torch.stack(values, 1)[:, index] for values in zip(*updates, strict=True)))


def solve(problem: Problem, request: Request) -> Answer:
    system, y, _, s, G = problem
    B, T, m = y.shape

    def columns(rows: Tensor) -> Tensor:
        return rows.expand(B, -1, -1).unflatten(0, (G, B // G)).permute(0, 2, 3, 1)

    whiten, gain, covariance, log_scale, singular = _updates(problem)
    gain, covariance = gain[:, :, :s], covariance[:, :, :s, :s]
    transition = timeline(system.into(0)[0], system.transition, T)
    offset, observed = columns(timeline(system.mean, system.offset, T)), columns(y)
    if s < offset.shape[2]:  # the last y is known, and moves the next step as an offset does
        offset = offset + transition[..., s:] @ pad(observed, (0, 0, 0, 0, 1, -1))
    reads = whiten @ transition[:, :, -m:, :s]
    closed = transition[:, :, :s, :s] - gain @ reads
    surprise = whiten @ (observed - offset[:, :, -m:])
    mean = recur(closed, offset[:, :, :s] + gain @ surprise)
    innovation = surprise - reads @ pad(mean, (0, 0, 0, 0, 1, -1))
    log_prob = (log_scale.sum(1, keepdim=True) - innovation.square().sum((1, 2)) / 2).flatten()
    failed, doubt = singular.int().argmax(1).where(singular.any(1), -1), None
    if request.smooth:
        closed, reads, innovation = (pad(x, (0, 0, 0, 0, -1, 1)) for x in (closed, reads, innovation))
        mean = mean + covariance @ recur_back(closed.mT, reads.mT @ innovation)
        if request.covariance:
            information = recur_back(closed.mT, reads.mT @ reads, covariances=True)
            largest = variances(information).flip(1).cummax(1).values.flip(1)
            doubt = (variances(covariance) * largest > CANCELS).any(2)
            covariance = symmetric(covariance - _congruence(covariance, information))
    mean = mean.permute(0, 3, 1, 2).flatten(0, 1)
    return Answer(log_prob, failed, mean.to(request.dtype), covariance.to(request.dtype), doubt)
