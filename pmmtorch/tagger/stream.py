"""Tagging word by word, in constant time and memory."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pmmtorch.schemes import Speller
from pmmtorch.tagger.latent_online import LatentDecoder, LatentFilter
from pmmtorch.tagger.online import Decoder, Filter
from pmmtorch.tagger.reader import Place

if TYPE_CHECKING:
    from pmmtorch.tagger.generation import Forecast
    from pmmtorch.tagger.tagger import Tagger


class Step(NamedTuple):
    """What a stream knows after a word. Tensors are float32, on the CPU.

    A model that looks `w` words ahead answers for the word `w` places back, so its first `w` steps are empty.
    """

    position: int  # t, the word that `probs` is about, counted from 0; negative in an empty step
    probs: Tensor | None  # [K], the filter p(tag t | words so far)
    smoothed: Tensor | None  # [lag + 1, K], p(tag s | words so far) for s = t - lag, ..., t; fewer at first
    entropy: float  # of the tags 0 to t and any latent states, given the words so far, in nats
    committed: list[str]  # the tags that just became final; they follow those committed before


class Stream:
    """One sequence, tagged as its words arrive. `Tagger.stream` makes one, and describes the arguments.

    Attributes:
        last: the latest `Step`. After `finish` it takes the end of the sequence into account.
    """

    def __init__(self, tagger: Tagger, max_delay: int | None = None, lag: int = 0) -> None:
        _check_options(tagger, max_delay, lag)
        self.tagger, self.is_finished = tagger, False
        self._delay, self._place = int(tagger.look_ahead), Place()
        self._speller = Speller(tagger.metadata.get("answer_scheme"))
        self.last = Step(-1 - self._delay, None, None, 0.0, [])
        with tagger.reading():  # Its one-off preparation should not delay the first word.
            wait = None if max_delay is None else max_delay - self._delay
            self._filter, self._decoder = _inference(tagger, lag, wait)

    def push(self, word: str) -> Step:
        """Read one more word."""
        return push_all([self], [word])[0]

    def finish(self) -> list[str]:
        """End the sequence, and return the tags that were still undecided."""
        self._check_open()
        tags: list[str] = []
        if self._place.steps:
            with self.tagger.reading() as reader:
                for _ in range(self._delay):
                    tags += self._take(*reader.advance([self._place], [reader.padding()])[0]).committed
                end = reader.end_scores(self._place.head or ())
            self._filter.close(end)
            self.last = self._report(self._decoder.close(end), is_last=True)
            tags += self.last.committed
        self.is_finished, self.last = True, self.last._replace(committed=tags)
        return tags

    def copy(self) -> Stream:
        """An independent stream at the same point, on the same tagger."""
        twin = copy.copy(self)
        twin._filter, twin._decoder = self._filter.copy(), self._decoder.copy()
        return twin

    def forecast(self) -> Forecast:
        """The law of the next tag and the next word. Only a generative tagger has one."""
        self._check_open()
        weights = self._filter.probs[:, None]
        if self.tagger.head.max_duration is not None and self._place.head is not None:
            leaving = self._filter.leaving()[:, None]
            weights = np.where(np.eye(len(leaving), len(leaving) + 1), (weights - leaving).clip(0), leaving)
        return self.tagger.forecast_from(self._place.head, weights)

    def _check_open(self) -> None:
        if self.is_finished:
            raise ValueError("this stream is finished: start another with tagger.stream()")

    def _take(self, place: Place, scores: ndarray | None) -> Step:
        if scores is None:
            self._place, self.last = place, self.last._replace(position=self.last.position + 1, committed=[])
        else:
            self._filter.push(scores)
            self._place = place
            self.last = self._report(self._decoder.push(scores))
        return self.last

    def _report(self, tags: list[int], is_last: bool = False) -> Step:
        smoothed, names = self._filter.smoothed().astype("float32"), self.tagger.labels.names
        committed = [names[tag] for tag in tags]
        if self._speller.scheme is not None:
            self._speller, committed = self._speller.push(committed, is_last)
        return Step(
            position=self._place.steps - 1 - self._delay,
            probs=torch.from_numpy(smoothed[-1]),
            smoothed=torch.from_numpy(smoothed),
            entropy=self._filter.entropy,
            committed=committed,
        )


def push_all(streams: Sequence[Stream], words: Sequence[str]) -> list[Step]:
    """Give each stream its next word, running the networks once for all. Their positions may differ."""
    if isinstance(words, str) or len(streams) != len(words):
        raise ValueError(f"expected a list of {len(streams)} words, one for each stream, got {words!r:.80}")
    if len(set(streams)) < len(streams):
        raise ValueError("a stream is listed twice; it can take only one word at a time")
    for stream, word in zip(streams, words, strict=True):
        stream._check_open()
        stream.tagger.check_step(word)
        if stream.tagger is not streams[0].tagger:
            raise ValueError("streams that advance together must come from one tagger")
    if not streams:
        return []
    if streams[0].tagger.metadata.get("lowercase"):
        words = [word.lower() for word in words]
    with streams[0].tagger.reading() as reader:
        results = reader.advance([stream._place for stream in streams], reader.look_up(words))
    return [stream._take(*result) for stream, result in zip(streams, results, strict=True)]


def _inference(tagger: Tagger, lag: int, max_delay: int | None) -> tuple[Any, Any]:
    """The filter and the decoder for the head's kind of chain."""
    head = tagger.head
    if head.is_markov:
        return Filter(lag), Decoder(max_delay)
    if head.max_duration is None:
        return LatentFilter(head.num_latent, lag), LatentDecoder(head.num_latent, max_delay)
    from pmmtorch.tagger.semi_online import SemiDecoder, SemiFilter

    hazards = head.durations.hazards(head.legal(head.durations.lengths.weight))
    return SemiFilter(hazards, lag), SemiDecoder(hazards, max_delay)


def _check_options(tagger: Tagger, max_delay: int | None, lag: int) -> None:
    for name, value in (("max_delay", 0 if max_delay is None else max_delay), ("lag", lag)):
        if not isinstance(value, int) or value < 0:
            raise ValueError(f"{name} must be a whole number of words, 0 or more, got {value!r}")
    if tagger.look_ahead == math.inf:
        raise ValueError(
            "a bidirectional model cannot stream: its encoder reads the whole sentence, so every new word "
            "changes all earlier scores. Train one with encoder=lstm or head=pmm, or distil this one"
        )
    if max_delay is None:
        return
    if max_delay < tagger.look_ahead:
        raise ValueError(
            f"this model's encoder looks {tagger.look_ahead} words into the future, so max_delay must be at "
            f"least {tagger.look_ahead}, got {max_delay}"
        )
    if max_delay == tagger.look_ahead and tagger.labels.has_end_rules:
        raise ValueError(
            f"in {tagger.labels.scheme} some tags cannot end a sequence, so a tag must wait for the next "
            f"word: max_delay must be at least {max_delay + 1}"
        )
