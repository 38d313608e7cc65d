"""Time the Kalman smoother beside statsmodels and jitted dynamax, after checking that their answers agree.

    python scripts/benchmark_statespace.py [--cases target|other] [--seconds 0.4]

Each library gets a built model and returns smoothed means, smoothed covariances and the log-likelihood. The
peers are in the `bench` extra. statsmodels runs in float64, a row at a time. dynamax runs under `jit` and
`vmap`, compiled beforehand, and returns one copy of the covariances for all rows, as pmmtorch does.
"""

import argparse
import os
import platform
import statistics
import time
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch

from pmmtorch.statespace import LinearGaussian


class Case(NamedTuple):
    rows: int
    steps: int
    states: int
    observed: int
    kind: str = "fixed"  # or "varying", "missing" or "unsettled"


TOLERANCES = {np.float64: 1e-8, np.float32: 1e-3}
CASES = {
    "target": [Case(B, T, n, n // 2) for B, T in ((1, 100_000), (256, 200)) for n in (4, 16)],
    "other": [
        Case(1, 100, 1, 1),
        Case(1, 100, 6, 3),
        Case(4096, 30, 3, 1),
        Case(8, 500, 48, 12),
        Case(1, 20_000, 7, 3, "unsettled"),
        Case(1, 20_000, 7, 3, "varying"),
        Case(64, 300, 12, 5, "missing"),
    ],
}


def draw(case):
    """The arguments of `LinearGaussian.classical`, and y drawn from that model."""
    random, (B, T, n, m, kind) = np.random.default_rng(0), case
    turn = np.linalg.qr(random.normal(size=(*[T] * (kind == "varying"), n, n)))[0]
    factor = random.normal(size=(n, 2 * n))
    shrink, scale = (1, 1e-8) if kind == "unsettled" else (0.95, 0.05 / n)
    noise, observation = scale * factor @ factor.T, random.normal(size=(m, n))
    parameters = shrink * turn, noise, observation, np.eye(m), np.zeros(n), np.eye(n)
    y = LinearGaussian.classical(*parameters).sample(T, (B,), torch.Generator().manual_seed(0))[1]
    y = y.contiguous().numpy()
    if kind == "missing":
        y[random.random(y.shape) < 0.1] = np.nan
    return parameters, y


def ours(parameters, y, dtype):
    model = LinearGaussian.classical(*(x.astype(dtype) for x in parameters))
    y = torch.from_numpy(y.astype(dtype))

    def run():
        mean, covariance, log_prob = model.smooth(y)
        return mean[-1], covariance[-1], log_prob[-1]

    return run


def statsmodels(parameters, y, **options):
    from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV, KalmanSmoother

    F, Q, H, R, mean, covariance = parameters

    def build(row):
        peer = KalmanSmoother(len(H), len(Q), smoother_output=SMOOTHER_STATE | SMOOTHER_STATE_COV, **options)
        peer.bind(row)
        peer["transition"], peer["state_cov"] = np.moveaxis(F, 0, -1) if F.ndim == 3 else F, Q
        peer["design"], peer["obs_cov"], peer["selection"] = H, R, np.eye(len(Q))
        peer.initialize_known(mean, covariance)
        return peer

    peers = [build(row) for row in y]

    def run():
        for peer in peers:
            result = peer.smooth()
        return result.smoothed_state.T, result.smoothed_state_cov.T, result.llf_obs.sum()

    return run


def dynamax(parameters, y, dtype):
    import jax
    from dynamax.linear_gaussian_ssm.inference import lgssm_smoother, make_lgssm_params

    with jax.enable_x64(dtype == np.float64):
        F, Q, H, R, mean, covariance, y = (jax.numpy.asarray(x, dtype) for x in (*parameters, y))
        F = jax.numpy.roll(F, 1, 0) if F.ndim == 3 else F  # its entry t leads into step t
        model, y = make_lgssm_params(mean, covariance, F, Q, H, R), y[0] if len(y) == 1 else y

    def smooth(model, row):
        result = lgssm_smoother(model, row)
        return result.smoothed_means, result.smoothed_covariances, result.marginal_loglik

    compiled = jax.jit(smooth if y.ndim == 2 else jax.vmap(smooth, (None, 0), (0, None, 0)))

    def run():
        with jax.enable_x64(dtype == np.float64):
            mean, covariance, log_prob = map(np.asarray, compiled(model, y))
        return (mean, covariance, log_prob) if y.ndim == 2 else (mean[-1], covariance, log_prob[-1])

    return run


def measure(runs, seconds):
    """Milliseconds a call: the libraries take two turns each, and the better turn's median counts.

    A turn must outlast the 0.1 s or so in which one library's threads still disturb the next one's.
    """
    best = dict.fromkeys(runs, np.inf)
    for name, run in [*runs.items()] * 2:
        times = []
        while sum(times) < seconds:
            started = time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
        best[name] = min(best[name], 1000 * statistics.median(times))
    return best


def compare(case, seconds):
    """Print a row for each dtype, and return its ratio to the faster peer."""
    parameters, y = draw(case)
    runs = {"statsmodels": statsmodels(parameters, y)}
    expected = statsmodels(parameters, y[-1:], tolerance=0)()  # by default it takes a steady state early
    for dtype in TOLERANCES:
        runs["pmmtorch", dtype] = ours(parameters, y, dtype)
        if case.kind != "missing":  # dynamax takes no NaN
            runs["dynamax", dtype] = dynamax(parameters, y, dtype)
    errors = {
        name: max(
            np.abs(np.asarray(a) - b).max() / np.abs(b).max() for a, b in zip(run(), expected, strict=True)
        )
        for name, run in runs.items()
    }
    times, ratios = measure(runs, seconds), {}
    for dtype, tolerance in TOLERANCES.items():
        own, jitted = ("pmmtorch", dtype), ("dynamax", dtype)
        if not errors[own] < tolerance:
            raise SystemExit(f"{case}: pmmtorch is {errors[own]:.1e} from statsmodels")
        ratios[dtype] = min(times["statsmodels"], times.get(jitted, np.inf)) / times[own]
        cells = [
            f"{case.rows:,} × {case.steps:,}",
            f"{case.states}, {case.observed}",
            case.kind,
            dtype.__name__,
        ]
        cells += [f"{times[name]:.2f}" if name in runs else "" for name in (own, "statsmodels", jitted)]
        cells += [
            f"{ratios[dtype]:.1f}",
            *(f"{errors[name]:.0e}" if name in runs else "" for name in (own, jitted)),
        ]
        print("|", " | ".join(cells), "|", flush=True)
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", choices=CASES, default="target")
    parser.add_argument("--seconds", type=float, default=0.4, help="the least time of a turn")
    options = parser.parse_args()
    print(f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} torch threads")
    print(
        ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "statsmodels", "dynamax", "jax"))
    )
    print("\n| B × T | n, m | Kind | dtype | pmmtorch | statsmodels | dynamax | Ratio | Error | dynamax's |")
    print("| --- " * 10 + "|")
    rows = [compare(case, options.seconds) for case in CASES[options.cases]]
    print("\nTimes are in ms. An error is the largest difference from statsmodels, over the largest value.")
    for dtype in TOLERANCES:
        ratios = [row[dtype] for row in rows]
        mean = statistics.geometric_mean(ratios)
        print(f"{dtype.__name__}: geometric mean {mean:.1f}, least {min(ratios):.1f}")


if __name__ == "__main__":
    main()
