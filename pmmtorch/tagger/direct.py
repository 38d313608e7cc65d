"""Taggers whose head reads the observations as they are: vectors, or the ids of words. EM can fit them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from pmmtorch.heads.base import AnyChain
from pmmtorch.labels import Labels
from pmmtorch.nets import Bigram, Categorical, Gaussian
from pmmtorch.tagger import parts
from pmmtorch.tagger.batches import Batch, EncodedCorpus, EncodedVectors
from pmmtorch.tagger.direct_reader import DirectReader, GaussianHMMReader
from pmmtorch.tagger.reader import Reader
from pmmtorch.tagger.tagger import Tagger, TagLists
from pmmtorch.text import Token, tokenize
from pmmtorch.vectors import as_sequences, as_step
from pmmtorch.vocabulary import Sentences, check_word

if TYPE_CHECKING:
    from pmmtorch.data.records import Columns, Tagged
    from pmmtorch.em import Result

MAX_VALUES = 250_000_000
"""In any one array that the tagging of one sequence makes."""


class DirectTagger(Tagger):
    """What `VectorTagger` and `TableTagger` share. The rows of their batches are the observations."""

    def forward(self, batch: Batch, leave_out: bool = False) -> AnyChain:
        """The law of the batch's tags."""
        if self.encoder is not None:
            return super().forward(batch)
        if torch.is_grad_enabled():
            self._memory.clear()
        return self.head(mask=batch.mask, observations=batch.rows[batch.types])

    def fit_em(self, sequences: Sequence[Any], tag_lists: TagLists | None = None, **options: Any) -> Result:
        """Fit an HMM or PMC by `pmmtorch.em.fit`, which takes the options. Known tags are clamped."""
        from pmmtorch import em

        observations, tags, allowed = self.encode(sequences, tag_lists).unpadded()
        result = em.fit(self.head, observations, tags=tags, allowed=allowed, **options)
        self.eval()
        return result

    def _check_generative(self, action: str) -> None:
        if action in ("sample", "forecast"):
            raise ValueError(f"only a tagger with a word model can {action}; this is a {type(self).__name__}")
        super()._check_generative(action)

    def _reader(self) -> Reader:
        is_plain = self.reads_vectors and self.encoder is None and self.config["head"]["name"] == "hmm"
        return self._remembered(GaussianHMMReader if is_plain else DirectReader)


class VectorTagger(DirectTagger):
    """Vectors in, tags out. It does as `Tagger` does, with a sequence `[T,size]` for each sentence.

    In `build`, an HMM, PMC or PMM without an encoder is generative, on a `nets.Gaussian` whose options go
    under `gaussian`. By default it has no stop probability, as a recording may end anywhere.
    """

    reads_vectors = True

    def __init__(
        self,
        size: int,
        labels: Labels,
        config: dict[str, Any],
        metadata: Mapping | None = None,
        law: Gaussian | None = None,
    ) -> None:
        encoder = None
        if config["encoder"] is None:
            head = _generative(config["head"], labels, law or Gaussian(size, **config["head"]["gaussian"]))
        else:
            encoder = parts.make_encoder(config["encoder"], size)  # type: ignore[arg-type]
            head = parts.make_head(config["head"], labels, encoder)
        super().__init__(head, encoder, config, metadata)
        self.size = size

    @classmethod
    def untrained(
        cls,
        sequences: Sequence[np.ndarray],
        tag_lists: TagLists,
        labels: Labels,
        head: Mapping,
        encoder: Mapping | str | None,
        metadata: Mapping | None,
    ) -> VectorTagger:
        """A tagger in the units of these sequences."""
        if not sum(map(len, sequences)):
            raise ValueError("cannot build a tagger: the sequences hold no vectors")
        size, given = sequences[0].shape[1], {"name": encoder} if isinstance(encoder, str) else encoder or {}
        chosen = {head.get("name"), *head, given.get("name"), *given}
        for option in chosen & {
            parts.FEATURE_CRF,
            "word_model",
            "table",
            "pretrained",
            "vectors",
            "word_dropout",
        }:
            raise ValueError(f"{option} is for words, but these are vectors")
        if encoder is None and head.get("name") not in parts.DEFAULT_ENCODERS:
            options = _resolve({"stop": labels.has_end_rules, **head}, "gaussian", Gaussian)
            law = Gaussian.fit(sequences, tag_lists, **options["gaussian"])
            return cls(size, labels, {"head": options, "encoder": None}, metadata, law)
        if "gaussian" in head:
            raise ValueError("gaussian needs a generative head: hmm, pmc or pmm without an encoder")
        config: Any = dict(zip(("head", "encoder"), parts.resolve(head, encoder), strict=True))
        del config["encoder"]["word_dropout"]
        tagger: Any = cls(size, labels, config, metadata)
        tagger.encoder.embed.standard.measure(torch.from_numpy(np.concatenate(sequences)))
        return tagger

    def warm_up(self, sequences: Sequence[Any], tag_lists: TagLists, seed: int = 0) -> None:
        """Give a generative head a few steps of EM. By gradient alone, its moves take long to grow sticky."""
        options = self.config["head"]
        if options["name"] == "pmm":  # It starts as the PMC that has all its weights but the LSTM's.
            options = options | {"name": "pmc"}
        twin = VectorTagger(self.size, self.labels, {"head": options, "encoder": None})
        twin.fit_em(sequences, tag_lists, restarts=2, iterations=10, seed=seed)
        # EM gives a forbidden move the logit -inf, which no optimiser bears. The head masks it anyway.
        weights = {name: value.nan_to_num(neginf=-30.0) for name, value in twin.state_dict().items()}
        self.load_state_dict(weights, strict=False)

    def describe(self, vectors: Sequence[Any]) -> Tensor:
        """The vectors as `[U,size]`, in float64."""
        return torch.from_numpy(np.stack([as_step(vector, self.size) for vector in vectors]))

    def check_step(self, step: Any) -> None:
        as_step(step, self.size)

    def encode(self, sequences: Sequence[Any], tag_lists: TagLists | None = None) -> EncodedCorpus:
        """Check the sequences once; batches are then cheap. A tag that is not a label becomes unknown."""
        arrays = as_sequences(sequences, self.size, tag_lists)
        states, head = self.head.num_states, self.config["head"]
        width = max(states * (head["max_duration"] or 1), self.size)
        if self.encoder is not None or head["name"] != "hmm":  # Networks, and moves for each position.
            width = max(
                width, (states + 1) ** 2, head.get("hidden_size", 0), getattr(self.encoder, "output_size", 0)
            )
        for number, array in enumerate(arrays):
            if len(array) * width > MAX_VALUES:
                raise ValueError(
                    f"sequence {number} has {len(array):,} steps, past this model's limit of "
                    f"{MAX_VALUES // width:,}: split it, or use a stream, which has no limit"
                )
        return EncodedVectors(arrays, tag_lists, self.size, self.labels)

    _encode_texts = encode  # type: ignore[assignment]

    def read_gold(self, path: str | Path, columns: Columns) -> Tagged:
        from pmmtorch.data import signals

        truth = signals.read_for(path, signals.layout_of(columns, self.metadata), self.size).tagged()
        if not truth.tag_names():
            raise ValueError(f"{truth.name} holds no tags; label_column names their column")
        return truth

    def tokenize(self, text: str) -> NoReturn:
        raise ValueError(f"this model reads vectors of {self.size} numbers, not text")

    def to_generative(self, known_words_only: bool = False, mean_length: float | None = None) -> Tagger:
        if not self.is_generative:
            raise ValueError(
                "a tagger of vectors is not converted: train hmm, pmc or pmm without an encoder, or convert "
                "its bare head with pmmtorch.equivalence.to_generative"
            )
        return super().to_generative(known_words_only, mean_length)

    def _vocabulary(self) -> dict[str, Any]:
        return {"vector_size": self.size}


class TableTagger(DirectTagger):
    """An HMM or PMC with a plain table over the words. A word that is not in `words` has the id 0."""

    def __init__(
        self, words: Sequence[str], labels: Labels, config: dict[str, Any], metadata: Mapping | None = None
    ) -> None:
        law = (Categorical if config["head"]["name"] == "hmm" else Bigram)(len(words) + 1)
        super().__init__(_generative(config["head"], labels, law), None, config, metadata)
        self.words = {word: number for number, word in enumerate(words, 1)}

    @classmethod
    def untrained(
        cls, sentences: Sentences, labels: Labels, head: Mapping, encoder: Any, metadata: Mapping | None
    ) -> TableTagger:
        """A tagger with the vocabulary of these sentences."""
        if head.get("name") not in ("hmm", "pmc") or encoder is not None or "word_model" in head:
            raise ValueError("a table over the words needs hmm or pmc, with no encoder and no word_model")
        options = _resolve({"dropout": 0.0, **head} if head["name"] == "pmc" else head, "table", _common)
        return cls(
            _common(sentences, **options["table"]), labels, {"head": options, "encoder": None}, metadata
        )

    def describe(self, words: Sequence[str]) -> Tensor:
        """The id of each word, `[U]`."""
        for word in words:
            check_word(word)
        return torch.tensor([self.words.get(word, 0) for word in words], dtype=torch.int64)

    def tokenize(self, text: str) -> list[Token]:
        return tokenize(text, self._remembered(_lowered))

    def _vocabulary(self) -> dict[str, Any]:
        return {"words": list(self.words)}


def _common(sentences: Sentences, min_count: int = 2) -> list[str]:
    """The words that occur this often. The rarer ones stand in for those that training never saw."""
    counts = Counter(word for sentence in sentences for word in sentence)
    return [word for word, count in counts.most_common() if count >= min_count]


def _lowered(tagger: Any) -> frozenset[str]:
    return frozenset(word.lower() for word in tagger.words)


def _resolve(head: Mapping, key: str, law: Any) -> parts.Options:
    """A generative head's options, with those of its law under `key`, where a word model's would be."""
    options = parts.resolve({name: value for name, value in head.items() if name != key}, None)[0]
    del options["word_model"]
    if not isinstance(given := head.get(key) or {}, Mapping):
        raise ValueError(f"{key} must hold options by name, got {given!r}")
    return options | {key: parts._complete(key, law, given)}


def _generative(options: parts.Options, labels: Labels, law: Any) -> Any:
    own = {
        key: value for key, value in options.items() if key not in ("name", "decoding", "gaussian", "table")
    }
    return parts.HEADS[options["name"]](None, labels, observation_model=law, **own)
