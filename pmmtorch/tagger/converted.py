"""The generative tagger that has exactly the posterior of a trained discriminative one."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor

from pmmtorch.chain import Chain
from pmmtorch.equivalence import NoEquivalent
from pmmtorch.equivalence.homogeneous import HMMTwin
from pmmtorch.equivalence.twins import RejectionTwin, Twin
from pmmtorch.heads import CRF, HMM, MEMM, PMC, Head
from pmmtorch.nets import Encoder
from pmmtorch.nets.layers import State
from pmmtorch.tagger.batches import Batch
from pmmtorch.tagger.generation import Forecast, Sample
from pmmtorch.tagger.tagger import Tagger
from pmmtorch.tagger.unigrams import Unigrams

_WORDS_AT_ONCE = 2048


def smallest_family(head: Head, encoder: Encoder) -> str:
    """The family, from the words that a step's scores can read. Look-ahead makes a delayed PMM."""
    if encoder.look_ahead == math.inf:
        raise NoEquivalent(
            "no generative model has this tagger's posterior: its encoder is bidirectional, so a tag's "
            "score can read every later word. Use distillation to fit the closest PMM (pmmtorch distill), or "
            "train with encoder=lstm or encoder=window, which convert exactly"
        )
    reach = encoder.look_back + isinstance(head, PMC)
    if encoder.look_ahead or reach > 1 or not isinstance(head, CRF | MEMM | HMM | PMC):
        return "pmm"
    is_shared = isinstance(head, HMM) or (isinstance(head, CRF) and head.transition_kind != "neural")
    return "hmm" if is_shared and not reach else "pmc"


def convert(tagger: Tagger, known_words_only: bool, mean_length: float | None) -> Tagger:
    """See `Tagger.to_generative`."""
    if tagger.encoder is None or tagger.is_generative:
        if known_words_only or mean_length is not None:
            raise ValueError("this tagger is already generative: the options apply only to a conversion")
        return tagger
    family, vocabulary = smallest_family(tagger.head, tagger.encoder), tagger.encoder.vocabulary
    if known_words_only and family != "hmm":
        raise ValueError(
            "known_words_only needs a tagger that converts to an HMM: a CRF with shared transitions on "
            f"encoder=window encoder.width=0. This one converts to a {family.upper()}"
        )
    if mean_length is None:
        mean_length = min(max(sum(vocabulary.forms.values()) / vocabulary.num_sentences, 1.5), 1e6)
    options = {"name": family, "known_words_only": bool(known_words_only), "mean_length": mean_length}
    encoder = copy.deepcopy(tagger.encoder, {id(vocabulary): vocabulary})
    config, metadata = copy.deepcopy((tagger.config, tagger.metadata))
    twin = ConvertedTagger(Tagger(copy.deepcopy(tagger.head), encoder, config, metadata), options)
    twin.to(tagger.device).eval()
    if isinstance(twin.head, HMMTwin):
        with torch.no_grad():
            unseen = torch.tensor(twin.words.unseen, dtype=torch.float64).log()
            mass = twin.log_known_mass().logsumexp(0).logaddexp(unseen)
            twin.head.fit(twin.features_alone([""]), mass, mean_length)
    return twin


class ConvertedTagger(Tagger):
    """What `Tagger.to_generative` returns: the source's networks, renormalised into a law of tags and words.

    `config["head"]` holds the family under "name", and the options of the source's head under "source".

    Attributes:
        words: the law `r` from which words are proposed.
    """

    head: Twin
    encoder: Encoder

    def __init__(self, source: Tagger, options: dict[str, Any]) -> None:
        if source.encoder is None:
            raise ValueError("only a tagger with an encoder is converted")
        head: Twin
        if options["name"] == "hmm":
            head = HMMTwin(source.head)
        else:
            head = RejectionTwin(source.head, None, options["mean_length"])
        config = source.config | {"head": options | {"source": source.config["head"]}}
        super().__init__(head, source.encoder, config, source.metadata)
        self.words = Unigrams(self.encoder.vocabulary.forms, options["known_words_only"])

    def describe(self, words: Sequence[str]) -> Tensor:
        """The encoder's rows, and a last column with the bits of `log r(word)` in float64."""
        rows = self.encoder.describe(words)
        log_r = torch.tensor([self.words.log_prob(word) for word in words], dtype=torch.float64)
        return torch.cat([rows, log_r.view(torch.int64).unsqueeze(1)], 1)

    def forward(self, batch: Batch, leave_out: bool = False) -> Chain:
        """The law of the batch's tags; its log-partition is `log q(words)`."""
        vectors = F.embedding(batch.types, self.encoder.embed(batch.rows[:, :-1]))
        log_r = batch.rows[:, -1].contiguous().view(torch.float64)[batch.types]
        return self.head.joint(self.encoder(vectors, batch.mask), batch.mask, log_r)

    def check_objective(self, generative_weight: float) -> None:
        raise ValueError("a converted model is not trained: train its source, then convert that again")

    def features_alone(self, words: Sequence[str]) -> Tensor:
        """The features `[U,1,D]` of each word as a sentence of its own."""
        vectors = self.encoder.embed(self.encoder.describe(words).to(self.device)).unsqueeze(1)
        return self.encoder(vectors, vectors.new_ones(len(words), 1, dtype=torch.bool))

    def log_known_mass(self) -> Tensor:
        """An HMM's `log r(word) U(tag, word)` for the known words, without the speller's share: `[V,K]`."""
        head: Any = self.head
        words = list(self.words.counts)
        shares = [
            head.log_shares(self.features_alone(words[first : first + _WORDS_AT_ONCE]))[:, 0].cpu()
            for first in range(0, len(words), _WORDS_AT_ONCE)
        ]
        known = torch.tensor([self.words.known_share(word) for word in words], dtype=torch.float64)
        return torch.cat(shares).double() + known.log().unsqueeze(1)

    def _writer(self) -> Any:
        return self._remembered(HMMWriter)

    def _check_generative(self, action: str) -> None:
        if action not in ("sample", "forecast") or self.config["head"]["known_words_only"]:
            return
        if isinstance(self.head, HMMTwin):
            reason = "it keeps a share for unseen words, of which most goes to a reject symbol"
            remedy = "Convert with known_words_only=True"
        else:
            reason = (
                "it proposes words by their frequency alone, and stays normalised by rejecting those that "
                "fit badly, more of them the longer the sentence"
            )
            remedy = "Train or distil a PMM with the generative objective"
        raise ValueError(f"this converted model tags exactly but cannot {action}: {reason}. {remedy}")


class HMMWriter:
    """Samples and forecasts from an HMM on the known words."""

    def __init__(self, tagger: Any) -> None:
        self.labels, self.words = tagger.labels, list(tagger.words.counts)
        self.num_latent = tagger.head.num_latent
        self.moves = tagger.head.moves.cpu().double().exp()
        self.emissions = tagger.log_known_mass().softmax(0).T.contiguous()  # [K,V]

    def forecast(self, state: State | None, filtered: ndarray) -> Forecast:
        following = self.moves[-1] if state is None else (torch.from_numpy(filtered) * self.moves[:-1]).sum(0)
        states, stop = following[:-1], float(following[-1])
        tags = states.view(-1, self.num_latent).sum(1)
        return Forecast(tags.float(), stop, list(self.words), (states @ self.emissions).float(), 0.0)

    def sample(self, max_length: int, generator: torch.Generator | None) -> Sample:
        words: list[str] = []
        tags: list[str] = []
        boundary = state = len(self.emissions)
        while True:
            state = int(torch.multinomial(self.moves[state], 1, generator=generator))
            if state == boundary or len(words) == max_length:
                return Sample(words, tags, state == boundary)
            words.append(self.words[int(torch.multinomial(self.emissions[state], 1, generator=generator))])
            tags.append(self.labels[state // self.num_latent])
