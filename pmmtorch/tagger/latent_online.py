"""The filter and the decoder of a stream whose states are numbered `tag * num_latent + u`."""

from __future__ import annotations

import numpy as np
from numpy import ndarray

from pmmtorch.tagger.online import Decoder, Filter


class LatentFilter(Filter):
    """`smoothed` is over the tags; `probs` and `entropy` are those of the states."""

    def __init__(self, num_latent: int, lag: int) -> None:
        super().__init__(lag)
        self.num_latent = num_latent

    def smoothed(self) -> ndarray:
        states = super().smoothed()
        return states.reshape(len(states), -1, self.num_latent).sum(2)


class LatentDecoder(Decoder):
    """The tags of the best path of states.

    A tag is final once the surviving paths agree on it, even if their latent values never meet.
    """

    def __init__(self, num_latent: int, max_delay: int | None) -> None:
        super().__init__(max_delay)
        self.num_latent = num_latent

    def close(self, end: ndarray) -> list[int]:
        return [state // self.num_latent for state in super().close(end)]

    def _force(self) -> int:
        return super()._force() // self.num_latent

    def _agreed(self) -> list[int]:
        alive = self._best > -np.inf
        if not self._pointers or self._shared_tag(self._roots[alive]) is None:
            return []
        trail = [np.arange(len(alive))]  # Each path's states, newest first.
        for pointers in list(self._pointers)[:0:-1]:
            trail.append(pointers[trail[-1]])
        final = []
        for states in reversed(trail):
            self._roots, tag = states, self._shared_tag(states[alive])
            if tag is None:
                break
            final.append(tag)
            self._pointers.popleft()
            if self._scores:
                self._scores.popleft()
        return final

    def _shared_tag(self, states: ndarray) -> int | None:
        tags = set((states // self.num_latent).tolist())
        return tags.pop() if len(tags) == 1 else None
