"""Time an EM iteration beside both of hmmlearn's implementations, from the same start.

    python scripts/benchmark_em.py [--shapes held-out] [--threads 1] [--laws categorical diagonal full]

A time is that of a whole `fit`, input checks included, divided by its iterations. Before any is reported,
our log-likelihood must be within 1e-6 of "scaling" at every iteration. "log" is so slow that it gets one
iteration, and rounds more, so it must agree to ten digits. A larger gap passes only if a variance has
collapsed, as it can with few positions for each state.
"""

import argparse
import copy
import logging
import statistics
import time
from functools import partial

import numpy as np
import torch
from hmmlearn import hmm

import pmmtorch
from pmmtorch import em, nets

SHAPES = {  # states, (sequences, longest), symbols, features
    "main": ((4, 16, 64), ((1, 50_000), (2000, 30)), 32, 4),
    "small": ((4, 16, 64), ((1, 500), (10, 50)), 32, 4),
    "held-out": ((2, 7, 37), ((1, 3000), (20, 1000), (300, 12)), 500, 13),
}


def simulate(law, states, rows, longest, symbols, size):
    """Sequences from a sticky HMM. Where there are several, lengths run from a third of `longest` to all."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(longest // 3, longest + 1, rows) if rows > 1 else np.array([longest])
    count = lengths.sum()
    path = rng.integers(states, size=count + 1)[np.cumsum(rng.random(count) < 0.2)]
    if law == "categorical":
        favourites = rng.integers(symbols, size=(states, 5))[path, rng.integers(5, size=count)]
        return np.where(rng.random(count) < 0.7, favourites, rng.integers(symbols, size=count)), lengths
    return 2 * rng.normal(size=(states, size))[path] + rng.normal(size=(count, size)), lengths


def starting_pair(law, states, values, symbols):
    """A head and an hmmlearn model with the same random parameters, no stop and no priors."""
    rng, options = np.random.default_rng(1), {"init_params": "", "tol": -np.inf}
    if law == "categorical":
        model, peer = nets.Categorical(symbols), hmm.CategoricalHMM(states, n_features=symbols, **options)
    else:
        model = nets.Gaussian(values.shape[1], covariance=law)
        peer = hmm.GaussianHMM(states, law[:4], covars_prior=0, covars_weight=0, **options)
    head = pmmtorch.HMM(None, states, observation_model=model, stop=False).double().requires_grad_(False)
    moves = rng.dirichlet(np.full(states, 5), states + 1)
    peer.transmat_, peer.startprob_ = moves[:-1], moves[-1]
    head.transitions.weight[:, :-1] = torch.from_numpy(moves).log()
    if law == "categorical":
        peer.emissionprob_ = rng.dirichlet(np.full(symbols, 5), states)
        head.observation_model.law.base.weight[:] = torch.from_numpy(peer.emissionprob_).log().T
    else:
        spread = values.var(0) if law == "diagonal" else np.cov(values.T)
        peer.means_ = values[rng.choice(len(values), states, replace=False)] / 2
        peer.covars_ = covariance = np.stack([spread] * states)
        head.observation_model.set_law(peer.means_, covariance)
    return head, peer


def has_collapsed(model):
    """Whether some deviation is at our floor. hmmlearn has none, so the two then part."""
    scales = torch.linalg.svdvals(model.factor) if model.is_full else model.factor
    return scales.min() < 1.001 * model.min_scale


def timed(run, model, seconds=0.3):
    """The median time of `run` on a fresh copy of `model`, and its result. A slow call runs once."""
    times = []
    while sum(times) < seconds:
        fresh, started = copy.deepcopy(model), time.perf_counter()
        result = run(fresh)
        times.append(time.perf_counter() - started)
    return statistics.median(times), result


def compare(law, states, rows, longest, symbols, size, iterations):
    """Milliseconds an iteration for us, "scaling" and "log", and the largest gap in log-likelihood."""
    values, lengths = simulate(law, states, rows, longest, symbols, size)
    head, peer = starting_pair(law, states, values, symbols)
    sequences = np.split(values, lengths.cumsum()[:-1])

    def ours(model):
        options = {"iterations": iterations, "tolerance": 0, "prior": 0, "initialise": False}
        return em.fit(model, sequences, **options).log_likelihoods[:-1], model

    def theirs(implementation, steps, model):
        model.set_params(implementation=implementation, n_iter=steps)
        model.monitor_.n_iter = steps
        return list(model.fit(values.reshape(len(values), -1), lengths).monitor_.history)

    ours(copy.deepcopy(head))
    seconds, (expected, fitted) = timed(ours, head)
    times, gaps = [seconds / iterations], []
    for implementation, steps in (("scaling", iterations), ("log", 1)):
        seconds, found = timed(partial(theirs, implementation, steps), peer)
        times.append(seconds / steps)
        gaps.append(np.abs(np.subtract(found, expected[:steps])).max())
    assert gaps[1] < 1e-10 * abs(expected[0]), gaps
    assert gaps[0] < 1e-6 or (law != "categorical" and has_collapsed(fitted.observation_model)), gaps
    return [1000 * seconds for seconds in times], gaps[0]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shapes", choices=SHAPES, default="main")
    parser.add_argument(
        "--laws", nargs="+", choices=["categorical", "diagonal", "full"], default=["categorical", "diagonal"]
    )
    parser.add_argument("--iterations", type=int, default=10)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    counts, layouts, symbols, size = SHAPES[arguments.shapes]
    print("| Law | Sequences × longest | States | Ours, ms | scaling, ms | log, ms | Speed-up | Gap |")
    print("| --- " * 8 + "|")
    for law in arguments.laws:
        for rows, longest in layouts:
            ratios = []
            for states in counts:
                (ours, *peers), gap = compare(law, states, rows, longest, symbols, size, arguments.iterations)
                ratios.append(min(peers) / ours)
                cells = law, f"{rows} × {longest}", states, *(f"{ms:.2f}" for ms in (ours, *peers))
                print("|", " | ".join(map(str, cells)), f"| {ratios[-1]:.1f}x | {gap:.0e} |", flush=True)
            print(f"| | | geometric mean | | | | **{statistics.geometric_mean(ratios):.1f}x** | |")


if __name__ == "__main__":
    main()
