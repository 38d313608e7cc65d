"""The Numba back end: allocates the results and runs the kernel. It knows nothing of autograd."""

import torch
from torch import Tensor

from ...scan.cpu.job import CPU, address, empty, launch, parts_for
from ..system import Answer, Problem, Request
from .dense import FLOAT64_LANES
from .kernel import BLOCK, FULL, MATRICES, TASK, kalman

_FIRST_ROOM = 1 << 27
"""How many float64 values of slots to reserve at first, if the covariances may converge before using them."""


def _padded(size: int) -> int:
    return -(-size // FLOAT64_LANES) * FLOAT64_LANES


def solve(
    problem: Problem,
    request: Request,
    scores: Tensor | None = None,
    curvature: Tensor | None = None,
    hopeful: bool = True,
) -> Answer:
    """`reference.solve`. A smoother can also fill in what the likelihood's derivatives are made of.

    Args:
        scores: [B,T,D], for the derivative by the predicted mean of each z.
        curvature: [G,T,D,D+s] of zeros, for [N | N A P]: N is minus the second derivative, A the transition
            into the step and P the covariance filtered before it. With 2 for T, the steps past 0 are summed.
        hopeful: whether to try with less than a slot for each step.
    """
    system, y, seen, s, G = problem
    (B, T, m), D = y.shape, system.mean.shape[1]
    inputs = {name: x.contiguous() for name, x in {**system._asdict(), "y": y, "seen": seen}.items()}
    answer = Answer(
        torch.zeros(B, dtype=torch.float64, device=CPU),
        empty((G,), torch.int64),
        empty((B, T, s), request.dtype) if request.mean or request.smooth else None,
        empty((G, T, s, s), request.dtype) if request.covariance else None,
        empty((G, T), torch.bool) if request.covariance and request.smooth else None,
    )
    work = T * D * D * (B + (1 if system.fixed and G == 1 else G * D))
    block = int(BLOCK)
    parts = parts_for(work, max(G, B // block))
    ld, ldu, ldp = max(_padded(D + m) + 2 * FLOAT64_LANES, block), _padded(D + m), _padded(s)
    slot_size = m * ldu + s * ldp + FLOAT64_LANES
    tape_size = _padded(T * (s + m) * min(B // G, block) + FLOAT64_LANES) if request.smooth else 0
    slots = min(T, _FIRST_ROOM // slot_size) if hopeful and system.fixed else T
    room_size = MATRICES * D * ld + tape_size + slots * slot_size + _padded(T)
    room = empty((parts * room_size + 8,), torch.float64)
    task = {
        "B": B, "G": G, "T": T, "D": D, "n": D - m, "m": m, "s": s, "fixed": system.fixed,
        "read": D if s == D or system.transition[..., s:].any() else s,
        "smooth": request.smooth, "single": request.dtype == torch.float32,
        "ld": ld, "ldu": ldu, "ldp": ldp, "slots": slots, "slot_size": slot_size, "tape_size": tape_size,
        "room": address(room), "room_size": room_size,
        "scores": address(scores), "curvature": address(curvature),
        "curvature_steps": 0 if curvature is None else curvature.shape[1],
    }  # fmt: skip
    task.update(
        zip(("log_prob", "failed", "means", "covariances", "doubt"), map(address, answer), strict=True)
    )
    for name, x in inputs.items():
        task[name] = address(x)
        task[f"{name}_row"], task[f"{name}_step"] = (x.stride(i) * (x.shape[i] > 1) for i in (0, 1))
    launch(kalman, parts, *(task[name] for name in TASK.names or ()))
    if slots < T and (answer.failed == FULL).any():
        del room, answer
        return solve(problem, request, scores, None if curvature is None else curvature.zero_(), False)
    return answer
