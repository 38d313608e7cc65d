"""The feature CRF as a `Tagger`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from pmmtorch.chain import Chain
from pmmtorch.labels import Labels
from pmmtorch.tagger.features import products, template
from pmmtorch.tagger.features.corpus import JOINT, STATE, TEMPLATE, TRANSITION, FeatureBatch, FeatureCorpus
from pmmtorch.tagger.features.options import FUNCTIONS, NAME, Options
from pmmtorch.tagger.features.table import Table
from pmmtorch.tagger.tagger import Tagger, TagLists
from pmmtorch.text import Token, tokenize


class Weight(NamedTuple):
    """What a feature adds to the score of `tag`, or of the move to it from `previous`.

    `feature` is None for a move's own weight. Both tags are None for one of `joint_features`.
    """

    feature: str | None
    previous: str | None
    tag: str | None
    weight: float


class FeatureTagger(Tagger):
    """What `Tagger.build(..., head="feature_crf")` makes, and `fit` trains. It has no head and no encoder."""

    legal: Tensor | None
    tables: Any

    def __init__(
        self, labels: Labels, options: Options, tables: Mapping[str, Any], metadata: Mapping | None = None
    ) -> None:
        super().__init__(None, None, {"head": options.as_json(), "encoder": None}, metadata)  # type: ignore[arg-type]
        self._labels, self.options, K = labels, options, len(labels)
        widths = {TEMPLATE: len(template.OFFSETS) * K, STATE: K, TRANSITION: K * K, JOINT: 1}
        self.transitions = nn.Parameter(torch.zeros(K, K))
        self._hold({source: Table(**table, width=widths[source]) for source, table in tables.items()})
        legal = labels.legal_moves()
        self.register_buffer("legal", None if legal is None else torch.tensor(legal), persistent=False)

    def _hold(self, tables: dict[str, Table]) -> None:
        self.tables = nn.ModuleDict(tables)
        self._ids: dict[str, dict[str, Any]] = {
            source: template.index(table.names) if source == TEMPLATE else dict(zip(table.names, count()))
            for source, table in tables.items()
        }

    @classmethod
    def untrained(
        cls,
        sentences: Sequence[Sequence],
        labels: Labels,
        head: Mapping,
        encoder: Any,
        metadata: Mapping | None,
    ) -> FeatureTagger:
        """A tagger without weights. The first item of the sentences tells words from feature dicts."""
        if encoder is not None:
            raise ValueError(f"{NAME} scores features of the words themselves, and takes no encoder")
        options = Options.parse(head)
        has_words = isinstance(next(item for sentence in sentences for item in sentence), str)
        if options.template is None:
            by_default = has_words and options.features is None and options.joint_features is None
            options = dataclasses.replace(options, template=by_default)
        sources = [TEMPLATE] if options.template else []
        sources += [STATE, TRANSITION] if options.features or not has_words else []
        sources += [JOINT] if options.joint_features else []
        return cls(labels, options, {source: {"names": [], "size": 0} for source in sources}, metadata)

    def fit(self, sentences: Sequence[Sequence], tag_lists: TagLists) -> list[float]:
        """Train on the CPU, from zero weights. Returns the penalised loss after each iteration."""
        from pmmtorch.tagger.features import fitting

        return fitting.fit(self.cpu().eval(), list(sentences), list(tag_lists))

    @property
    def labels(self) -> Labels:
        return self._labels

    @property
    def is_generative(self) -> bool:
        return False

    @property
    def look_ahead(self) -> float:
        return template.REACH if list(self.tables) == [TEMPLATE] else float("inf")

    def check_objective(self, generative_weight: float) -> None:
        if generative_weight > 0:
            raise ValueError(f"{NAME} has no law of the words, so only the discriminative objective suits it")

    def tokenize(self, text: str) -> list[Token]:
        return tokenize(text, self._ids[TEMPLATE]["word"] if TEMPLATE in self._ids else ())

    def encode(self, sentences: Sequence[Sequence], tag_lists: TagLists | None = None) -> FeatureCorpus:
        """Extract the features once; batches are then cheap."""
        functions = self.options.features, self.options.joint_features
        return FeatureCorpus(sentences, tag_lists, self.labels, self._ids, *functions)

    def forward(self, batch: FeatureBatch, leave_out: bool = False) -> Chain:  # type: ignore[override]
        """The law of the batch's tags."""
        (B, T), K = batch.places.shape, len(self.labels)
        moves: Tensor = self.transitions
        states, start = [], None
        for source, table in self.tables.items():
            bags = batch.bags[source]
            if source == TEMPLATE:
                states.append(products.window(table(bags, batch.rows).unflatten(1, (-1, K)), batch.types))
            elif source == STATE:
                states.append(table(bags, batch.places))
            elif source == TRANSITION and table.names:
                moves = moves + table(bags, batch.places).view(B, T, K, K)
            elif source == JOINT:
                scores = table(bags, batch.places[..., None] * K * K + np.arange(K * K)).view(B, T, K, K)
                moves, start = moves + scores, scores[:, :1, 0].sum(1)
        emissions = sum(states[1:], states[0]) if states else moves.new_zeros(B, T, K)
        moves = moves if torch.is_grad_enabled() else moves.detach()
        return Chain(emissions, moves, start, mask=batch.mask, legal=self.legal)

    def weights(self) -> Iterator[Weight]:
        """Every weight that is not 0."""
        names, K = self.labels.names, len(self.labels)
        for column, value in enumerate(self.transitions.flatten().tolist()):
            if value:
                yield Weight(None, names[column // K], names[column % K], value)
        for source, table in self.tables.items():
            for feature, column, value in zip(*(part.tolist() for part in table.entries()), strict=True):
                name, (block, tag) = table.names[feature], divmod(column, K)
                yield Weight(
                    template.title(name, template.OFFSETS[block]) if source == TEMPLATE else name,
                    names[block] if source == TRANSITION else None,
                    None if source == JOINT else names[tag],
                    value,
                )

    def heaviest(self, count: int = 20, tag: str | None = None) -> list[Weight]:
        """The weights furthest from 0, heaviest first; with `tag`, those for it and for moves to it."""
        self.labels.to_ids([tag])
        if count < 0:
            raise ValueError(f"count must be at least 0, got {count}")
        chosen = (weight for weight in self.weights() if tag in (None, weight.tag))
        return sorted(chosen, key=lambda weight: -abs(weight.weight))[:count]

    def stream(self, max_delay: int | None = None, lag: int = 0) -> NoReturn:
        raise ValueError(f"{NAME} reads whole sentences, so it cannot stream: train head=causal_crf or pmm")

    def to_generative(self, known_words_only: bool = False, mean_length: float | None = None) -> NoReturn:
        raise ValueError(
            f"{NAME} is not converted: distil it into a PMM (pmmtorch distill), or train head=causal_crf"
        )

    def _vocabulary(self) -> dict[str, Any]:
        return {key: {"names": table.names, "size": len(table.weights)} for key, table in self.tables.items()}

    @classmethod
    def restore(cls, description: dict[str, Any], vocabulary: dict[str, Any]) -> FeatureTagger:
        """The tagger that a folder describes. The names of its functions are never imported."""
        options = Options.parse(description["head"] | dict.fromkeys(FUNCTIONS))
        labels = Labels(description["labels"], description["scheme"])
        tagger = cls(labels, options, vocabulary, description["metadata"])
        tagger.config["head"] |= {key: description["head"][key] for key in FUNCTIONS}
        has = vocabulary.__contains__
        if has(JOINT) != bool(description["head"]["joint_features"]) or has(STATE) != has(TRANSITION):
            raise ValueError("a table of feature weights is missing")
        return tagger

    def _attach(self, functions: dict[str, Callable]) -> None:
        needed = {key: name for key in FUNCTIONS if (name := self.config["head"][key])}
        super()._attach({key: value for key, value in functions.items() if key not in needed})
        for key, name in needed.items():
            if functions.get(key) is None:
                raise ValueError(
                    f"this model was trained with the function {name}, and a model folder holds no code: "
                    f"load it in Python, with Tagger.load(folder, {key}=...)"
                )
        self.options = dataclasses.replace(self.options, **functions)  # type: ignore[arg-type]
