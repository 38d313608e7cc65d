"""Feed streams from a tagger whose head reads vectors, or the ids of words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pmmtorch.nets.gaussian import Gaussian, Signal
from pmmtorch.nets.layers import State
from pmmtorch.nets.scaling import MAX_DEVIATIONS
from pmmtorch.tagger.reader import Place, Reader, _join, _numpy, _split
from pmmtorch.vectors import as_step

if TYPE_CHECKING:
    from pmmtorch.tagger.tagger import Tagger


class DirectReader(Reader):
    """Feeds streams from a `DirectTagger`. A Gaussian's latest vectors stand in for an encoder's state."""

    def __init__(self, tagger: Tagger) -> None:
        super().__init__(tagger)
        self.describe, self.law = tagger.describe, getattr(tagger.head, "observation_model", None)

    def look_up(self, words: Sequence[Any]) -> list[State]:
        rows = self.describe(words).to(self.device)
        return _split(((rows if self.encoder is None else self.encoder.embed(rows))[:, None],), len(words))

    def padding(self) -> State:
        encoder: Any = self.encoder
        return (encoder.embed.layer.weight.new_zeros(1, 1, encoder.embed.output_size),)

    def _observations(self, inputs: State) -> Any:
        return Signal(*inputs) if isinstance(self.law, Gaussian) else None if self.law is None else inputs[0]

    def _advance(self, places: list[Place], inputs: State) -> list[tuple[Place, np.ndarray | None]]:
        if not isinstance(self.law, Gaussian):
            return super()._advance(places, inputs)
        before = _join([place.encoder for place in places])
        signal = self.law.advance(inputs[0], None if before is None else Signal(*before))
        answers = zip(super()._advance(places, signal), _split(signal, len(places)), strict=True)
        return [(place._replace(encoder=memory), scores) for (place, scores), memory in answers]


class GaussianHMMReader(Reader):
    """The same for a Gaussian HMM, in NumPy. It has no network, and torch's calls would be most of a step."""

    def __init__(self, tagger: Tagger) -> None:
        super().__init__(tagger)
        head: Any = self.head
        law = head.observation_model
        self.centre, self.spread = _numpy(law.standard.centre), _numpy(law.standard.spread)
        self.mean, factor, self.slopes, log_weights = map(_numpy, law._corrected())
        scales = factor.diagonal(axis1=-2, axis2=-1) if law.is_full else factor
        self.whitening = np.linalg.inv(factor) if law.is_full else None
        self.scales, self.past = scales, np.zeros(self.slopes.shape[-1])
        self.constant = log_weights - np.log(scales * self.spread * math.sqrt(2 * math.pi)).sum(-1)
        self.moves = (_numpy(head.moves()) + self.penalties)[:, :-1]

    def look_up(self, words: Sequence[Any]) -> list[Any]:
        vectors = [(as_step(step, len(self.centre)) - self.centre) / self.spread for step in words]
        if any(abs(vector).max() > MAX_DEVIATIONS for vector in vectors):
            raise ValueError(f"a value is more than {MAX_DEVIATIONS:.0e} standard deviations from the mean")
        return vectors

    def advance(
        self, places: Sequence[Place], inputs: Sequence[Any]
    ) -> list[tuple[Place, np.ndarray | None]]:
        return [self._step(place, vector) for place, vector in zip(places, inputs, strict=True)]

    def _step(self, place: Place, vector: np.ndarray) -> tuple[Place, np.ndarray]:
        past: Any = place.encoder if place.steps else self.past
        row = 0 if place.steps else -1
        residuals = vector - self.mean[row] - self.slopes[row] @ past
        if self.whitening is None:
            residuals /= self.scales[row]
        else:
            residuals = (self.whitening[row] @ residuals[..., None])[..., 0]
        emissions = np.logaddexp.reduce(self.constant[row] - np.square(residuals).sum(-1) / 2, -1)
        latest: Any = np.append(vector, past)[: len(self.past)]
        return Place(latest, (), place.steps + 1), emissions + (
            self.moves[:-1] if place.steps else self.moves[-1:]
        )
