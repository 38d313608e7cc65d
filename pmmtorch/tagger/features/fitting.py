"""Choose which weights a feature CRF has, and find their values."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.utils import vector_to_parameters

from pmmtorch.labels import Labels, find_break, repair
from pmmtorch.tagger.features import owlqn, template
from pmmtorch.tagger.features.bags import Numbering
from pmmtorch.tagger.features.corpus import JOINT, STATE, TEMPLATE, FeatureBatch, FeatureCorpus
from pmmtorch.tagger.features.table import Table

if TYPE_CHECKING:
    from pmmtorch.tagger.features.model import FeatureTagger

_SCORES_AT_ONCE = 2**21
_GROWTH = 0.6  # The loss's curvature in a weight is taken to be this power of its feature's count.

log = logging.getLogger(__name__)


def fit(tagger: FeatureTagger, sentences: Sequence[Sequence], tag_lists: Sequence[Sequence]) -> list[float]:
    """Train from zero weights. Returns the objective after each iteration."""
    options, labels, K = tagger.options, tagger.labels, len(tagger.labels)
    ids = {source: Numbering() for source in tagger.tables}
    tag_lists = _legal_gold(tag_lists, labels)
    corpus = FeatureCorpus(sentences, tag_lists, labels, ids, options.features, options.joint_features)
    if not any(ids.values()):
        raise ValueError("cannot train: no word has a feature")
    has_moves = any(ids[source] for source in set(ids) - {TEMPLATE, STATE})
    limit = _SCORES_AT_ONCE // (K * K if has_moves else K)
    batches = [corpus.batch(group) for group in _groups(corpus.lengths, limit)]

    zeros = {source: _zero_table(tagger, source, list(names), batches) for source, names in ids.items()}
    tagger._hold({source: table for source, (table, _) in zeros.items()})
    moves = np.bincount(np.concatenate([_gold_moves(batch, K)[1] for batch in batches]), minlength=K * K)
    curvature = np.concatenate([(moves + 1) ** _GROWTH, *(guess for _, guess in zeros.values())])
    learned = torch.from_numpy((moves >= max(options.min_freq, 1)) | options.all_possible_transitions)
    smooth = partial(_objective, tagger, batches, learned)

    history: list[float] = []
    steps = owlqn.minimise(
        smooth, torch.from_numpy(curvature + 2 * options.c2).float(), float(options.c1), options.delta
    )
    for weights, value in islice(steps, options.max_iterations and options.max_iterations + 1):
        if history and len(history) % 10 == 0:
            log.info("iteration %d: objective %.1f, %d weights", len(history), value, weights.count_nonzero())
        history.append(value)
    vector_to_parameters(weights, tagger.parameters())
    tagger.transitions.data = tagger.transitions.data.clone()  # or it would keep the whole vector alive
    tagger._hold({source: table.pruned() for source, table in tagger.tables.items()})
    return history[1:]


@torch.enable_grad()
def _objective(
    tagger: FeatureTagger, batches: list[FeatureBatch], learned: Tensor, weights: Tensor
) -> tuple[float, Tensor]:
    """The loss with its L2 penalty, and its gradient. Of the moves, only the `learned` ones get one."""
    parameters, c2 = list(tagger.parameters()), float(tagger.options.c2)
    vector_to_parameters(weights, parameters)
    value, gradient = c2 * weights.square().sum().item(), 2 * c2 * weights
    for parameter, part in zip(parameters, gradient.split([p.numel() for p in parameters]), strict=True):
        parameter.grad = part.view_as(parameter)  # so each backward pass adds to `gradient`
    for batch in batches:
        loss = tagger(batch).loss(batch.tags, "sum")
        loss.backward()
        value += loss.item()
    tagger.zero_grad()
    gradient[: len(learned)] *= learned
    return value, gradient


def _legal_gold(tag_lists: Sequence[Sequence], labels: Labels) -> Sequence[Sequence]:
    """The tags with each span that opens with I- read as conlleval does. Any other break raises."""
    legal = labels.legal_moves()
    if legal is None:
        return tag_lists

    def is_legal(tags: Sequence) -> bool:
        path = [-1, *labels.to_ids(tags), -1]
        return all(i < -1 or j < -1 or legal[i][j] for i, j in zip(path, path[1:], strict=False))

    checked, count = list(tag_lists), 0
    for number, tags in enumerate(tag_lists):
        if not is_legal(tags):
            pairs = list(zip(tags, repair(tags, labels.scheme)[0], strict=True))
            checked[number] = tags = [new if new in labels.ids else old for old, new in pairs]
            count += sum(old != new and new in labels.ids for old, new in pairs)
            if not is_legal(tags) and (found := find_break(tags, labels.scheme)):
                raise ValueError(
                    f"sentence {number}, word {found[0]}: {found[1]}; scheme=None takes tags as they are"
                )
    if count:
        warnings.warn(
            f"{count:,} gold spans open with I-, and were read as B-; scheme=None takes tags as they are",
            stacklevel=5,
        )
    return checked


def _groups(lengths: list[int], limit: int) -> Iterator[list[int]]:
    """Sentences within a quarter of one length, about `limit` words at a time."""
    order = [index for index in np.argsort(lengths, kind="stable").tolist() if lengths[index]]
    bands = (np.log(np.maximum(lengths, 1)) / np.log(1.25)).astype(int).tolist()
    for _, members in groupby(order, bands.__getitem__):
        band = list(members)
        size = max(limit // lengths[band[-1]], 1)
        yield from (band[start : start + size] for start in range(0, len(band), size))


def _gold_moves(batch: FeatureBatch, K: int) -> tuple[np.ndarray, np.ndarray]:
    """The words whose tag and previous tag are known, and `previous * K + tag` for each."""
    tags = batch.tags.numpy()
    known = (tags[:, :-1] >= 0) & (tags[:, 1:] >= 0)
    return batch.places[:, 1:][known], (tags[:, :-1] * K + tags[:, 1:])[known]


def _gold(source: str, batch: FeatureBatch, K: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a source's bags, and the columns of its table, that the gold tags bring together."""
    tags = batch.tags.numpy()
    known = tags >= 0
    if source == STATE:
        return batch.places[known], tags[known]
    if source == TEMPLATE:
        windows = np.lib.stride_tricks.sliding_window_view(batch.types, len(template.OFFSETS), axis=1)
        columns = tags[known][:, None] + K * np.arange(len(template.OFFSETS))
        return batch.rows[windows[known]].ravel(), columns.ravel()
    return _gold_moves(batch, K)


def _zero_table(
    tagger: FeatureTagger, source: str, names: list[str], batches: list[FeatureBatch]
) -> tuple[Table, np.ndarray]:
    """A weight for each feature and column that meet in the gold tags, and a guess at its curvature."""
    options, K, width = tagger.options, len(tagger.labels), tagger.tables[source].width
    starts, ids, values = batches[0].bags[source]
    shape = len(starts) - 1, len(names)
    gold: Any
    if source == JOINT:
        gold = sparse.csr_array(np.ones((shape[0], 1), np.float32))
    else:
        rows, columns = map(np.concatenate, zip(*(_gold(source, batch, K) for batch in batches), strict=True))
        gold = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (shape[0], width))

    def total(entries: np.ndarray) -> Any:
        sums = sparse.csr_array((entries, ids, starts), shape).T.tocsr() @ gold
        if options.all_possible_states and source in (TEMPLATE, STATE):
            sums = sums @ sparse.block_diag([sparse.csr_array(np.ones((K, K)))] * (width // K), "csr")
        return sums.sorted_indices().tocoo()

    counts, squares = total(np.ones_like(values)), total(np.maximum(values**2, 1e-12))
    kept = counts.data >= options.min_freq
    if source == TEMPLATE:
        reaches = np.array([template.reach(name) for name in names])
        kept &= abs(counts.col // K - template.REACH) <= reaches[counts.row]
    table = Table.of(names, width, counts.row[kept], counts.col[kept], np.zeros(kept.sum()))
    # A weight also meets its feature's values at words with other gold tags, so all of them set its scale.
    scales = (
        np.bincount(counts.row, squares.data)[counts.row] / np.bincount(counts.row, counts.data)[counts.row]
    )
    return table, (scales * counts.data**_GROWTH)[kept]
