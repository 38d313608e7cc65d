"""A tagger's networks, run one word at a time for any number of streams."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pmmtorch.nets.layers import State
from pmmtorch.nets.words import PreparedWords, WordModel, WordTerms

if TYPE_CHECKING:
    from pmmtorch.tagger.tagger import Tagger

CACHED_WORDS = 8192


class Place(NamedTuple):
    """How far the networks have read in one stream."""

    encoder: State | None = None
    head: State | None = None
    steps: int = 0


def _join(states: Sequence[State | None]) -> State | None:
    if len(states) == 1 or states[0] is None:
        return states[0]
    return tuple(torch.cat(parts) for parts in zip(*states, strict=True))


def _split(state: State, count: int) -> list[State]:
    if count == 1 or not state:
        return [state] * count
    return list(zip(*(tensor.split(1) for tensor in state), strict=True))


def _numpy(scores: Tensor) -> ndarray:
    return scores.to("cpu", torch.float64).detach().numpy()


class Reader:
    """Remembers what depends on the weights alone: the word model's tables, and recent words' vectors.

    So it is valid only until the weights change. Its methods expect eval mode and no gradients.
    """

    def __init__(self, tagger: Tagger) -> None:
        self.head, self.encoder, self.device = tagger.head, tagger.encoder, tagger.device
        self.delay = tagger.look_ahead
        law = getattr(tagger.head, "observation_model", None)
        self.word_model: Any = law if isinstance(law, WordModel) else None
        self.tables = () if self.word_model is None else self.word_model.classes.tables()
        legal, size = self.head.legal(next(tagger.parameters())), self.head.num_states + 1
        self.penalties = np.zeros((size, size)) if legal is None else np.where(legal.cpu(), 0, -np.inf)
        self._words: OrderedDict[str, State] = OrderedDict()
        if self.word_model is not None:  # A word costs it far less in one large batch than alone.
            self.look_up(self.word_model.known_words()[:CACHED_WORDS][::-1])

    def look_up(self, words: Sequence[str]) -> list[State]:
        """Each word's context-free tensors, shaped `[1,1,...]`."""
        cache = self._words
        if new := [word for word in dict.fromkeys(words) if word not in cache]:
            found: State = ()
            if self.word_model is not None:
                found = self.word_model.terms(self.word_model.describe(new).to(self.device)[:, None])
            if self.encoder is not None:
                found += (self.encoder.embed(self.encoder.describe(new).to(self.device))[:, None],)
            for word, tensors in zip(new, _split(found, len(new)), strict=True):
                # A view would keep its whole batch alive.
                cache[word] = tensors if len(new) == 1 else tuple(tensor.clone() for tensor in tensors)
        for word in words:
            cache.move_to_end(word)
        inputs = [cache[word] for word in words]
        while len(cache) > CACHED_WORDS:
            cache.popitem(last=False)
        return inputs

    def padding(self) -> State:
        """What a delayed encoder reads past the end of a sentence."""
        return (torch.zeros_like(self.look_up([""])[0][0]),)

    def advance(self, places: Sequence[Place], inputs: Sequence[State]) -> list[tuple[Place, ndarray | None]]:
        """Each stream's next place, and its next scores `[from, to]` unless the encoder is still waiting."""
        stages: dict[float, list[int]] = {}
        for index, place in enumerate(places):  # Streams that are still starting up take other code paths.
            stages.setdefault(min(place.steps, self.delay + 1), []).append(index)
        results: dict[int, tuple[Place, ndarray | None]] = {}
        for group in stages.values():
            answers = self._advance([places[i] for i in group], _join([inputs[i] for i in group]) or ())
            results.update(zip(group, answers, strict=True))
        return [results[index] for index in range(len(places))]

    def _observations(self, inputs: State) -> Any:
        if self.word_model is None:
            return None
        return PreparedWords(WordTerms(*inputs[: len(WordTerms._fields)]), self.tables)

    def _advance(self, places: list[Place], inputs: State) -> list[tuple[Place, ndarray | None]]:
        count, features, words = len(places), None, self._observations(inputs)
        memory: State = ()
        if self.encoder is not None:
            features, memory = self.encoder.advance(inputs[-1], _join([place.encoder for place in places]))
        memories = _split(memory, count)
        if places[0].steps < self.delay:
            return [(Place(m, None, p.steps + 1), None) for m, p in zip(memories, places, strict=True)]

        before = _join([place.head for place in places])
        emissions, transitions, start, after = self.head.potentials(features, None, words, before)
        scores = _numpy(emissions)
        if before is not None:
            moves = _numpy(transitions)
            scores = scores + (moves if moves.ndim == 2 else moves[:, 0]) + self.penalties[:-1, :-1]
        else:
            scores = scores + self.penalties[-1, :-1] + (0 if start is None else _numpy(start)[..., None, :])
        states = zip(memories, _split(after, count), places, scores, strict=True)
        return [(Place(memory, state, place.steps + 1), row) for memory, state, place, row in states]

    def end_scores(self, state: State) -> ndarray:
        """`[S,1]`, for one stream."""
        end = self.head.end_scores(state)
        return self.penalties[:-1, -1:] + (0 if end is None else _numpy(end).reshape(-1, 1))
