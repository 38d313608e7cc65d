"""Finding the row of a chain that has no answer, and saying why."""

from math import inf

import torch
from torch import Tensor

from .potentials import UNKNOWN, Potentials


def may_wait(result: Tensor) -> bool:
    """Whether the host may read `result`: not in a compiled graph, nor in a CUDA training step."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return False
    if result.is_cuda:
        return not (result.requires_grad or torch.cuda.is_current_stream_capturing())
    return not result.is_meta


def require_paths(totals: Tensor, p: Potentials) -> None:
    """Raise unless every row's total score [B] is finite."""
    if not abs(sum(totals.tolist())) < inf:
        refuse(~totals.isfinite(), p)


def refuse(bad: Tensor, p: Potentials, tags: Tensor | None = None) -> None:
    """Raise a ValueError that names the first row where `bad` [B] is set, if there is one."""
    if bad.any():
        row = int(bad.nonzero()[0])
        raise ValueError(f"row {row}: {_cause(row, p, tags)}")


def _cause(row: int, p: Potentials, tags: Tensor | None) -> str:
    B, T, K = p.emissions.shape
    positions = p.live()[row].nonzero()[:, 0]
    start, end = (x[row] for x in p.edges())
    moves = p.moves()
    moves = moves[None] if moves.dim() == 2 else moves[row, positions[1:]]
    tables = (
        ("emissions", p.emissions[row, positions], positions),
        ("transitions", moves.flatten(1), None if p.transitions.dim() == 2 else positions[1:]),
        ("start scores", start[None], None),
        ("end scores", end[None], None),
    )
    for name, scores, places in tables:
        broken = (~(scores < inf)).nonzero()
        if len(broken):
            step, column = broken[0]
            place = "" if places is None else f" at position {int(places[step])}"
            return f"the {name} hold {scores[step, column].item()}{place}; scores must be finite or -inf"
    if tags is None:
        return "no legal path: every tag sequence is forbidden"
    gold = tags[row, positions]
    known = gold != UNKNOWN
    outside = known & ((gold < 0) | (gold >= K))
    if outside.any():
        step = outside.nonzero()[0, 0]
        return f"tag {int(gold[step])} at position {int(positions[step])} is not in 0..{K - 1}, nor {UNKNOWN}"
    gold, steps = gold.clamp(min=0), torch.arange(len(gold), device=gold.device)
    scores = p.nodes()[row, positions, gold]
    moved = moves.expand(len(gold) - 1, K, K)[steps[:-1], gold[:-1], gold[1:]]
    scores[1:] += moved.where(known[:-1], 0)
    forbidden = (known & (scores == -inf)).nonzero()
    if len(forbidden):
        step = forbidden[0, 0]
        return (
            f"the gold tags are forbidden: tag {int(gold[step])} cannot be at position {int(positions[step])}"
        )
    return "the gold tags are forbidden: no legal path agrees with them"
