"""A generative tagger whose context also holds what a causal language model has read."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pmmtorch.chain import Chain
from pmmtorch.labels import Labels
from pmmtorch.nets import Encoder, WordModel
from pmmtorch.tagger import parts
from pmmtorch.tagger.batches import Batch
from pmmtorch.tagger.tagger import Tagger
from pmmtorch.vocabulary import Lexicon


class InformedTagger(Tagger):
    """A PMC or PMM with both a word model and a causal encoder.

    The head shifts the encoder's features, so the law of a word reads only those of the words before it.
    """

    encoder: Encoder

    def __init__(
        self, words: WordModel, encoder: Encoder, labels: Labels, config: dict[str, Any], metadata: Any
    ) -> None:
        if encoder.look_ahead:
            raise ValueError(
                f"{config['encoder']['model']} is bidirectional: it sees the future, so it gives no law "
                "of the next word. Use a causal model such as GPT-2, or the discriminative objective"
            )
        head = parts.make_head(config["head"], labels, words, encoder.output_size)
        super().__init__(head, encoder, config, metadata)

    @classmethod
    def restore(cls, description: dict[str, Any], vocabulary: dict[str, Any]) -> InformedTagger:
        config = {part: description[part] for part in ("head", "encoder")}
        return cls(
            WordModel.restore(vocabulary["words"], config["head"]["word_model"]),
            parts.saved_encoder(config["encoder"], vocabulary["encoder"]),
            Labels(description["labels"], description["scheme"]),
            config,
            description["metadata"],
        )

    def _vocabulary(self) -> dict[str, Any]:
        return {"words": dataclasses.asdict(self.word_model.lexicon), "encoder": super()._vocabulary()}

    def check_objective(self, generative_weight: float) -> None:
        self.head.check_objective(generative_weight)

    def describe(self, words: Sequence[str]) -> Tensor:
        """The word model's rows, then the encoder's."""
        return torch.cat([self.word_model.describe(words), self.encoder.describe(words)], 1)

    def forward(self, batch: Batch, leave_out: bool = False) -> Chain:
        """The law of the batch's tags; its log-partition is `log q(words)`."""
        if torch.is_grad_enabled():
            self._memory.clear()
        rows = batch.rows[batch.types]
        words = self.word_model.prepare(rows[..., : Lexicon.COLUMNS], batch.tags if leave_out else None)
        return self.head(self.encoder(rows[..., Lexicon.COLUMNS :], batch.mask), batch.mask, words)
