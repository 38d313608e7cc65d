"""What only a generative tagger can do: forecast the next tag and word, and sample tagged sentences."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from numpy import ndarray
from torch import Tensor

from pmmtorch.nets.layers import State
from pmmtorch.nets.words import PreparedWords, WordTerms

if TYPE_CHECKING:
    from pmmtorch.tagger.tagger import Tagger


class Forecast(NamedTuple):
    """The law of what comes next. `tags.sum() + stop` is 1, and so is `word_probs.sum() + other + stop`."""

    tags: Tensor  # [K], q(next tag | words so far)
    stop: float  # q(the sentence ends here | words so far)
    words: list[str]  # the known words
    word_probs: Tensor  # q(next word | words so far) for each of them
    other: float  # what is left for all other spellings

    def top_words(self, count: int = 10) -> list[tuple[str, float]]:
        """The likeliest next words, with their probabilities."""
        probs, places = self.word_probs.topk(min(count, len(self.words)))
        return [
            (self.words[place], prob) for place, prob in zip(places.tolist(), probs.tolist(), strict=True)
        ]


class Sample(NamedTuple):
    words: list[str]
    tags: list[str]
    is_complete: bool  # False if `max_length` cut it short


class Writer:
    """A generative tagger's step, for all known words at once. It is valid only until the weights change."""

    def __init__(self, tagger: Tagger) -> None:
        self.head: Any = tagger.head
        self.model, self.encoder, self.device = tagger.word_model, tagger.encoder, tagger.device
        self.words = self.model.known_words()
        self.terms = self.model.terms(self.model.describe(self.words).to(self.device))
        self.tables = self.model.classes.tables()
        self.is_spoken = self.terms.group.bincount(minlength=self.model.lexicon.num_classes) > 0

    def _step(self, state: State | None) -> tuple[Tensor | None, Tensor, Tensor]:
        """The context, `q(next state or stop | state)` [S+1,S+1], and `q(class | both)` [C,S+1,S]."""
        context, size = self.head.context(state), self.head.num_states
        moves = self.head.moves(context).reshape(size + 1, size + 1).exp()
        groups = torch.arange(len(self.is_spoken), device=self.device)[None]
        classes = self.model.classes(groups, context, self.tables).exp().reshape(groups.shape[1], -1, size)
        return None if context is None else context[0], moves, classes.expand(-1, size + 1, -1)

    def forecast(self, state: State | None, filtered: ndarray) -> Forecast:
        """`filtered` is the stream's weight on each move, `[S, 1 or S+1]`."""
        context, moves, classes = self._step(state)
        rows = slice(-1, None) if state is None else slice(0, -1)
        pairs = torch.from_numpy(filtered).to(moves) * moves[rows]
        tags, stop = pairs[:, :-1].sum(0).view(-1, self.head.num_latent).sum(1), float(pairs[:, -1].sum())
        by_class = (classes[:, rows] * pairs[:, :-1]).sum(1)
        words = (by_class[self.terms.group] * self.model.within_class(self.terms, context).exp()).sum(1)
        other = max(0.0, 1 - stop - float(words.sum()))
        return Forecast(tags.cpu(), stop, list(self.words), words.cpu(), other)

    def sample(self, max_length: int, generator: torch.Generator | None) -> Sample:
        """Draw a tag, then a class, then one of the class's known words, until the model stops."""

        def draw(weights: Tensor) -> int:
            return int(torch.multinomial(weights.cpu(), 1, generator=generator))

        if not self.words:
            raise ValueError("the model knows no word to sample: all those of its corpus are in mixed case")
        words: list[str] = []
        tags: list[str] = []
        boundary = previous = self.head.num_states
        state = features = memory = None
        lasted = 0
        while True:
            context, moves, classes = self._step(state)
            tag = draw(moves[previous] * self._run_weights(previous, lasted))
            lasted = lasted + 1 if tag == previous else 1
            if tag == boundary or len(words) == max_length:
                return Sample(words, tags, tag == boundary)
            group = draw(classes[:, previous, tag] * self.is_spoken)
            members = (self.terms.group == group).nonzero()[:, 0]
            terms = WordTerms(*(term[members] for term in self.terms))
            word = members[draw(self.model.within_class(terms, context)[:, tag].softmax(0))]
            chosen = PreparedWords(self.terms, self.tables).select(word.reshape(1, 1))
            words.append(self.words[int(word)])
            if self.encoder is not None:
                vectors = self.encoder.embed(self.encoder.describe(words[-1:]).to(self.device))
                features, memory = self.encoder.advance(vectors[:, None], memory)
            state, previous = self.head.potentials(features, None, chosen, state).state, tag
            tags.append(self.head.labels[tag // self.head.num_latent])

    def _run_weights(self, tag: int, lasted: int) -> Tensor | float:
        """What durations make of each move `[K+1]` from a tag that has lasted that long."""
        if self.head.max_duration is None or not lasted:
            return 1.0
        lengths, tail = self.head.durations.scores(self.head.legal(self.is_spoken))
        if lasted >= self.head.max_duration:
            leave = tail[tag, 1].exp()
        else:
            leave = lengths[tag, lasted - 1 :].softmax(0)[0]
        return torch.where(torch.arange(len(lengths) + 1, device=leave.device) == tag, 1 - leave, leave)
