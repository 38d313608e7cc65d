"""`fit`: restarts, iterations and convergence."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch

from pmmtorch.em import start
from pmmtorch.em.corpus import read
from pmmtorch.em.normals import Normals
from pmmtorch.em.steps import Steps
from pmmtorch.heads import HMM, PMC, Head
from pmmtorch.nets import Bigram, Categorical, Gaussian, TransitionNetwork


class Result(NamedTuple):
    """How the best restart went. Entry n of a list is for the model after n iterations."""

    log_likelihoods: list[float]  # log q(observations, known and allowed tags), over all sequences
    history: list[float]  # what EM raises: those plus the log-prior, which is 0 with `prior=0`
    converged: bool
    restarts: list[float]  # where the history of each restart ended

    @property
    def log_likelihood(self) -> float:
        """That of the fitted model."""
        return self.log_likelihoods[-1]

    def __repr__(self) -> str:
        return (
            f"Result(log_likelihood={self.log_likelihood:.3f}, iterations={len(self.history) - 1}, "
            f"converged={self.converged}, restarts={len(self.restarts)})"
        )


def fit(
    head: Head,
    observations: Any,
    mask: Any = None,
    tags: Any = None,
    allowed: Any = None,
    *,
    restarts: int = 5,
    iterations: int = 200,
    tolerance: float = 1e-6,
    prior: float = 1.0,
    tie_latent: bool = False,
    seed: int = 0,
    initialise: bool = True,
    on_step: Callable[[int, int, float], object] | None = None,
) -> Result:
    """Fit a generative head in place, by EM in float64 on the CPU. If it raises, the head is left as it was.

    Args:
        head: an HMM with a `Categorical` or a `Gaussian`, or a PMC with a `Bigram` or a `Gaussian`. With
            `num_latent` it is a triplet chain, and with `max_duration` a semi-Markov chain.
        observations: ids `[B,T]` or vectors `[B,T,F]` with an optional `mask`, or a list of sequences.
        tags: known tags `[B,T]`, with -100 where unknown; or lists of ids, or of names and `None`.
        allowed: `[B,T,K]`, true for the tags that a position may have, or a list of sequences.
        restarts: how many starts to run; the best is kept. One is enough where nothing is hidden.
        iterations: at most this many steps from each start.
        tolerance: stop once a step gains fewer nats than this for each position; 0 never stops early.
        prior: how many imaginary observations each law also counts, so that nothing has probability 0.
            With 0 the fit is by maximum likelihood.
        tie_latent: whether the latent states of a tag share one observation law.
        seed: for the starts. Torch's own generator is left as it is.
        initialise: with False, make one run from the head's present laws. Their zeros stay zero.
        on_step: called with the restart, the number of steps made and the log-likelihood.
    """
    _check_head(head)
    for name, value in (("restarts", restarts), ("iterations", iterations)):
        if not isinstance(value, Integral) or value < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}")
    for name, number in (("tolerance", tolerance), ("prior", prior)):
        if not isinstance(number, Real) or not 0 <= number < math.inf:
            raise ValueError(f"{name} must be a finite number of at least 0, got {number!r}")
    if not isinstance(seed, Integral):
        raise ValueError(f"seed must be a whole number, got {seed!r}")
    with torch.inference_mode(False), torch.no_grad(), _on_cpu(), np.errstate(all="ignore"):
        model: Any = head.observation_model
        corpus = read(model, head.labels, observations, mask, tags, allowed)
        steps = Steps(head, corpus, prior, tie_latent)
        is_known = corpus.allowed is not None and int(corpus.allowed.sum()) == len(corpus.values)
        is_hidden = not is_known or head.num_latent * steps.emitter.components > 1
        seeds = torch.Generator().manual_seed(int(seed))
        runs: list[Result] = []
        for restart in range(restarts if initialise and is_hidden else 1):
            for estimator in steps.estimators:
                estimator.begin(afresh=initialise)
            if initialise:
                with torch.random.fork_rng(devices=[]):
                    torch.default_generator.manual_seed(int(torch.randint(2**62, (), generator=seeds)))
                    start.begin(steps, corpus, restart, tie_latent)
            report = None if on_step is None else partial(on_step, restart)
            runs.append(_run(steps, iterations, tolerance * len(corpus.values), report))
            if runs[-1] is (best := max(runs, key=lambda run: run.history[-1])):
                kept = [copy.copy(estimator) for estimator in steps.estimators]
        if isinstance(kept[0], Normals):
            kept[0].warn_if_floored()
        for estimator in kept:
            estimator.write()
    return best._replace(restarts=[run.history[-1] for run in runs])


def _on_cpu() -> AbstractContextManager:
    """A device context slows every torch call, so there is none unless it is needed."""
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")


def _run(steps: Steps, iterations: int, least_gain: float, report: Callable | None) -> Result:
    likelihoods: list[float] = []
    history: list[float] = []
    for step in range(iterations + 1):
        value, counts = steps.expect(count=step < iterations)
        likelihoods.append(value)
        history.append(value + steps.log_prior())
        if report is not None:
            report(step, value)
        converged = step > 0 and abs(history[-1] - history[-2]) < least_gain
        if converged or step == iterations:
            break
        steps.maximise(counts)
    return Result(likelihoods, history, converged, [])


def _check_head(head: Any) -> None:
    model = getattr(head, "observation_model", None)
    if isinstance(head, PMC):
        network = head.transition_network
        fits = isinstance(model, Gaussian | Bigram)
        if fits and (head.input_size or type(network) is not TransitionNetwork or network.hidden is not None):
            raise ValueError(
                "EM sets a PMC's moves as a table: build it without input_size or transition_network"
            )
    else:
        fits = isinstance(head, HMM) and isinstance(model, Gaussian | Categorical)
    if not fits:
        got = type(head).__name__ + (
            " with no observation model" if model is None else f" with {type(model).__name__}"
        )
        raise ValueError(
            "EM fits an HMM with nets.Categorical or nets.Gaussian, or a PMC with nets.Bigram or "
            f"nets.Gaussian, but got {got}. Train other generative heads by gradient"
        )
