"""A chain with a factor that does not depend on the tags."""

from __future__ import annotations

from torch import Tensor

from pmmtorch.chain import Chain


class JointChain(Chain):
    """A chain whose paths all score `offset` `[B]` more.

    The offset cancels from the posterior, where it would only cost precision, so it stays out of the scores.
    """

    __slots__ = ("offset",)

    def __init__(self, chain: Chain, offset: Tensor) -> None:
        self._potentials, self.offset = chain._potentials, offset

    def log_partition(self) -> Tensor:
        """`log q(y)` [B]."""
        total = super().log_partition()
        return total + self.offset.to(total.dtype)

    def loss(self, tags: Tensor, reduction: str = "token_mean", generative_weight: float = 0.0) -> Tensor:
        loss = super().loss(tags, reduction, generative_weight)
        if not generative_weight:
            return loss
        offset = self.offset.to(loss.dtype)
        if reduction != "none":
            count = self.mask.sum().clamp(min=1) if reduction == "token_mean" else max(len(offset), 1)
            offset = offset.sum() / (1 if reduction == "sum" else count)
        return loss - generative_weight * offset

    def restrict(self, allowed: Tensor) -> JointChain:
        return JointChain(super().restrict(allowed), self.offset)
