"""Viterbi in standard operators and two loops, for graphs that leave PyTorch, as ONNX models do.

A kernel cannot be exported, and the reference's Python loop would fix the length.
"""

from math import inf, nan

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan

from .potentials import UNKNOWN, Potentials

NO_PATH = -1
"""An exported graph cannot raise. This fills the live positions of a row that has no answer."""


def _advance(alpha: Tensor, node: Tensor, arrives: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
    """The next best scores [B,K], and each tag's best predecessor: itself, where no move arrives."""
    message, pointer = (alpha.unsqueeze(2) + moves.to(alpha.dtype)).max(1)
    same = torch.arange(alpha.shape[1], device=alpha.device)
    return torch.where(arrives, message, alpha) + node, torch.where(arrives, pointer, same)


def _scanned(nodes: Tensor, arrives: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
    """The path [T,B,1] and the last scores [B,K], from inputs with time first."""

    def forward(alpha: Tensor, step: list[Tensor]) -> tuple[Tensor, Tensor]:
        return _advance(alpha, step[0], step[1], step[2] if len(step) == 3 else moves)

    def backward(tag: Tensor, pointer: Tensor) -> tuple[Tensor, Tensor]:
        return pointer.gather(1, tag), tag.clone()

    steps = [nodes, arrives] if moves.dim() == 2 else [nodes, arrives, moves]
    alpha, pointers = scan(forward, nodes.new_zeros(nodes.shape[1:]), steps)
    return scan(backward, alpha.argmax(1, keepdim=True), pointers.flip(0))[1].flip(0), alpha


def _looped(nodes: Tensor, arrives: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
    """`_scanned` for the tracer, which keeps only TorchScript's loops. Shared `moves` come as [1,K,K]."""
    alpha, pointers, path = torch.zeros_like(nodes[0]), [], []
    for t in range(nodes.shape[0]):
        alpha, pointer = _advance(alpha, nodes[t], arrives[t], moves[t % moves.shape[0]])
        pointers.append(pointer)
    tag = alpha.argmax(1, keepdim=True)
    for pointer in torch.stack(pointers).flip(0):
        path.append(tag)
        tag = pointer.gather(1, tag)
    return torch.stack(path).flip(0), alpha


@torch.no_grad()
def best(p: Potentials) -> tuple[Tensor, Tensor, Tensor]:
    """As `reference.best` without `keep`, for detached scores."""
    live, nodes, moves = p.live(), p.nodes().double(), p.moves()
    arrives = (live & (live.long().cumsum(1) > 1)).unsqueeze(2)
    broken = ~(nodes < inf) | (arrives & ~(moves < inf).all(-1))  # A runtime's maximum may skip a NaN.
    steps = [x.transpose(0, 1).contiguous() for x in (nodes, arrives)]
    moves = moves if moves.dim() == 2 else moves.transpose(0, 1).contiguous()
    if torch.jit.is_tracing():
        path, alpha = torch.jit.script(_looped)(*steps, moves if moves.dim() == 4 else moves[None])
    else:
        path, alpha = _scanned(steps[0], steps[1], moves)
    score = alpha.amax(1).masked_fill(broken.flatten(1).any(1), nan)
    path = path[:, :, 0].transpose(0, 1).masked_fill(~(score > -inf).unsqueeze(1), NO_PATH)
    return path.masked_fill(~live, UNKNOWN), score, score.new_zeros(0)
