"""The oracle for continuous states: write out the joint Gaussian of a whole path, and condition it."""

import numpy as np
import torch
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal


def random_covariance(*shape, rank=None):
    factor = torch.randn(*shape, rank or shape[-1] + 2, dtype=torch.float64)
    return factor @ factor.mT / factor.shape[-1]


def random_pairwise(D, *leading, rank=None):
    """Keyword arguments of `LinearGaussian`. `leading` is (), (N,) or (B, N)."""
    rows = leading[:-1]
    return {
        "transition": torch.randn(*leading, D, D, dtype=torch.float64) * 0.7 / D**0.5,
        "noise": random_covariance(*leading, D, rank=rank),
        "offset": torch.randn(*leading, D, dtype=torch.float64),
        "mean": torch.randn(*rows, D, dtype=torch.float64),
        "covariance": random_covariance(*rows, D),
    }


def joint(parameters, T, row=0):
    """The mean [T·D] and covariance of z, which is a linear map of the initial state and the noises."""

    def value(name, dims, *step):
        x = parameters[name].detach().cpu().numpy()
        for i in (row, *step)[len(step) + 1 + dims - x.ndim :]:
            x = x[i if len(x) > 1 else 0]
        return x

    D = parameters["mean"].shape[-1]
    weights = np.eye(T * D)
    for t in range(1, T):
        weights[t * D : (t + 1) * D] += value("transition", 2, t - 1) @ weights[(t - 1) * D : t * D]
    means = [value("mean", 1), *(value("offset", 1, t) for t in range(T - 1))]
    covariances = [value("covariance", 2), *(value("noise", 2, t) for t in range(T - 1))]
    return weights @ np.concatenate(means), weights @ block_diag(*covariances) @ weights.T


def condition(mean, covariance, y):
    """The mean [T,D] and covariance [T,D,T,D] of z given y [T,m], and log p(y)."""
    T, m = y.shape
    D = len(mean) // T
    values = np.concatenate([np.full((T, D - m), np.nan), y.detach().cpu().numpy()], 1).ravel()
    seen, log_prob = ~np.isnan(values), 0.0
    if seen.any():
        block = covariance[seen][:, seen]
        log_prob = multivariate_normal(mean[seen], block).logpdf(values[seen])
        gain = np.linalg.solve(block, covariance[seen]).T
        mean, covariance = mean + gain @ (values[seen] - mean[seen]), covariance - gain @ covariance[seen]
    return torch.tensor(mean).view(T, D), torch.tensor(covariance).view(T, D, T, D), float(log_prob)


def up_to(y, t):
    """y [T,m] without the steps after t."""
    return y.masked_fill(torch.arange(len(y))[:, None] > t, torch.nan)


def close(actual, expected, tolerance=1e-8):
    expected = torch.as_tensor(expected, dtype=torch.float64).cpu()
    torch.testing.assert_close(actual.detach().cpu().double(), expected, atol=tolerance, rtol=0)
