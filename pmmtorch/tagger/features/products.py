"""The two linear maps from weights to scores, each a Numba loop that runs transposed for the gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pmmtorch.tagger.features.bags import Bags
from pmmtorch.tagger.loops import compiled


@compiled
def _sparse(
    bags: tuple, rows: ndarray, first: ndarray, columns: ndarray, weights: ndarray, out: ndarray, back: bool
) -> None:
    starts, ids, values = bags
    for place, row in enumerate(rows):
        if row < 0:
            continue
        scores = out[place]
        for entry in range(starts[row], starts[row + 1]):
            feature, value = ids[entry], values[entry]
            if feature < 0:
                continue
            # Unsigned indices spare the check for negative ones.
            own = range(np.uint64(first[feature]), np.uint64(first[feature + 1]))
            if back:
                for index in own:
                    weights[index] += value * scores[np.uint32(columns[index])]
            else:
                for index in own:
                    scores[np.uint32(columns[index])] += value * weights[index]


@compiled
def _window(types: ndarray, scores: ndarray, out: ndarray, back: bool) -> None:
    B, T, K = out.shape
    for b in range(B):
        for t in range(T):
            for offset in range(scores.shape[1]):
                row = np.uint64(types[b, t + offset])
                if back:
                    for k in range(K):
                        scores[row, offset, k] += out[b, t, k]
                else:
                    for k in range(K):
                        out[b, t, k] += scores[row, offset, k]


class _Linear(torch.autograd.Function):
    """`kernel(x, y, back)` adds its map of `x` to `y`, or with `back` the transposed map of `y` to `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Callable, shape: tuple[int, ...], back: bool) -> Tensor:
        ctx.transposed = kernel, x.shape, not back
        given, result = x.float().contiguous().numpy(force=True), np.zeros(shape, np.float32)
        kernel(*((result, given) if back else (given, result)), back)
        return torch.from_numpy(result).to(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _Linear.apply(grad, *ctx.transposed), None, None, None


def sparse(bags: Bags, rows: ndarray, first: Tensor, columns: Tensor, weights: Tensor, width: int) -> Tensor:
    """Scores `[*rows.shape, width]`: the bags' rows times a compressed-row matrix. Row -1 scores 0."""
    given = tuple(bags), rows.ravel(), first.numpy(force=True), columns.numpy(force=True)
    scores = _Linear.apply(weights, lambda *rest: _sparse(*given, *rest), (rows.size, width), False)
    return scores.view(*rows.shape, width)


def window(scores: Tensor, types: ndarray) -> Tensor:
    """`out[b, t] = Σ_w scores[types[b, t + w], w]`: `[B,T,K]` from scores `[U,W,K]` and types `[B,T+W-1]`."""
    shape = len(types), types.shape[1] - scores.shape[1] + 1, scores.shape[2]
    return _Linear.apply(scores, lambda *rest: _window(types, *rest), shape, False)
