"""Inference on a chain whose positions arrive one at a time, in float64 NumPy.

Each class takes `scores[from, to]` for the next position: a single row at the first one, and a single column,
the end scores, to close the chain. Arrays are replaced and never changed, so copies can share them.
"""

from __future__ import annotations

import copy
import math
from collections import deque
from typing import Self

import numpy as np
from numpy import ndarray

_LOWEST = -1e300  # Stands in for -inf only where it is then multiplied by an exact 0.


class Filter:
    """The filter, fixed-lag smoothing, and the path's entropy by Desbouvries's recursion. O(lag · K²) a step.

    Attributes:
        probs: `p(x_t | scores up to t)`.
        entropy: `H(x_{1:t} | scores up to t)`, in nats.
    """

    def __init__(self, lag: int) -> None:
        self._log_probs, self._entropies = np.zeros(1), np.zeros(1)
        self._kernels: deque[ndarray] = deque(maxlen=lag)
        self._is_new = True
        self.probs, self.entropy = np.ones(1), 0.0

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._kernels = self._kernels.copy()
        return twin

    def push(self, scores: ndarray) -> None:
        joint = self._log_probs[:, None] + scores
        top = joint.max(0)
        shifted = np.maximum(joint - np.maximum(top, _LOWEST), _LOWEST)  # Finite, so that 0 · log 0 is 0.
        kernel = np.exp(shifted)
        total = np.maximum(kernel.sum(0), 1)  # Below 1 only in a forbidden column, whose top is -inf.
        kernel /= total  # p(from | to)
        log_total = np.log(total)
        self._settle(top + log_total, (kernel * (self._entropies[:, None] - shifted)).sum(0) + log_total)
        if not self._is_new:
            self._kernels.append(kernel)
        self._is_new = False

    def close(self, end: ndarray) -> None:
        self._settle(self._log_probs + end[:, 0], self._entropies)

    def _settle(self, messages: ndarray, entropies: ndarray) -> None:
        """Normalise the messages; `entropies` are those of the earlier tags, given the current one."""
        log_total = np.logaddexp.reduce(messages)
        if not math.isfinite(log_total):
            raise ValueError("the model leaves no legal tag for this word, or its scores hold NaN")
        self._log_probs, self._entropies = messages - log_total, entropies
        self.probs = np.exp(self._log_probs)
        self.entropy = float(self.probs.dot(entropies - np.maximum(self._log_probs, _LOWEST)))

    def smoothed(self) -> ndarray:
        """`p(x_s | scores up to t)` for the last `lag + 1` positions, oldest first."""
        rows = [self.probs]
        for kernel in reversed(self._kernels):
            rows.append(kernel.dot(rows[-1]))
        return np.array(rows[::-1])


class Decoder:
    """Online Viterbi. A tag is final once the best paths to all current tags agree on it.

    With `max_delay`, a position that has waited that long takes the tag of the best path so far, and the
    positions after it are decoded again from that tag, so the result is still a legal path.
    """

    def __init__(self, max_delay: int | None) -> None:
        self.max_delay = max_delay
        self._best = np.zeros(1)  # The best score of a path to each current tag.
        self._roots = np.zeros(1, dtype=np.intp)  # Those paths' tags at the oldest undecided position.
        self._pointers: deque[ndarray] = deque()  # For each undecided position, each tag's best predecessor.
        self._scores: deque[ndarray] = deque()  # Their scores, kept only with max_delay.

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._pointers, twin._scores = self._pointers.copy(), self._scores.copy()
        return twin

    def push(self, scores: ndarray) -> list[int]:
        """Take one position, and return the tags that became final."""
        self._extend(scores)
        if self.max_delay is not None:
            self._scores.append(scores)
        final = self._agreed()
        if self.max_delay is not None and len(self._pointers) > self.max_delay:
            final = [self._force(), *self._agreed()]
        return final

    def close(self, end: ndarray) -> list[int]:
        """The tags of all undecided positions."""
        return self._commit(int((self._best + end[:, 0]).argmax()), len(self._pointers))

    def _extend(self, scores: ndarray) -> None:
        joint = self._best[:, None] + scores
        pointers, best = joint.argmax(0), joint.max(0)
        self._best = best - best.max()
        self._roots = self._roots[pointers] if self._pointers else np.arange(len(best))
        self._pointers.append(pointers)

    def _agreed(self) -> list[int]:
        # The roots tell in O(K) whether anything is final, so a long undecided run costs nothing per step.
        alive = self._best > -np.inf
        if not self._pointers or len(set(self._roots[alive].tolist())) > 1:
            return []
        tags, count = np.arange(len(alive)), len(self._pointers)
        for pointers in reversed(self._pointers):
            if len(set(tags[alive].tolist())) == 1:
                break
            self._roots, tags, count = tags, pointers[tags], count - 1
        return self._commit(int(tags[alive][0]), count)

    def _commit(self, last: int, count: int) -> list[int]:
        """Drop the oldest `count` positions, and return their path, which ends on `last`."""
        path = []
        for pointers in [self._pointers.popleft() for _ in range(count)][::-1]:
            path.append(last)
            last = int(pointers[last])
            if self._scores:
                self._scores.popleft()
        return path[::-1]

    def _force(self) -> int:
        tag = int(self._roots[self._best.argmax()])
        self._best = np.where(np.arange(len(self._best)) == tag, 0, -np.inf)
        self._scores.popleft()
        self._pointers.clear()
        for scores in self._scores:
            self._extend(scores)
        return tag
