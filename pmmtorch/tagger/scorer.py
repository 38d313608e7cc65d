"""A generative head in eval mode, with all that depends on a word alone worked out once for each type."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pmmtorch.heads import PMC, PMM
from pmmtorch.nets.words import PreparedWords
from pmmtorch.tagger.batches import Batch, EncodedCorpus


class WordScorer:
    """Gives the head's chain for any batch whose types point into `rows`, until the weights change."""

    def __init__(self, head: Any, rows: Tensor) -> None:
        self.head, self.model = head, head.observation_model
        self.words = PreparedWords(self.model.terms(rows), self.model.classes.tables())
        may_share = not (head.training or torch.compiler.is_exporting())  # A graph cannot count its types.
        self.has_context = isinstance(head, PMC | PMM) and may_share and len(rows) > 0
        if self.has_context:
            self.arriving = self.words.tables[0].unflatten(1, (-1, head.num_states))
            self.moving = self.arriving[:, :-1].flatten(1).contiguous()
        if self.has_context and not head.remembers:
            # A PMC's context is one word's vector, which many rare words share. Row 0 opens a sentence.
            keys, self.context_of = self.model.vector_key(rows).unique(return_inverse=True)
            chosen = keys.scatter(0, self.context_of, torch.arange(len(rows), device=rows.device))
            self.contexts = F.pad(self.words.terms.vector[chosen], (0, 0, 1, 0))
            self.scores = self._leave(self.contexts)

    def _leave(self, contexts: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For contexts `[C,H]`: moves less the class law's normalisers `[C,S,S]`, the same from the start
        `[C,S]`, stop scores `[C,S]` and class logits `[C,classes]`.
        """
        moves = self.head.moves(contexts[None])[0]
        logits, log_totals = self.model.classes.normalise(contexts, self.words.tables)
        leaving, opening = moves[:, :-1, :-1] - log_totals[:, :-1], moves[0, -1, :-1] - log_totals[0, -1]
        return leaving.flatten(1), opening, moves[:, :-1, -1], logits[:, 0]

    def __call__(self, batch: Batch) -> Any:
        head, (B, T) = self.head, batch.mask.shape
        if not (self.has_context and B and T):
            return head(mask=batch.mask, observations=self.words.select(batch.types))
        terms = self.words.select(batch.types).terms
        if head.remembers:  # Padding is on the right, so no live position's context has read it.
            contexts = F.pad(head.past.summary(terms.vector)[0].flatten(0, 1), (0, 0, 1, 0))
            after = torch.arange(1, B * T + 1, device=contexts.device).view(B, T)
            leaving, opening, stops, logits = self._leave(contexts)
        else:
            contexts, after = self.contexts, self.context_of[batch.types] + 1
            leaving, opening, stops, logits = self.scores
        before = F.pad(after, (1, 0))
        last, before = before.gather(1, batch.mask.sum(1, keepdim=True))[:, 0], before[:, :-1]
        emissions = self.model.within_class(terms, F.embedding(before, contexts))
        emissions += logits[before, terms.group, None]
        transitions = F.embedding(terms.group, self.moving)
        # Past a row's first position, where the move is not read, a PMM's contexts are already in order.
        transitions += leaving[:-1].view_as(transitions) if head.remembers else F.embedding(before, leaving)
        start = opening + self.arriving[terms.group[:, 0], -1]
        end = stops[last] if head.has_stop else None
        return head.assemble(
            emissions, transitions.unflatten(2, (head.num_states, -1)), start, end, batch.mask
        )


def chains(head: Any, corpus: EncodedCorpus, groups: list[list[int]], device: torch.device) -> Iterator[Any]:
    """The chain of each group of sentences. Neighbouring groups share one scorer."""
    together = max(1, min(16, 2**14 // head.num_states**2))
    for first in range(0, len(groups), together):
        batches = corpus.batches(groups[first : first + together])
        scorer = WordScorer(head, batches[0].rows.to(device))
        yield from (scorer(batch.to(device)) for batch in batches)
