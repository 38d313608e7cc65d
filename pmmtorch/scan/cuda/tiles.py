"""What every Triton kernel does with the scores: read them, and weigh one step's moves.

A vector covers the K tags in BK lanes. A tile holds the moves from every tag into a block of BJ tags.
Padding is -inf. Messages are float64; a tile keeps the scores' dtype, since most GPUs are slow in float64.
"""

import triton
import triton.language as tl

from .. import potentials

UNKNOWN = tl.constexpr(potentials.UNKNOWN)
INF = tl.constexpr(float("inf"))


@triton.jit
def is_live(mask: tl.tensor, row: tl.tensor, t: tl.tensor, T: tl.tensor) -> tl.tensor:
    """Whether t is a live position of the row that starts at `row`."""
    live = (t >= 0) & (t < T)
    if mask is not None:
        live = live & (tl.load(mask + row + t, mask=live, other=0) != 0)
    return live


@triton.jit
def next_live(mask: tl.tensor, row: tl.tensor, t: tl.tensor, T: tl.tensor, step: tl.constexpr) -> tl.tensor:
    """The nearest live position after t (step 1) or before it (step -1); T or -1 if there is none."""
    t += step
    if mask is not None:
        while (t >= 0) & (t < T) & (is_live(mask, row, t, T) == 0):
            t += step
    return t


@triton.jit
def vector(source: tl.tensor, position: tl.tensor, j: tl.tensor, K: tl.constexpr) -> tl.tensor:
    """Lanes `j` of a position's scores."""
    return tl.load(source + position * K + j, mask=j < K, other=-INF)


@triton.jit
def tag_at(tags: tl.tensor, position: tl.tensor, clamp: tl.tensor) -> tl.tensor:
    """A position's tag in the clamped chain; unknown in the free one."""
    tag = tl.full([], UNKNOWN, tl.int64)
    if tags is not None:
        tag = tl.load(tags + position, mask=clamp, other=UNKNOWN)
    return tag


@triton.jit
def clamped(emission: tl.tensor, tag: tl.tensor, j: tl.tensor, K: tl.constexpr) -> tl.tensor:
    """Emissions in float64, with -inf for all but a known tag, and NaN for a tag out of range."""
    emission = tl.where((tag == UNKNOWN) | (j == tag), emission, -INF)
    return tl.where((tag == UNKNOWN) | ((tag >= 0) & (tag < K)), emission, float("nan")).to(tl.float64)


@triton.jit
def edge(
    scores: tl.tensor, legal: tl.tensor, offset: tl.tensor, j: tl.tensor, K: tl.constexpr, END: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Start or end scores in float64."""
    values = tl.where(j < K, 0.0, -INF).to(tl.float64)
    if scores is not None:
        values = vector(scores + offset, 0, j, K).to(tl.float64)
    if legal is not None:
        cells = j * (K + 1) + K if END else K * (K + 1) + j
        values = tl.where(tl.load(legal + cells, mask=j < K, other=0) != 0, values, -INF)
    return values


@triton.jit
def moves(
    transitions: tl.tensor, legal: tl.tensor, position: tl.tensor, i: tl.tensor, j: tl.tensor,
    K: tl.constexpr, PER_POSITION: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The scores of the moves from `i` into `j`, which broadcast against each other."""
    inside = (i < K) & (j < K)
    if PER_POSITION:
        transitions += position * (K * K)
    scores = tl.load(transitions + i * K + j, mask=inside, other=-INF)
    if legal is not None:
        scores = tl.where(tl.load(legal + i * (K + 1) + j, mask=inside, other=0) != 0, scores, -INF)
    return scores


@triton.jit
def or_zero(top: tl.tensor) -> tl.tensor:
    """A max that is safe to subtract."""
    return tl.where(top == -INF, 0.0, top)


@triton.jit
def soften(scores: tl.tensor) -> tl.tuple:
    """exp(scores - max) of a vector, the max, and the sum of the former."""
    top = or_zero(tl.max(scores, 0))
    weights = tl.exp(scores - top)
    return weights, top, tl.sum(weights, 0)


@triton.jit
def inverse(mass: tl.tensor) -> tl.tensor:
    """1 / mass, and 0 for 0."""
    return tl.where(mass == 0, 0.0, 1 / mass)


@triton.jit
def weigh(alpha: tl.tensor, tile: tl.tensor) -> tl.tuple:
    """exp(alpha_i + tile_ij - top_j), each column's top, and each column's sum.

    A float32 sum rounds away the small differences that matter once a tag trails by thousands of nats, so
    its rounding error is recovered (Knuth's two-sum) and added back after the top is taken off.
    """
    high = alpha.to(tile.dtype)[:, None]
    scores = high + tile
    top = or_zero(tl.max(scores, 0))
    gap = scores - top[None, :]
    if tile.dtype == tl.float32:
        low = (alpha - alpha.to(tl.float32).to(tl.float64)).to(tl.float32)[:, None]
        added = scores - high
        error = ((high - (scores - added)) + (tile - added)) + low
        gap += tl.where(tl.abs(error) < 8, error, 0.0)  # it is NaN at -inf, and meaningless past 1e8
    weights = tl.exp(gap)
    return weights, top, tl.sum(weights, 0)
