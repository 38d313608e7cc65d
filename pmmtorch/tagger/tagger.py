"""Words in, tags out."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor, nn

from pmmtorch.chain import Chain
from pmmtorch.heads import Head
from pmmtorch.heads.helpers import evaluating
from pmmtorch.labels import UNKNOWN, Labels
from pmmtorch.nets import Encoder, WordModel
from pmmtorch.nets.layers import State
from pmmtorch.schemes import convert as respell
from pmmtorch.tagger import folder as model_folder
from pmmtorch.tagger import scorer
from pmmtorch.tagger.batches import Batch, EncodedCorpus
from pmmtorch.tagger.decoding import Decoding, best_tags
from pmmtorch.tagger.forcing import Forced, allowed_tags, pad_tables
from pmmtorch.tagger.generation import Forecast, Sample, Writer
from pmmtorch.tagger.rates import parameter_groups
from pmmtorch.tagger.reader import Reader
from pmmtorch.tagger.stream import Stream
from pmmtorch.text import Token, tokenize
from pmmtorch.vocabulary import Sentences, check_sentences, check_word, lowercased

if TYPE_CHECKING:
    from pmmtorch.data.records import Columns, Tagged

TagLists = Sequence[Sequence[Any]]
Texts = Sequence[Any]  # Each a list of words or a raw string; for a `VectorTagger`, an array.


def _known_words(tagger: Tagger) -> frozenset[str]:
    source = (
        tagger.word_model.lexicon if tagger.encoder is None else getattr(tagger.encoder, "vocabulary", None)
    )
    return frozenset(getattr(source, "words", ()))


class Tagger(nn.Module):
    """A head with all that it needs to read words: an encoder, or a generative head's own word model.

    Make one with `build` or `load`.

    Attributes:
        config: the head's and the encoder's options, with every default filled in.
        metadata: any JSON to be saved with the model, such as the columns that it was trained on.
        decoding: how `predict` chooses tags under latent states: "marginals", "search" or "joint".
        reads_vectors: true for a `VectorTagger`, which `load` returns for a model of vectors.
    """

    reads_vectors = False
    decoding = Decoding()

    def __init__(
        self, head: Head, encoder: Encoder | None, config: dict[str, Any], metadata: Mapping | None = None
    ) -> None:
        super().__init__()
        self.head, self.encoder = head, encoder
        self.config, self.metadata = config, dict(metadata or {})
        self._memory: dict[Callable, Any] = {}

    @classmethod
    def build(
        cls,
        sentences: Sequence[Any],
        tag_lists: TagLists | None,
        head: Mapping | str = "crf",
        encoder: Mapping | str | None = None,
        scheme: str | None = "auto",
        metadata: Mapping | None = None,
        labels: int | Sequence[str] | None = None,
    ) -> Tagger:
        """An untrained tagger with the vocabulary and the labels of a corpus.

        Args:
            tag_lists: for each word a tag, a set of allowed tags, or None where it is unknown.
            head: "crf", "memm", "hmm", "pmc" or "pmm", or `{"name": ..., **options}`.
            encoder: "window", "lstm" or "bilstm", likewise. With None, a CRF gets a BiLSTM, a MEMM a causal
                LSTM, and the other heads are generative, on a `WordModel` (options under `word_model`).
                "pretrained" is a Hugging Face model; with `word_model`, a causal one feeds a generative head.
            labels: the tag names in id order, or a count; by default the corpus's, sorted.
        """
        from pmmtorch.tagger import building

        return building.build(
            sentences, tag_lists, head, encoder, scheme, metadata, labels, cls.reads_vectors
        )

    @property
    def labels(self) -> Labels:
        return self.head.labels

    @property
    def is_generative(self) -> bool:
        """Whether a chain's log-partition is `log q(words)`."""
        return self.head.is_generative

    @property
    def look_ahead(self) -> float:
        """How many later words the scores of a position read: 0 if causal, `inf` if bidirectional."""
        return 0 if self.encoder is None else self.encoder.look_ahead

    @property
    def word_model(self) -> Any:
        """The observation model of a tagger that has no encoder."""
        return self.head.observation_model

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For an optimiser. Pretrained weights come with their own, lower "lr"; frozen ones are left out.

        A word model's groups have an "lr_scale" and a "decay_scale", by which `train` multiplies its rates.
        """
        return parameter_groups(self)

    def check_objective(self, generative_weight: float) -> None:
        """Raise unless this tagger can be trained with that weight on `log q(words)`."""
        if generative_weight > 0 and self.encoder is not None:
            if not self.look_ahead:
                reason = "the head then reads features, and has no law of the words"
            else:
                reach = (
                    "every later word" if self.look_ahead == math.inf else f"{self.look_ahead} words ahead"
                )
                reason = f"this encoder sees the future ({reach}), so it gives no law of the next word"
            raise ValueError(
                f"a generative or hybrid objective is impossible with {self.config['head']['name']} on "
                f"the encoder {self.config['encoder']['name']}: {reason}. Use hmm, pmc or pmm without an "
                "encoder, or the discriminative objective"
            )
        self.head.check_objective(generative_weight)

    def describe(self, words: Sequence[str]) -> Tensor:
        """One row of ids for each word, `[U,F]`, on the CPU."""
        return self.word_model.describe(words) if self.encoder is None else self.encoder.describe(words)

    def encode(self, sentences: Sentences, tag_lists: TagLists | None = None) -> EncodedCorpus:
        """Look every word up once; batches are then cheap. A tag that is not a label becomes unknown."""
        return EncodedCorpus(sentences, tag_lists, self.describe, self.labels)

    def forward(self, batch: Batch, leave_out: bool = False) -> Chain:
        """The law of the batch's tags.

        With `leave_out`, a word model takes each word, with its tag in the batch, out of its counts: the
        right way to score the sentences that it was built from.
        """
        if torch.is_grad_enabled():
            self._memory.clear()
        if self.encoder is not None:
            vectors = F.embedding(batch.types, self.encoder.embed(batch.rows))
            return self.head(self.encoder(vectors, batch.mask), batch.mask)
        if not leave_out:
            return scorer.WordScorer(self.head, batch.rows)(batch)
        words = self.word_model.prepare(batch.rows[batch.types], batch.tags)
        return self.head(mask=batch.mask, observations=words)

    def loss(self, batch: Batch, generative_weight: float = 0.0, reduction: str = "token_mean") -> Tensor:
        """`-log q(tags | words) - generative_weight * log q(words)`; in training mode, with `leave_out`."""
        self.check_objective(generative_weight)
        chain = self(batch, leave_out=self.training)
        if batch.allowed is None:
            return chain.loss(batch.tags, reduction, generative_weight)
        # With a weight of 1, a loss is minus the log of the mass that agrees with the tags.
        loss = chain.restrict(batch.allowed).loss(batch.tags, reduction, 1.0)
        if generative_weight == 1:
            return loss
        return loss - (1 - generative_weight) * chain.loss(
            torch.full_like(batch.tags, UNKNOWN), reduction, 1.0
        )

    def check_step(self, step: Any) -> None:
        """Refuse what a stream cannot take as its next word."""
        check_word(step)

    def read_gold(self, path: str | Path, columns: Columns) -> Tagged:
        """A tagged file, read as the training file was unless `columns` says otherwise."""
        from pmmtorch.data import formats

        return formats.parse(path, dataclasses.replace(columns, remembered=self.metadata))

    def tokenize(self, text: str) -> list[Token]:
        """The words of a raw string, with their offsets, split as the training vocabulary suggests."""
        return tokenize(text, self._remembered(_known_words))

    def _encode_texts(self, sentences: Texts) -> EncodedCorpus:
        rows = [sentences] if isinstance(sentences, str) else sentences
        rows = [[t.text for t in self.tokenize(row)] if isinstance(row, str) else row for row in rows]
        return self.encode(lowercased(rows) if self.metadata.get("lowercase") else rows)

    def chain(self, sentences: Texts) -> Chain:
        """The law of these sentences' tags, as one batch, without dropout or gradients."""
        corpus = self._encode_texts(sentences)
        with evaluating(self):
            return self(corpus.batch(range(len(corpus))).to(self.device))

    def predict(self, sentences: Texts, forced: Sequence[Forced] | Forced = None) -> list:
        """The most probable tags of each sentence, in the scheme of the training file.

        Args:
            sentences: each a list of words, or a raw string that `tokenize` splits. One string alone,
                not in a list, gives one list of tags.
            forced: for each sentence, None, or for each of its words a tag, a set of allowed tags or None;
                a dict by word position also serves. The other words get the best tags given those.
        """
        choices: Any = forced
        if isinstance(sentences, str):
            return self.predict([sentences], [choices])[0]
        corpus = self._encode_texts(sentences)
        allowed = None if forced is None else allowed_tags(choices, corpus.lengths, self.labels)
        tag_lists = self._ask(
            corpus, lambda chain: self.labels.decode(best_tags(chain, self.decoding)), allowed
        )
        return [respell(tags, self.metadata.get("answer_scheme")) for tags in tag_lists]

    def _ask[T](
        self, corpus: EncodedCorpus, query: Callable[[Chain], list[T]], allowed: list[ndarray] | None = None
    ) -> list[T]:
        """One answer for each sentence, from batches of bounded size."""
        answers: dict[int, T] = {}
        states = getattr(self.head, "num_states", len(self.labels))
        groups = list(corpus.by_length(min(2048, 2**24 // states**2)))
        if self.encoder is None and isinstance(getattr(self.head, "observation_model", None), WordModel):
            found = scorer.chains(self.head, corpus, groups, self.device)
        else:
            found = (self(corpus.batch(group).to(self.device)) for group in groups)
        with evaluating(self):
            for group, chain in zip(groups, found, strict=True):
                if allowed is not None:
                    chain = chain.restrict(pad_tables([allowed[index] for index in group]).to(self.device))
                answers.update(zip(group, query(chain), strict=True))
        return [answers[index] for index in range(len(corpus))]

    def stream(self, max_delay: int | None = None, lag: int = 0) -> Stream:
        """Start tagging one sequence word by word.

        Args:
            max_delay: at most how many later words a tag may wait for, the model's look-ahead included. With
                None the committed tags are the best path's, as from `predict` (under latent states, with
                the decoding "joint"); otherwise they are a legal sequence.
            lag: how many earlier words each step also smooths.
        """
        return Stream(self, max_delay, lag)

    def surprise(self, sentences: Texts) -> Tensor:
        """`-log q(sentence)` in nats, `[B]`, with the tags summed out and the stop included."""
        self._check_generative("say how surprising a sentence is")
        corpus = self._encode_texts(sentences)
        if 0 in corpus.lengths:
            raise ValueError(f"sentence {corpus.lengths.index(0)} is empty, and so has no probability")
        return torch.tensor(self._ask(corpus, lambda chain: (-chain.log_partition()).tolist()))

    def forecast(self, words: Sequence[str]) -> Forecast:
        """The law of the tag and the word that follow this beginning of a sentence."""
        self._check_generative("forecast")
        check_sentences([words])
        stream = self.stream()
        for word in words:
            stream.push(word)
        return stream.forecast()

    def forecast_from(self, state: State | None, filtered: ndarray) -> Forecast:
        """`forecast`, from a stream's head state and filter."""
        self._check_generative("forecast")
        with evaluating(self):
            return self._writer().forecast(state, filtered)

    def sample(self, count: int = 1, max_length: int = 200, seed: int | None = None) -> list[Sample]:
        """Draw tagged sentences. Within each word class, the draw is among the words seen in training."""
        self._check_generative("sample")
        if count < 0 or max_length < 1:
            raise ValueError(
                f"count must be at least 0 and max_length at least 1, got {count} and {max_length}"
            )
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        with evaluating(self):
            writer = self._writer()
            return [writer.sample(max_length, generator) for _ in range(count)]

    def _writer(self) -> Any:
        return self._remembered(Writer)

    def to_generative(self, known_words_only: bool = False, mean_length: float | None = None) -> Tagger:
        """A generative tagger with the same posterior, in the smallest family: HMM, PMC or PMM.

        A bidirectional encoder raises `NoEquivalent`. A generative tagger is returned as it is.

        Args:
            known_words_only: give unseen words probability 0, so that an HMM can sample and forecast.
            mean_length: of the sentences that the model proposes; by default, that of the training corpus.
        """
        from pmmtorch.tagger.converted import convert

        return convert(self, known_words_only, mean_length)

    def _check_generative(self, action: str) -> None:
        if not self.is_generative:
            raise ValueError(
                f"this tagger has no law of the words, so it cannot {action}: train hmm, pmc or pmm "
                "without an encoder, with the generative objective"
            )

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        """The networks as streams use them."""
        with evaluating(self) if self.training else nullcontext(), torch.inference_mode():
            yield self._reader()

    def _reader(self) -> Reader:
        return self._remembered(Reader)

    def _remembered[T](self, kind: Callable[[Tagger], T]) -> T:
        """A helper that holds values computed from the weights. Whatever may change those forgets it."""
        if kind not in self._memory:
            self._memory[kind] = kind(self)
        return self._memory[kind]

    def train(self, mode: bool = True) -> Self:
        self._memory.clear()
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._memory.clear()
        return super()._apply(fn, recurse)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._memory.clear()
        super()._load_from_state_dict(*arguments, **options)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write a model folder, atomically. `overwrite` replaces an earlier model, and nothing else."""
        model_folder.write(
            Path(folder), self._description(), self._vocabulary(), self.state_dict(), overwrite
        )

    def _description(self) -> dict[str, Any]:
        labels = {"labels": self.labels.names, "scheme": self.labels.requested_scheme}
        return {**labels, **self.config, "metadata": self.metadata}

    def _vocabulary(self) -> dict[str, Any]:
        return dataclasses.asdict(
            self.word_model.lexicon if self.encoder is None else self.encoder.vocabulary
        )

    @classmethod
    def load(cls, folder: str | Path, device: torch.device | str = "cpu", **functions: Callable) -> Tagger:
        """Read a model folder, in eval mode. It holds no code, so pass a feature CRF's `functions` again."""
        from pmmtorch.tagger import building

        description, vocabulary, weights = model_folder.read(Path(folder))
        try:
            with torch.random.fork_rng(devices=[]):
                tagger = building.restore(description, vocabulary)
            tagger.load_state_dict(weights, assign=True)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            problem = " ".join(str(error).split())[:300]
            raise ValueError(f"{folder} is damaged: its files do not fit together ({problem})") from None
        tagger._attach(functions)
        return tagger.to(device).eval()

    def _attach(self, functions: dict[str, Callable]) -> None:
        if functions:
            raise ValueError(f"this model was not trained with a function as {min(functions)}=")
