"""Normal laws for vectors: diagonal or full, mixed, autoregressive and pairwise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pmmtorch.labels import Labels
from pmmtorch.nets.estimation import Sample, first_estimate
from pmmtorch.nets.layers import Table, check_pairs, take, widen, without_autocast
from pmmtorch.nets.observations import BuiltInModel, refuse_rows
from pmmtorch.nets.scaling import Standardiser
from pmmtorch.vectors import as_sequences

MAX_PARAMETERS = 200_000_000

_SCORES_AT_ONCE = 2**18  # Without gradients, residuals are made in blocks that stay in the cache.
_CONTEXT_RANGE = 4.0  # The context multiplies a scale by at most the exponential of this.


class Law(NamedTuple):
    """`y ~ Σ_m weights · N(mean + slopes @ past, covariance)`, for R rows, S states and M components.

    `past` holds the previous vectors, the latest first. The last row is the law of the first position. R is
    S + 1 for a pairwise model, whose row is the previous state; else 2 if there are slopes; else 1.
    """

    mean: Tensor  # [R,S,M,F]
    covariance: Tensor  # [R,S,M,F], or [R,S,M,F,F] if full
    slopes: Tensor  # [R,S,M,F,order·F]
    weights: Tensor  # [R,S,M]


class Signal(NamedTuple):
    """Standardised vectors, each with those before it. What would precede the first counts as the centre."""

    vectors: Tensor  # [B,T,F]
    past: Tensor  # [B,T,order·F]
    is_first: Tensor  # [B,T]


class Gaussian(BuiltInModel):
    """Observations are vectors `[B,T,size]`, with a normal law, or a mixture of them, for each state.

    In a PMC or PMM a network also reads the context, and moves the means, the scales and the mixture weights.
    What is trained is a correction to a fixed law, in units of that law's own deviations, so one learning
    rate suits data of any scale. `fit` estimates that law from data, and `set_law` sets it.

    Args:
        min_scale: the floor of every standard deviation, as a share of the feature's own (1 without `fit`).
            With a full covariance it holds for each feature given those before it.
        covariance: "diagonal" or "full".
        components: how many normal laws each state mixes.
        order: how many previous vectors the mean is a linear function of.
        pairwise: give each pair of neighbouring states its own law. It needs a PMC or PMM.
    """

    mean: Tensor  # The fixed law, in standard units; `factor` holds scales or Cholesky factors.
    slopes: Tensor
    factor: Tensor
    log_weights: Tensor

    def __init__(
        self,
        size: int,
        min_scale: float = 1e-3,
        *,
        covariance: str = "diagonal",
        components: int = 1,
        order: int = 0,
        pairwise: bool = False,
    ) -> None:
        super().__init__()
        for name, value, least in (("size", size, 1), ("components", components, 1), ("order", order, 0)):
            if type(value) is not int or value < least:
                raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")
        if not 0 < min_scale < 1:
            raise ValueError(f"min_scale must lie between 0 and 1, got {min_scale}")
        if covariance not in ("diagonal", "full"):
            raise ValueError(f"covariance must be diagonal or full, got {covariance!r}")
        self.size, self.min_scale, self.is_full = size, min_scale, covariance == "full"
        self.components, self.order, self.pairwise = components, order, pairwise
        self.standard = Standardiser(size)
        self._corpus: tuple[Tensor, list[int], list[Any]] | None = None

    @classmethod
    def fit(
        cls, sequences: Sequence[Any], tag_lists: Sequence[Sequence[Any]] | None = None, **options: Any
    ) -> Gaussian:
        """A model in the units of these sequences `[T,size]`, whose head starts from their estimated law.

        States and components that the tags (`None` where unknown) do not tell apart start from k-means.
        """
        arrays = as_sequences(sequences, tag_lists=tag_lists)
        if not sum(map(len, arrays)):
            raise ValueError("cannot fit a Gaussian: the sequences hold no vectors")
        vectors = torch.cat([torch.from_numpy(array) for array in arrays])
        model = cls(vectors.shape[1], **options)
        model.standard.measure(vectors)
        tags = [None] * len(vectors) if tag_lists is None else [tag for row in tag_lists for tag in row]
        model._corpus = vectors, list(map(len, arrays)), tags
        return model

    def _build(self, labels: Labels, context_size: int | None) -> None:
        states, size = len(labels) * self.num_latent, self.size
        if self.pairwise:
            check_pairs(states)
            if context_size is None:
                raise ValueError("a pairwise law reads the previous state, so it needs a PMC or PMM")
        laws = (states + 1 if self.pairwise else 2 if self.order else 1, states, self.components)
        if (count := math.prod(laws) * size * (2 + size * (self.order + self.is_full))) > MAX_PARAMETERS:
            raise ValueError(
                f"this Gaussian would have {count:,} parameters, past the limit of {MAX_PARAMETERS:,}: "
                "use a diagonal covariance, order 0 or fewer features"
            )
        factor = torch.eye(size) if self.is_full else torch.ones(size)
        self.register_buffer("mean", torch.randn(*laws[1:], size).repeat(laws[0], 1, 1, 1))
        self.register_buffer("slopes", torch.zeros(*laws, size, self.order * size))
        self.register_buffer("factor", factor.expand(*laws, *factor.shape).clone())
        self.register_buffer("log_weights", torch.zeros(laws))
        self.shift, self.log_scale = Table(*laws, size), Table(*laws, size)
        self.tilt = Table(*self.slopes[:-1].shape) if self.order else None
        self.shear = Table(*self.factor.shape) if self.is_full else None
        self.logits = Table(*laws) if self.components > 1 else None
        self.reader = self.network = None
        if context_size is not None:
            self.reader = nn.Linear(size, context_size)
            outputs = states * self.components * (2 * size + (self.components > 1))
            self.network = nn.Linear(context_size, outputs, bias=False)
        if self._corpus is not None:
            self._start_from(*self._corpus, labels)
        self._corpus = None

    def _start_from(self, vectors: Tensor, lengths: list[int], tags: list[Any], labels: Labels) -> None:
        rows = [self._signal(row[None], None) for row in self.standard(vectors).split(lengths)]
        signal = Signal(*(torch.cat(parts, 1)[0] for parts in zip(*rows, strict=True)))
        ids = labels.to_ids(
            None if tag is None or isinstance(tag, set | frozenset) else str(tag) for tag in tags
        )
        sample = Sample(*signal, torch.tensor(ids))
        shape = len(labels), self.num_latent, self.components
        self._anchor(*first_estimate(sample, shape, self.pairwise, self.is_full, self.min_scale))

    @torch.no_grad()
    def set_law(self, mean: Any, covariance: Any, slopes: Any = None, weights: Any = None) -> None:
        """Take this `Law`, in the data's units, whatever the context. Axes of 1 may be omitted.

        A deviation below the floor, `min_scale`, is raised to it.
        """

        def shaped(name: str, value: Any, like: Tensor) -> Tensor:
            value = torch.as_tensor(value, dtype=torch.float64, device=like.device)
            if value.squeeze().shape != like.squeeze().shape or not value.isfinite().all():
                raise ValueError(f"{name} must be finite and {list(like.shape)}, got {list(value.shape)}")
            return value.reshape(like.shape)

        self._check_bound()
        centre, spread = self.standard.centre.double(), self.standard.spread.double()
        slopes = shaped("slopes", 0 * self.slopes if slopes is None else slopes, self.slopes).clone()
        slopes[-1] = 0
        mean = shaped("mean", mean, self.mean) + slopes @ centre.repeat(self.order)
        units = spread[:, None] * spread if self.is_full else spread.square()
        weights = torch.ones_like(self.log_weights) if weights is None else weights
        weights = shaped("weights", weights, self.log_weights)
        if (weights < 0).any() or not weights.sum(-1).all():
            raise ValueError("the weights of each mixture must be at least 0, and not all 0")
        self._anchor(
            (mean - centre) / spread,
            shaped("covariance", covariance, self.factor) / units,
            slopes * spread.repeat(self.order) / spread[:, None],
            weights,
        )

    @torch.no_grad()
    def _anchor(self, mean: Tensor, covariance: Tensor, slopes: Tensor, weights: Tensor) -> None:
        """Set the fixed law in standard units, and zero the corrections."""
        factor = _cholesky(covariance, self.min_scale) if self.is_full else covariance.sqrt()
        if factor.isnan().any():
            raise ValueError("a covariance must be positive semi-definite")
        self.factor.copy_(factor if self.is_full else factor.clamp(min=self.min_scale))
        self.mean.copy_(mean)
        self.slopes.copy_(slopes)
        self.log_weights.copy_(weights.log())
        for layer in (self.shift, self.log_scale, self.tilt, self.shear, self.logits, self.network):
            if layer is not None:
                layer.weight.zero_()

    @torch.no_grad()
    def law(self) -> Law:
        """The current law in the data's units, as float64. In a PMC or PMM, it is that of a zero context."""
        self._check_bound()
        mean, factor, slopes, log_weights = (part.double() for part in self._corrected())
        centre, spread = self.standard.centre.double(), self.standard.spread.double()
        slopes = slopes * spread[:, None] / spread.repeat(self.order)
        mean = centre + spread * mean - slopes @ centre.repeat(self.order)
        covariance = (
            spread[:, None] * (factor @ factor.mT) * spread if self.is_full else (factor * spread) ** 2
        )
        return Law(mean, covariance, slopes, log_weights.exp())

    def _check_bound(self) -> None:
        if not self.is_bound:
            raise ValueError("this Gaussian has no states yet: use the head's copy, head.observation_model")

    def _scales(self, factor: Tensor) -> Tensor:
        return factor.diagonal(dim1=-2, dim2=-1) if self.is_full else factor

    def _stretch(self, scales: Tensor, amount: Tensor) -> Tensor:
        """What multiplies `scales` when their height above the floor is multiplied by `exp(amount)`."""
        return 1 + (1 - self.min_scale / scales).clamp(min=0) * amount.expm1()

    def _corrected(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Means, factors, slopes and log-weights, in standard units."""
        factor, slopes, log_weights = widen(self.factor), widen(self.slopes), widen(self.log_weights)

        def in_deviations(columns: Tensor) -> Tensor:
            return factor @ widen(columns) if self.is_full else factor[..., None] * columns

        mean = self.mean + in_deviations(self.shift.weight[..., None])[..., 0]
        if self.tilt is not None:
            slopes = slopes + in_deviations(F.pad(self.tilt.weight, (0, 0) * 4 + (0, 1)))
        if self.logits is not None:
            log_weights = log_weights + self.logits.weight
        stretch = self._stretch(self._scales(factor), widen(self.log_scale.weight))
        if self.shear is not None:
            factor, stretch = factor + in_deviations(self.shear.weight.tril(-1)), stretch.unsqueeze(-2)
        return mean, factor * stretch, slopes, log_weights.log_softmax(-1)

    def prepare(self, observations: Tensor, tags: Tensor | None = None) -> Signal:
        return self.read(observations, None)

    def read(self, observations: Tensor, live: Tensor | None, tags: Tensor | None = None) -> Signal:
        if observations.dim() != 3 or observations.shape[2] != self.size:
            raise ValueError(f"observations must be [B,T,{self.size}], got {list(observations.shape)}")
        refuse_rows(~observations.isfinite().all(2), "NaN or infinity")
        return self._signal(self.standard(observations, live).to(widen(self.mean).dtype), live)

    def _signal(self, vectors: Tensor, live: Tensor | None) -> Signal:
        places = torch.arange(vectors.shape[1], device=vectors.device).expand(vectors.shape[:2])
        ranks = places if live is None else live.cumsum(1) - live.long()
        if not self.order:
            return Signal(vectors, vectors[..., :0], ranks == 0)
        packed = (
            vectors if live is None else take(vectors, places.where(live, places + len(places.T)).argsort())
        )
        packed = F.pad(packed, (0, 0, self.order, 0))
        past = [take(packed, ranks + self.order - lag) for lag in range(1, self.order + 1)]
        return Signal(vectors, torch.cat(past, 2), ranks == 0)

    def advance(self, vectors: Tensor, before: Signal | None) -> Signal:
        """The signal of one more position `[B,1,size]`, given that of the previous one."""
        signal = self.prepare(vectors)
        if before is None:
            return signal
        past = torch.cat([before.vectors, before.past], 2)[..., : self.order * self.size]
        return Signal(signal.vectors, past, ~signal.is_first)

    def _prepared(self, observations: Signal | Tensor) -> Signal:
        return self.prepare(observations) if isinstance(observations, Tensor) else observations

    def embed(self, observations: Signal | Tensor) -> Tensor:
        reader: Any = self.reader
        return reader(self._prepared(observations).vectors.to(reader.weight.dtype)).tanh()

    def log_prob(self, observations: Signal | Tensor, context: Tensor | None) -> Tensor:
        terms = self.component_terms(observations, context)
        return terms.logsumexp(-1) if self.components > 1 else terms.squeeze(-1)

    def component_terms(self, observations: Signal | Tensor, context: Tensor | None) -> Tensor:
        """`log q(y_t, component | ...)`: `[B,T,S,M]`, or `[B,T,S+1,S,M]` if pairwise."""
        signal, moves = self._prepared(observations), None
        if context is not None and self.network is not None:
            moves = widen(self.network(context)).flatten(0, 1).unflatten(1, (1, *self.mean.shape[1:3], -1))
        with without_autocast(signal.vectors):
            terms = self._score(torch.cat(signal[:2], 2).flatten(0, 1), moves)
        terms = terms.unflatten(0, signal.is_first.shape)
        if self.order and not self.pairwise:
            return torch.where(signal.is_first[..., None, None], terms[:, :, 1], terms[:, :, 0])
        return terms if self.pairwise else terms.squeeze(2)

    def _score(self, inputs: Tensor, moves: Tensor | None) -> Tensor:
        """`[N,R,S,M]`, from each vector beside its past, and the network's outputs `[N,1,S,M,...]`."""
        mean, factor, slopes, log_weights = self._corrected()
        scales = self._scales(factor)
        constant = -scales.log().sum(-1) - self.standard.log_volume() - self.size * math.log(2 * math.pi) / 2
        is_elementwise = not self.is_full and not self.order
        if is_elementwise and moves is None:
            return _quadratic(inputs, mean, scales, constant + log_weights)
        if not is_elementwise:
            identity = torch.eye(self.size, dtype=mean.dtype, device=mean.device).expand(*mean.shape, -1)
            affine = torch.cat([identity, -slopes, -mean[..., None]], -1)
            if self.is_full:
                affine = torch.linalg.solve_triangular(factor, affine, upper=False).flatten(0, -2)
            else:
                affine = (affine / factor[..., None]).flatten(0, -2)

        def score(block: slice) -> Tensor:
            if is_elementwise:
                residuals = (inputs[block, None, None, None] - mean) / scales
            else:
                residuals = F.linear(inputs[block], affine[:, :-1], affine[:, -1]).unflatten(1, mean.shape)
            if moves is None:
                return constant + log_weights - residuals.square().sum(-1) / 2
            shift, amount, logits = moves[block].tensor_split([self.size, 2 * self.size], -1)
            stretch = self._stretch(scales, _CONTEXT_RANGE * (amount / _CONTEXT_RANGE).tanh())
            terms = constant - (((residuals - shift) / stretch).square() / 2 + stretch.log()).sum(-1)
            return terms + (log_weights + logits[..., 0]).log_softmax(-1) if self.components > 1 else terms

        if torch.is_grad_enabled() or torch.compiler.is_compiling() or not inputs.is_cpu:
            return score(slice(None))
        step = max(_SCORES_AT_ONCE // mean.numel(), 1)
        return torch.cat([score(slice(at, at + step)) for at in range(0, max(len(inputs), 1), step)])


def _quadratic(vectors: Tensor, mean: Tensor, scales: Tensor, constant: Tensor) -> Tensor:
    """`constant - |(y - mean) / scales|² / 2` as one matrix product, in float64 as its terms cancel."""
    middle = mean.detach().double().flatten(0, -2).mean(0)
    centred, mean, precision = vectors.double() - middle, mean.double() - middle, scales.double() ** -2
    weight = torch.cat([-precision / 2, precision * mean], -1).flatten(0, -2)
    bias = constant - (precision * mean.square()).sum(-1) / 2
    scores = F.linear(torch.cat([centred.square(), centred], 1), weight, bias.flatten())
    return scores.to(vectors.dtype).unflatten(1, bias.shape)


def _cholesky(covariance: Tensor, floor: float) -> Tensor:
    """Factors whose diagonal is at least `floor`, also of singular matrices; NaN for an indefinite one."""
    factor, failed = torch.linalg.cholesky_ex(covariance)
    is_low = (failed > 0) | (factor.diagonal(dim1=-2, dim2=-1).amin(-1) < floor * (1 - 1e-9))
    if is_low.any():
        values, axes = torch.linalg.eigh(covariance[is_low])
        is_indefinite = values.amin(-1) < -1e-6 * values.amax(-1)
        lifted = (axes * values.clamp(min=floor**2).unsqueeze(-2)) @ axes.mT
        factor[is_low] = torch.linalg.cholesky_ex(lifted).L.masked_fill(
            is_indefinite[:, None, None], math.nan
        )
    return factor
