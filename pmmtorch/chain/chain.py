"""`Chain`, the public face of the scan."""

from collections.abc import Sequence
from math import inf, prod

import torch
from torch import Tensor

from .. import scan
from ..scan import Goal
from . import inputs, paths, posterior

_PARTITION, _LOG_PROB = Goal(scan.PARTITION), Goal(scan.LOG_PROB)


class Chain:
    """A batch of distributions over tag sequences, `p(x) ∝ exp(score(x))`.

    A path's score is its start, emission, transition and end scores added up over the live positions.
    `-inf` forbids. Results are float64 if any score is, and otherwise float32.

    Args:
        emissions: [B,T,K].
        transitions: [K,K], or [B,T,K,K] for the move from the previous live position into each one.
            Indexed [from, to].
        start: [K] or [B,K], the score of a tag at the first live position.
        end: [K] or [B,K], likewise at the last.
        mask: [B,T] of any dtype, nonzero at live positions, in any pattern. Nothing under it is read.
        legal: [K+1,K+1], true for the moves [from, to] that are allowed. Index K is the boundary: row K
            says which tags may start, and column K which may end.

    Bad values raise a ValueError that names the row. A compiled graph, or a CUDA query that records
    gradients, must not wait for the host, and gives NaN for that row.
    """

    __slots__ = ("_potentials",)

    def __init__(
        self,
        emissions: Tensor,
        transitions: Tensor,
        start: Tensor | None = None,
        end: Tensor | None = None,
        mask: Tensor | None = None,
        legal: Tensor | None = None,
    ) -> None:
        self._potentials = inputs.potentials(emissions, transitions, start, end, mask, legal)

    def __repr__(self) -> str:
        B, T, K = self.emissions.shape
        return f"Chain(batch={B}, length={T}, tags={K})"

    @property
    def emissions(self) -> Tensor:
        """[B,T,K]."""
        return self._potentials.emissions

    @property
    def transitions(self) -> Tensor:
        """[K,K] or [B,T,K,K], with -inf for illegal moves."""
        return self._potentials.moves()

    @property
    def start(self) -> Tensor:
        """[B,K], with -inf for illegal first tags."""
        return self._potentials.edges()[0]

    @property
    def end(self) -> Tensor:
        """[B,K], with -inf for illegal last tags."""
        return self._potentials.edges()[1]

    @property
    def mask(self) -> Tensor:
        """[B,T] bool."""
        return self._potentials.live()

    def log_partition(self) -> Tensor:
        """`log Σ_x exp(score(x))` [B]: 0 for an empty row, and -inf for one with no legal path."""
        return scan.likelihood(self._potentials, None, _PARTITION)

    def log_prob(self, tags: Tensor) -> Tensor:
        """`log p(tags)` [B] for tags [B,T], with each -100 summed out; -inf if they are forbidden."""
        return scan.likelihood(self._potentials, inputs.tags(tags, self._potentials), _LOG_PROB)

    def loss(self, tags: Tensor, reduction: str = "token_mean", generative_weight: float = 0.0) -> Tensor:
        """`-log_prob(tags) - generative_weight · log_partition()`, in one pass. Forbidden tags raise.

        `reduction` is "token_mean" (over live positions), "mean" (over rows), "sum" or "none".
        """
        if reduction not in scan.REDUCTIONS:
            raise ValueError(f"reduction must be one of {', '.join(scan.REDUCTIONS)}, got {reduction!r}")
        goal = Goal(scan.LOSS, reduction, float(generative_weight))
        return scan.likelihood(self._potentials, inputs.tags(tags, self._potentials), goal)

    def viterbi(self) -> Tensor:
        """The most probable path [B,T], with -100 where masked."""
        return scan.best(self._potentials)[0]

    def topk(self, k: int) -> tuple[Tensor, Tensor]:
        """The k most probable paths [k,B,T], best first, and their log-probabilities [k,B].

        Once a row's paths run out, its tags are -1 and its log-probabilities -inf. These carry no
        gradient: `log_prob` of a path does.
        """
        if k < 1:
            raise ValueError(f"k must be at least 1, got {k}")
        return paths.topk(self._potentials, k)

    def sample(self, sample_shape: Sequence[int] = (), generator: torch.Generator | None = None) -> Tensor:
        """Independent paths [*sample_shape,B,T], with -100 where masked."""
        if isinstance(sample_shape, int):
            raise TypeError(f"sample_shape must be a tuple, such as ({sample_shape},)")
        drawn = paths.sample(self._potentials, prod(sample_shape), generator)
        return drawn.view(*sample_shape, *drawn.shape[1:])

    def marginals(self) -> Tensor:
        """`p(x_t = j)` [B,T,K], 0 where masked."""
        return posterior.marginals(self._potentials)

    def pair_marginals(self) -> Tensor:
        """`p(x_s = i, x_t = j)` [B,T,K,K], where s is the live position before t; 0 where there is none."""
        return posterior.pair_marginals(self._potentials)

    def filtered(self) -> Tensor:
        """`p(x_t = j)` [B,T,K] from the scores up to t alone, without `end`; 0 where masked."""
        return posterior.filtered(self._potentials)

    def entropy(self) -> Tensor:
        """`-Σ_x p(x) log p(x)` [B], in nats."""
        return posterior.entropy(self._potentials)

    def kl(self, other: "Chain") -> Tensor:
        """KL(self ‖ other) [B], in nats: +inf if `other` forbids a path that this chain allows."""
        ours, theirs = self.emissions, other.emissions
        if ours.shape != theirs.shape or ours.device != theirs.device:
            raise ValueError(
                f"kl needs chains alike, got {self} on {ours.device}, {other} on {theirs.device}"
            )
        differs = (self.mask != other.mask).any(1)
        divergence = posterior.kl(self._potentials, other._potentials)
        if scan.may_wait(divergence) and differs.any():
            raise ValueError(f"row {int(differs.nonzero()[0])}: kl needs equal masks")
        return divergence.masked_fill(differs, torch.nan)

    def restrict(self, allowed: Tensor) -> "Chain":
        """The chain of the paths that keep to `allowed` [B,T,K]. Their scores do not change."""
        allowed = inputs.flags("allowed", allowed, self.emissions.device, self.emissions.shape)
        return Chain(self.emissions.where(allowed, -inf), *self._potentials[1:])
