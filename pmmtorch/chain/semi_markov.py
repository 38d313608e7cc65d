"""`SemiMarkovChain`: a chain whose runs of one tag have learned durations."""

from collections.abc import Sequence
from itertools import groupby
from math import inf, prod

import torch
from torch import Tensor

from .. import scan
from ..scan import UNKNOWN, Goal, Potentials, semi
from ..scan.semi import Counts, Lengths
from . import inputs
from .chain import Chain
from .posterior import _finite


class SemiMarkovChain:
    """A batch of distributions over tag sequences that score how long each tag lasts.

    A segment is a maximal run of one tag over the live positions, so tags fix their segmentation. A path's
    score is its score in `chain`, moves from a tag to itself included, plus one score for each segment:
    `durations[k, n-1]` for length n < D, and `durations[k, D-1] + (n-D)·tail[k,0] + tail[k,1]` from D on.
    A step costs O(K² + K·D). Queries follow the rules of `Chain`.

    Args:
        chain: the emissions, moves, start and end scores, mask and legal moves.
        durations: [K,D]. The last column is for D positions or more.
        tail: [K,2], the scores of staying and of leaving at each step from length D on; zero by default.
            `[-inf, 0]` forbids longer segments. If `durations` and `tail` are log-probabilities along their
            last axis, lengths have a law with a geometric tail.
        censored: whether each row was cut short, so that its last segment scores the sum over the lengths
            that it may yet reach. It needs `tail`.
    """

    __slots__ = ("_lengths", "_potentials", "censored", "chain")

    def __init__(
        self, chain: Chain, durations: Tensor, tail: Tensor | None = None, censored: bool = False
    ) -> None:
        if not isinstance(chain, Chain):
            raise TypeError(f"chain must be a Chain, got {type(chain).__name__}")
        if not isinstance(durations, Tensor):
            raise TypeError(f"durations must be a tensor, got {type(durations).__name__}")
        p = chain._potentials
        K, device, dtype = p.emissions.shape[2], p.emissions.device, p.emissions.dtype
        if durations.dim() != 2 or not durations.shape[1]:
            raise ValueError(f"durations must have shape [{K}, D], with D > 0, got {list(durations.shape)}")
        inputs._check("durations", durations, device, (K, durations.shape[1]))
        if tail is not None:
            inputs._check("tail", tail, device, (K, 2))
        elif censored:
            raise ValueError("censored=True needs tail [K,2], which makes the durations a law of lengths")
        lengths, dtypes = Lengths(durations, tail), {durations.dtype, dtype if tail is None else tail.dtype}
        if dtypes != {dtype}:
            dtype = torch.float64 if torch.float64 in dtypes else dtype
            p, lengths = p.to(dtype), lengths.to(dtype)
        self.chain, self.censored, self._potentials, self._lengths = chain, censored, p, lengths

    def __repr__(self) -> str:
        (B, T, K), D = self.emissions.shape, self.durations.shape[1]
        return f"SemiMarkovChain(batch={B}, length={T}, tags={K}, durations={D})"

    @property
    def emissions(self) -> Tensor:
        """[B,T,K]."""
        return self._potentials.emissions

    @property
    def transitions(self) -> Tensor:
        """[K,K] or [B,T,K,K], with -inf for illegal moves."""
        return self.chain.transitions

    @property
    def start(self) -> Tensor:
        """[B,K], with -inf for illegal first tags."""
        return self.chain.start

    @property
    def end(self) -> Tensor:
        """[B,K], with -inf for illegal last tags."""
        return self.chain.end

    @property
    def mask(self) -> Tensor:
        """[B,T] bool."""
        return self.chain.mask

    @property
    def durations(self) -> Tensor:
        """[K,D]."""
        return self._lengths.durations

    @property
    def tail(self) -> Tensor | None:
        """[K,2], if it was given."""
        return self._lengths.tail

    def _scores(self, wide: bool = False) -> tuple[Potentials, Lengths]:
        """Made for each query, so that each has a graph of its own."""
        p, lengths = self._potentials, self._lengths
        if wide:
            p = p.wide()
            lengths = lengths.to(p.emissions.dtype)
        return p, lengths.opened() if self.censored else lengths

    def log_partition(self) -> Tensor:
        """`log Σ_x exp(score(x))` [B]. Its gradients are the expected counts of the scores."""
        return semi.likelihood(*self._scores(), None, Goal())

    def log_prob(self, tags: Tensor) -> Tensor:
        """`log p(tags)` [B] for tags [B,T], with each -100 summed out; -inf if they are forbidden."""
        return semi.likelihood(*self._scores(), inputs.tags(tags, self._potentials), Goal(scan.LOG_PROB))

    def loss(self, tags: Tensor, reduction: str = "token_mean", generative_weight: float = 0.0) -> Tensor:
        """`-log_prob(tags) - generative_weight · log_partition()`, reduced as by `Chain.loss`."""
        if reduction not in scan.REDUCTIONS:
            raise ValueError(f"reduction must be one of {', '.join(scan.REDUCTIONS)}, got {reduction!r}")
        goal = Goal(scan.LOSS, reduction, float(generative_weight))
        return semi.likelihood(*self._scores(), inputs.tags(tags, self._potentials), goal)

    def viterbi(self) -> Tensor:
        """The most probable path [B,T], with -100 where masked."""
        return semi.topk(*self._scores(wide=True), 1)[0][0]

    def segments(self) -> list[list[tuple[int, int, int]]]:
        """Each row's most probable segments, as (tag, first position, last position + 1)."""
        rows = []
        for path in self.viterbi().tolist():
            live = (t for t, tag in enumerate(path) if tag != UNKNOWN)
            runs = [list(run) for _, run in groupby(live, path.__getitem__)]
            rows.append([(path[run[0]], run[0], run[-1] + 1) for run in runs])
        return rows

    @torch.no_grad()
    def topk(self, k: int) -> tuple[Tensor, Tensor]:
        """The k most probable paths [k,B,T] and their log-probabilities [k,B], as from `Chain.topk`."""
        if k < 1:
            raise ValueError(f"k must be at least 1, got {k}")
        p, lengths = self._scores(wide=True)
        paths, scores = semi.topk(p, lengths, k)
        log_probs = (scores - semi.likelihood(p, lengths, None, Goal())).clamp(max=0)
        paths = paths.masked_fill((log_probs == -inf)[..., None], -1).where(self.mask, UNKNOWN)
        return paths, log_probs.to(self.emissions.dtype)

    def sample(self, sample_shape: Sequence[int] = (), generator: torch.Generator | None = None) -> Tensor:
        """Independent paths [*sample_shape,B,T], with -100 where masked."""
        if isinstance(sample_shape, int):
            raise TypeError(f"sample_shape must be a tuple, such as ({sample_shape},)")
        p, lengths = self._scores(wide=True)
        B, T, _ = p.emissions.shape
        uniform = p.emissions.new_empty(prod(sample_shape), B, T, 2).uniform_(generator=generator)
        return semi.sample(p, lengths, uniform).view(*sample_shape, B, T)

    def marginals(self) -> Tensor:
        """`p(x_t = j)` [B,T,K], 0 where masked."""
        return semi.counts(*self._scores(wide=True)).emissions.to(self.emissions.dtype)

    def pair_marginals(self) -> Tensor:
        """`p(x_s = i, x_t = j)` [B,T,K,K], where s is the live position before t; 0 where there is none.

        The entries off the diagonal add up to the probability that a new segment starts at t.
        """
        (p, lengths), (B, T, K) = self._scores(wide=True), self.emissions.shape
        p = p._replace(transitions=p.transitions.expand(B, T, K, K))
        return semi.counts(p, lengths).transitions.to(self.emissions.dtype)

    def filtered(self) -> Tensor:
        """`p(x_t = j)` [B,T,K] from the scores up to t alone, without `end`; 0 where masked.

        The segment at t may go on. With a tail it scores the sum over the lengths that it may yet reach,
        and without one the best of their scores.
        """
        p, lengths = self._scores(wide=True)
        p = p._replace(transitions=p.moves(), start=p.edges()[0], end=None, legal=None)
        return semi.filtered(p, lengths.opened()).to(self.emissions.dtype)

    def entropy(self) -> Tensor:
        """`-Σ_x p(x) log p(x)` [B], in nats."""
        p, lengths = self._scores(wide=True)
        counts = semi.counts(p, lengths)
        return (counts.total - _expected(counts, p, lengths)).clamp(min=0).to(self.emissions.dtype)

    def kl(self, other: "SemiMarkovChain") -> Tensor:
        """KL(self ‖ other) [B], in nats: +inf if `other` forbids a path that this chain allows."""
        if not isinstance(other, SemiMarkovChain):
            raise TypeError(f"kl needs another SemiMarkovChain, got {type(other).__name__}")
        ours, theirs = ((repr(x), x.censored, str(x.emissions.device)) for x in (self, other))
        if ours != theirs:
            raise ValueError(f"kl needs chains alike in shape, censoring and device, got {ours} and {theirs}")
        (p, lengths), (q, others) = self._scores(wide=True), other._scores(wide=True)
        counts, differs = semi.counts(p, lengths), (self.mask != other.mask).any(1)
        if scan.may_wait(counts.total) and differs.any():
            raise ValueError(f"row {int(differs.nonzero()[0])}: kl needs equal masks")
        cross = semi.counts(q, others).total - _expected(counts, q, others)
        divergence = (cross - counts.total + _expected(counts, p, lengths)).clamp(min=0)
        # However unlikely, a path of ours that `other` forbids makes it infinite. Look for one by counting.
        offences = [
            None if a is None else (b == -inf).to(a.dtype).masked_fill(a == -inf, -inf)  # type: ignore[union-attr]
            for a, b in zip(_tables(p, lengths), _tables(q, others), strict=True)
        ]
        counted = Potentials._make([*offences[:4], p.mask, None]), Lengths._make(offences[4:])
        worst = semi.topk(*counted, 1, False)[1][0]
        dtype = torch.promote_types(self.emissions.dtype, other.emissions.dtype)
        return divergence.masked_fill(worst > 0, inf).masked_fill(differs, torch.nan).to(dtype)

    def restrict(self, allowed: Tensor) -> "SemiMarkovChain":
        """The chain of the paths that keep to `allowed` [B,T,K]. Their scores do not change."""
        return SemiMarkovChain(self.chain.restrict(allowed), self.durations, self.tail, self.censored)


def _tables(p: Potentials, lengths: Lengths) -> list[Tensor | None]:
    """Every score, in the order of `Counts`, with the defaults and the legal moves spelled out."""
    tail = p.emissions.new_zeros(len(lengths.durations), 2) if lengths.tail is None else lengths.tail
    return [p.emissions, p.moves(), *p.edges(), lengths.durations, tail, lengths.survival]


def _expected(counts: Counts, p: Potentials, lengths: Lengths) -> Tensor:
    """The expected sum [B] of the finite scores along a path."""
    pairs = zip(counts[1:], _tables(p, lengths), strict=True)
    return sum((count * _finite(scores)).flatten(1).sum(1) for count, scores in pairs if scores is not None)  # type: ignore[return-value]
