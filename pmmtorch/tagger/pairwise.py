"""A generative PMC's fast path: its context is one word, so its networks run once for each word type."""

from __future__ import annotations

import torch.nn.functional as F

from pmmtorch.chain import Chain
from pmmtorch.heads import PMC
from pmmtorch.nets.words import PreparedWords
from pmmtorch.tagger.batches import Batch


def pairwise_chain(head: PMC, types: PreparedWords, batch: Batch) -> Chain:
    """The head's chain in eval mode, from the prepared word types of a batch that is not empty."""
    model, size = head.observation_model, len(head.labels)
    contexts = F.pad(types.terms.vector, (0, 0, 1, 0))  # Row 0 comes before the first word.
    moves = head.moves(contexts[None])[0]
    logits, log_totals = model.classes.normalise(contexts, types.tables)
    leaving = moves[:, :, :-1] - log_totals
    arriving = types.tables[0].unflatten(1, (-1, size))

    before = F.pad(batch.types + 1, (1, 0))
    last, before = before.gather(1, batch.mask.sum(1, keepdim=True))[:, 0], before[:, :-1]
    terms = types.select(batch.types).terms
    emissions = model.within_class(terms, F.embedding(before, contexts)) + logits[before, :, terms.group]
    transitions = F.embedding(before, leaving[:, :-1].flatten(1))
    transitions += F.embedding(terms.group, arriving[:, :-1].flatten(1))
    start = leaving[0, -1] + arriving[terms.group[:, 0], -1]
    transitions = transitions.unflatten(2, (size, size))
    return Chain(emissions, transitions, start, moves[last, :-1, -1], batch.mask, head.legal(emissions))
