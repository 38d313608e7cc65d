"""Tags that the caller fixes in advance."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pmmtorch.data.legality import find_dead_end
from pmmtorch.labels import Labels

Choice = str | Collection[str] | None
Forced = Sequence[Choice] | Mapping[int, Choice] | None
"""For one sentence: a tag, a set of allowed tags or None for each word, or a dict of those by position."""


def allowed_tags(forced: Sequence[Forced], lengths: Sequence[int], labels: Labels) -> list[ndarray]:
    """Each sentence's allowed tags `[T,K]`. Refuses choices that no legal sequence meets."""
    if len(forced) != len(lengths):
        raise ValueError(
            f"forced must have one entry for each of {len(lengths)} sentences, got {len(forced)}"
        )
    moves = labels.legal_moves()
    legal, tables = None if moves is None else np.array(moves), []
    for number, (choices, length) in enumerate(zip(forced, lengths, strict=True)):
        try:
            tables.append(_table(choices, length, labels))
            if choices and legal is not None:
                _check_scheme(tables[-1], legal, labels)
        except ValueError as error:
            raise ValueError(f"forced tags of sentence {number}: {error}") from None
    return tables


def _table(choices: Forced, length: int, labels: Labels) -> ndarray:
    if choices is not None and not isinstance(choices, Mapping):
        if isinstance(choices, str) or len(choices) != length:
            raise ValueError(
                f"expected a list with one entry for each of its {length} words, got {choices!r:.80}"
            )
        choices = dict(enumerate(choices))
    table = np.ones((length, len(labels)), dtype=bool)
    for position, choice in (choices or {}).items():
        if position not in range(length):
            raise ValueError(f"there is no word {position!r} among its {length}")
        if choice is not None:
            table[position] = False
            table[position, labels.to_ids([choice] if isinstance(choice, str) else map(str, choice))] = True
            if not table[position].any():
                raise ValueError(f"word {position} has an empty set of tags")
    return table


def _check_scheme(table: ndarray, legal: ndarray, labels: Labels) -> None:
    if (position := find_dead_end(table, legal)) is not None:
        problem = f"meets them at word {position}" if position < len(table) else "ends with them"
        raise ValueError(f"no sequence that is legal in {labels.scheme} {problem}")


def pad_tables(tables: Sequence[ndarray]) -> Tensor:
    """`[B,T,K]`, as `Chain.restrict` takes it."""
    tensors = [torch.from_numpy(table) for table in tables]
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=True)
