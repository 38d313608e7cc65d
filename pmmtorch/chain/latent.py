"""`LatentChain`: the law of the tags of a chain whose states also hold a latent value."""

from collections.abc import Sequence
from math import inf, nan
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from .. import scan
from ..scan import UNKNOWN, Goal, Potentials
from . import inputs, posterior, tag_paths
from .chain import Chain
from .tag_paths import Search

MAX_BEAM = 100_000


class Bounds(NamedTuple):
    lower: Tensor  # [B]
    upper: Tensor  # [B]


class Estimate(NamedTuple):
    mean: Tensor  # [B]
    standard_error: Tensor  # [B]


class LatentChain:
    """A batch of distributions over tag sequences, `p(x) = Σ_u p(x, u)`: a hidden CRF or a triplet chain.

    The states `z = (x, u)` are a Markov chain, and the tags alone are not. Every query is over the K tags,
    with the shapes and conventions of `Chain`.

    Args:
        chain: over `K · num_latent` states, numbered `tag * num_latent + u`. It stays available as `.chain`.
        num_latent: how many states each tag has.
    """

    __slots__ = ("chain", "num_latent", "num_tags")

    def __init__(self, chain: Chain, num_latent: int) -> None:
        if not isinstance(chain, Chain):
            raise TypeError(f"chain must be a Chain over the states, got {type(chain).__name__}")
        check_num_latent(num_latent)
        states = chain.emissions.shape[2]
        if states % num_latent:
            raise ValueError(f"the chain's {states} states are not a multiple of num_latent={num_latent}")
        self.chain, self.num_latent, self.num_tags = chain, num_latent, states // num_latent

    def __repr__(self) -> str:
        B, T, _ = self.chain.emissions.shape
        return f"LatentChain(batch={B}, length={T}, tags={self.num_tags}, latent={self.num_latent})"

    @property
    def mask(self) -> Tensor:
        """[B,T] bool."""
        return self.chain.mask

    def log_partition(self) -> Tensor:
        """`log Σ_z exp(score(z))` [B]: 0 for an empty row, and -inf for one with no legal path."""
        return self.chain.log_partition()

    def log_prob(self, tags: Tensor) -> Tensor:
        """`log p(tags)` [B] for tags [B,T], with each -100 summed out; -inf if they are forbidden."""
        return self._likelihood(tags, Goal(scan.LOG_PROB))

    def loss(self, tags: Tensor, reduction: str = "token_mean", generative_weight: float = 0.0) -> Tensor:
        """`-log_prob(tags) - generative_weight · log_partition()`, reduced as by `Chain.loss`."""
        if reduction not in scan.REDUCTIONS:
            raise ValueError(f"reduction must be one of {', '.join(scan.REDUCTIONS)}, got {reduction!r}")
        return self._likelihood(tags, Goal(scan.LOSS, reduction, float(generative_weight)))

    def _likelihood(self, tags: Tensor, goal: Goal) -> Tensor:
        p = self.chain._potentials
        # A row's value is a small difference of two large sums. Only a mean over positions can bear their
        # rounding, which comes to the last digit of one score.
        tags, wide = inputs.tags(tags, p), p if goal.reduction == "token_mean" else p.wide()
        known = p.live() & (tags != UNKNOWN)
        outside = known & ((tags < 0) | (tags >= self.num_tags))
        free = scan.likelihood(wide, None, Goal())
        looks = scan.may_wait(free)
        if looks and outside.any():
            row, position = outside.nonzero()[0].tolist()
            raise ValueError(
                f"row {row}: tag {int(tags[row, position])} at position {position} is not in "
                f"0..{self.num_tags - 1}, nor {UNKNOWN}"
            )
        owners = torch.arange(p.emissions.shape[2], device=tags.device) // self.num_latent
        agreeing = wide.emissions.where(~known[..., None] | (tags[..., None] == owners), -inf)
        rows = goal.rows(free, scan.likelihood(wide._replace(emissions=agreeing), None, Goal()))
        if looks and rows.isnan().any():
            row = int(rows.isnan().nonzero()[0])
            raise ValueError(f"row {row}: the gold tags are forbidden: no legal path agrees with them")
        if goal.generative_weight and type(self.chain) is not Chain:  # A subclass may add to its scores.
            rows = rows + goal.generative_weight * (free - self.log_partition())
        return goal.reduce(rows.masked_fill(outside.any(1), nan), p)

    def marginals(self) -> Tensor:
        """`p(x_t = j)` [B,T,K], 0 where masked."""
        return self._by_tag(self.chain.marginals())

    def pair_marginals(self) -> Tensor:
        """`p(x_s = i, x_t = j)` [B,T,K,K], where s is the live position before t; 0 where there is none."""
        return self._by_tag(self._by_tag(self.chain.pair_marginals()), 2)

    def filtered(self) -> Tensor:
        """`p(x_t = j)` [B,T,K] from the scores up to t alone, without `end`; 0 where masked."""
        return self._by_tag(self.chain.filtered())

    def sample(self, sample_shape: Sequence[int] = (), generator: torch.Generator | None = None) -> Tensor:
        """Independent tag sequences [*sample_shape,B,T], with -100 where masked."""
        return self._tags(self.chain.sample(sample_shape, generator))

    def restrict(self, allowed: Tensor) -> "LatentChain":
        """The chain of the paths whose tags keep to `allowed` [B,T,K]. Their scores do not change."""
        emissions = self.chain.emissions
        allowed = inputs.flags("allowed", allowed, emissions.device, (*emissions.shape[:2], self.num_tags))
        restricted = self.chain.restrict(allowed.repeat_interleave(self.num_latent, 2))
        return LatentChain(restricted, self.num_latent)

    def viterbi(self) -> Tensor:
        """The tags [B,T] of the most probable path of states, which need not be the most probable tags."""
        return self._tags(self.chain.viterbi())

    @torch.no_grad()
    def decode(self) -> Tensor:
        """Of the tag sequences that the chain allows, the one [B,T] with the most tags right on average.

        It is each position's most probable tag, unless those together are forbidden.
        """
        p = self.chain._potentials
        if torch.compiler.is_exporting():
            from . import exported

            probs = exported.marginals(p).to(p.emissions.dtype)
        else:
            probs = self.chain.marginals()
        gains = self._by_tag(probs).repeat_interleave(self.num_latent, 2)
        bans = (x if x is None else torch.where(x == -inf, x.detach(), 0) for x in p[:4])
        allowed = Potentials._make([*bans, p.mask, p.legal])
        return self._tags(scan.best(allowed._replace(emissions=allowed.emissions + gains))[0])

    def search(self, k: int = 1, beam: int = 32) -> Search:
        """Look for the k most probable tag sequences, and say which ranks are certain.

        Finding them is NP-hard. This keeps the `max(k, beam)` most probable beginnings at each position.
        """
        if not all(isinstance(count, int) and 1 <= count <= MAX_BEAM for count in (k, beam)):
            raise ValueError(f"k and beam must be whole numbers from 1 to {MAX_BEAM:,}, got {k} and {beam}")
        return tag_paths.search(self.chain._potentials, self.num_latent, k, max(k, beam))

    def joint_entropy(self) -> Tensor:
        """`H(Z)` [B], of the tags and the latent values together, in nats."""
        return self.chain.entropy()

    def entropy_bounds(self) -> Bounds:
        """Bounds on the entropy of the tags alone, in nats.

        `H(X_1) + Σ H(X_t | Z_{t-1}) ≤ H(X) ≤ min(H(Z), H(X_1) + Σ H(X_t | X_{t-1}))`
        """
        wide = self.chain._potentials.wide()
        after_state, after_tag = tag_paths.conditional_entropies(wide, self.num_latent)
        upper = torch.minimum(after_tag, posterior.entropy(wide))
        lower = torch.minimum(after_state, upper)  # Rounding must not cross them.
        return Bounds(lower.to(self.chain.emissions.dtype), upper.to(self.chain.emissions.dtype))

    @torch.no_grad()
    def entropy_estimate(self, samples: int = 256, generator: torch.Generator | None = None) -> Estimate:
        """An unbiased estimate of the entropy of the tags: the mean `-log p(x)` of sampled sequences."""
        if samples < 2:
            raise ValueError(f"a standard error needs at least 2 samples, got {samples}")
        surprises = -tag_paths.sampled_log_probs(self.chain._potentials, self.num_latent, samples, generator)
        mean = surprises.mean(0)
        error = ((surprises - mean).square().mean(0) / (samples - 1)).sqrt()
        return Estimate(mean.to(self.chain.emissions.dtype), error.to(self.chain.emissions.dtype))

    def entropy(self) -> NoReturn:
        """Refused: no exact method is known for the tags alone."""
        raise ValueError(
            "the tags of a latent chain have no tractable entropy: use entropy_bounds() or "
            "entropy_estimate(), or joint_entropy() for the tags and the latent states together"
        )

    def topk(self, k: int) -> NoReturn:
        """Refused: the problem is NP-hard."""
        raise ValueError(
            f"the best tag sequences of a latent chain are NP-hard to find: use search({k}), which says "
            "whether its answer is certain"
        )

    def kl(self, other: object) -> NoReturn:
        """Refused: it needs the entropy of the tags."""
        raise ValueError(
            "the tags of a latent chain have no tractable KL divergence: use .chain.kl(other.chain) for "
            "that of the states, which bounds it from above"
        )

    def _by_tag(self, probs: Tensor, dim: int = -1) -> Tensor:
        dim %= probs.dim()
        return probs.unflatten(dim, (self.num_tags, self.num_latent)).sum(dim + 1)

    def _tags(self, states: Tensor) -> Tensor:
        return torch.where(states < 0, states, states // self.num_latent)


def check_num_latent(num_latent: int) -> None:
    if isinstance(num_latent, bool) or not isinstance(num_latent, int) or num_latent < 1:
        raise ValueError(f"num_latent must be a whole number of at least 1, got {num_latent!r}")
