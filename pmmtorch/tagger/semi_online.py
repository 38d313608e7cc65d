"""The filter and the decoder of a stream with durations, in O(K² + K·D) a step.

Their states are a tag and the age of its run, as in `scan.semi`. They take the scores of the plain chain.
"""

from __future__ import annotations

import numpy as np
from numpy import ndarray

from pmmtorch.heads.durations import Hazards
from pmmtorch.tagger.latent_online import LatentDecoder
from pmmtorch.tagger.online import _LOWEST, Filter


def _opening(hazards: Hazards, start: ndarray) -> ndarray:
    """The scores [K,D+1] of the states at the first position."""
    scores = np.full_like(hazards.stay, -np.inf)
    scores[:, 0] = start[0] + hazards.enter
    return scores


def _between(hazards: Hazards, scores: ndarray) -> ndarray:
    """The scores [from, to] of opening a run after that of another tag."""
    between = scores + hazards.enter
    np.fill_diagonal(between, -np.inf)
    return between


def _mix(scores: ndarray, entropies: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Merge the ways [K,n] into each tag: their total score, the entropy of their paths, and their law."""
    top = scores.max(1)
    shifted = np.maximum(scores - np.maximum(top, _LOWEST)[:, None], _LOWEST)
    law = np.exp(shifted)
    total = np.maximum(law.sum(1), 1)
    law /= total[:, None]
    log_total = np.log(total)
    return top + log_total, (law * (entropies - shifted)).sum(1) + log_total, law


class SemiFilter(Filter):
    """`probs`, `entropy` and `smoothed` are over the tags. The current run may always go on."""

    def __init__(self, hazards: Hazards, lag: int) -> None:
        super().__init__(lag)
        self.hazards = hazards

    def push(self, scores: ndarray) -> None:
        hazards, shape = self.hazards, self.hazards.stay.shape
        if self._is_new:
            self._settle(_opening(hazards, scores).ravel(), np.zeros(hazards.stay.size))
            self._is_new = False
            return
        alpha, entropies = self._log_probs.reshape(shape), self._entropies.reshape(shape)
        leaving, left, age = _mix(alpha + hazards.leave, entropies)
        entering, entered, tag = _mix(_between(hazards, scores).T + leaving, left)
        staying = alpha + hazards.stay + scores.diagonal()[:, None]
        beyond, aged, old = _mix(staying[:, -2:], entropies[:, -2:])
        self._settle(
            np.column_stack([entering, staying[:, :-2], beyond]).ravel(),
            np.column_stack([entered, entropies[:, :-2], aged]).ravel(),
        )
        self._kernels.append((tag, age, old))  # type: ignore[arg-type]

    def close(self, end: ndarray) -> None:
        super().close((end + self.hazards.close).reshape(-1, 1))

    def _settle(self, messages: ndarray, entropies: ndarray) -> None:
        super()._settle(messages, entropies)
        self._states = self.probs.reshape(self.hazards.stay.shape)
        self.probs = self._states.sum(1)

    def leaving(self) -> ndarray:
        """`p(x_t = k and its run ends at t | scores up to t)` [K], if the hazards are those of a law."""
        return (self._states * np.exp(self.hazards.leave)).sum(1)

    def smoothed(self) -> ndarray:
        rows = [self._states]
        for tag, age, old in reversed(self._kernels):
            after = rows[-1]
            rows.append(
                np.hstack([after[:, 1:-1], after[:, -1:] * old]) + age * after[:, 0].dot(tag)[:, None]
            )
        return np.array(rows[::-1]).sum(2)


class SemiDecoder(LatentDecoder):
    """Online Viterbi, with the age of a run as its latent value."""

    def __init__(self, hazards: Hazards, max_delay: int | None) -> None:
        super().__init__(hazards.stay.shape[1], max_delay)
        self.hazards = hazards

    def close(self, end: ndarray) -> list[int]:
        return super().close((end + self.hazards.close).reshape(-1, 1))

    def _step(self, scores: ndarray) -> tuple[ndarray, ndarray]:
        """The best score of each state [K,D+1], and the state before it."""
        hazards, ages = self.hazards, self.num_latent
        if len(self._best) == 1:
            return _opening(hazards, scores), np.zeros(hazards.stay.shape, dtype=np.intp)
        alpha = self._best.reshape(-1, ages)
        leaving, staying = alpha + hazards.leave, alpha + hazards.stay + scores.diagonal()[:, None]
        entering = leaving.max(1)[:, None] + _between(hazards, scores)
        pointers, tags = np.arange(-1, alpha.size - 1).reshape(alpha.shape), entering.argmax(0)
        pointers[:, 0] = tags * ages + leaving.argmax(1)[tags]
        pointers[:, -1] += staying[:, -1] > staying[:, -2]
        return np.column_stack([entering.max(0), staying[:, :-2], staying[:, -2:].max(1)]), pointers

    def _extend(self, scores: ndarray) -> None:
        best, pointers = (table.ravel() for table in self._step(scores))
        self._best = best - best.max()
        self._roots = self._roots[pointers] if self._pointers else np.arange(len(best))
        self._pointers.append(pointers)
