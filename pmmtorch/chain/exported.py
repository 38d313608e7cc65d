"""Marginals in standard operators and two loops, for graphs that leave PyTorch. See `scan.portable`."""

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan

from ..scan import Potentials


def _log_sum(scores: Tensor, dim: int) -> Tensor:
    top = scores.amax(dim, keepdim=True).clamp(min=-1e30)  # A runtime's own gives NaN where all are -inf.
    return (scores - top).exp().sum(dim).log() + top.squeeze(dim)


def marginals(p: Potentials) -> Tensor:
    """`p(x_t)` [B,T,K] at the live positions, in float64."""
    live, nodes, moves = p.live(), p.nodes().double(), p.moves().detach()
    arrives = (live & (live.long().cumsum(1) > 1)).unsqueeze(2)
    steps = [nodes.detach(), arrives] if moves.dim() == 2 else [nodes.detach(), arrives, moves]
    steps = [x.transpose(0, 1).contiguous() for x in steps]

    def table(step: list[Tensor]) -> Tensor:
        return (step[2] if len(step) == 3 else moves).double()

    def forward(alpha: Tensor, step: list[Tensor]) -> tuple[Tensor, Tensor]:
        alpha = torch.where(step[1], _log_sum(alpha.unsqueeze(2) + table(step), 1), alpha) + step[0]
        return alpha, alpha.clone()

    def backward(beta: Tensor, step: list[Tensor]) -> tuple[Tensor, Tensor]:
        onward = beta + step[0]
        return torch.where(step[1], _log_sum(onward.unsqueeze(1) + table(step), 2), onward), beta.clone()

    zeros = nodes.new_zeros(steps[0].shape[1:])
    alphas, betas = scan(forward, zeros, steps)[1], scan(backward, zeros, [x.flip(0) for x in steps])[1]
    return (alphas + betas.flip(0)).softmax(2).transpose(0, 1)
