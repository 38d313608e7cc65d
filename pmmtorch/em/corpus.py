"""What `fit` is given, checked, laid end to end, and cut into batches of similar lengths."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pmmtorch.heads.base import live_mask
from pmmtorch.labels import UNKNOWN, Labels
from pmmtorch.nets import Categorical, Gaussian
from pmmtorch.vectors import as_sequences

MAX_SCORES = 200_000_000
"""Of one sequence. A step holds several float64 arrays of that size."""

_SCORES_IN_A_BATCH = 2**19
_SCORES_WORTH_A_BATCH = 2**15


class Batch(NamedTuple):
    """Some sequences of a corpus, padded on the right."""

    rows: Tensor  # [B], their numbers in the input
    places: Tensor  # [B,T], into the corpus; padding repeats a row's last place
    live: Tensor | None  # [B,T]


class Corpus(NamedTuple):
    """All N live positions in order, on the CPU."""

    values: Tensor  # [N] ids, or [N,F] in float64
    lengths: Tensor  # [sequences]
    allowed: Tensor | None  # [N,K]; None if no position is constrained

    def batches(self, scores_per_position: int) -> Iterator[Batch]:
        """The sequences that are not empty, longest first. A large batch is less than half padding."""
        lengths = self.lengths.numpy()
        order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        if (longest := int(lengths[order[0]])) * scores_per_position > MAX_SCORES:
            raise ValueError(
                f"sequence {order[0]} has {longest:,} positions of {scores_per_position:,} scores each, "
                f"past the limit of {MAX_SCORES:,} scores: split it, or use fewer states"
            )
        starts = lengths.cumsum() - lengths
        while len(order):
            longest = int(lengths[order[0]])
            room = max(_SCORES_IN_A_BATCH // (longest * scores_per_position), 1)
            if room == 1 and 2 * longest * scores_per_position <= MAX_SCORES:
                room = 2  # The scan gives each thread whole rows.
            rows = order[:room]
            if len(rows) * longest * scores_per_position > _SCORES_WORTH_A_BATCH:
                rows = rows[2 * lengths[rows] > longest]
            steps, last = np.arange(longest), lengths[rows, None] - 1
            live = None if last[-1] == last[0] else torch.from_numpy(steps <= last)
            yield Batch(
                torch.from_numpy(rows), torch.from_numpy(starts[rows, None] + np.minimum(steps, last)), live
            )
            order = order[len(rows) :]


def read(
    model: Categorical | Gaussian, labels: Labels, observations: Any, mask: Any, tags: Any, allowed: Any
) -> Corpus:
    """Check padded arrays or lists of sequences against a head's observation model and labels."""
    live, num_tags = None, len(labels)
    for name, given in (("observations", observations), ("tags", tags), ("allowed", allowed)):
        if not isinstance(given, Iterable) and (given is not None or name == "observations"):
            raise ValueError(f"{name} must be an array or a list of sequences, got {given!r:.60}")
    if _is_array(observations):
        padded = _tensor(observations)
        wanted = (model.size,) if isinstance(model, Gaussian) else ()
        if padded.dim() < 2 or padded.shape[2:] != wanted:
            raise ValueError(
                f"observations must be {_spell('B', 'T', *wanted)} or a list of sequences, "
                f"got {list(padded.shape)}; pass a single sequence as [sequence]"
            )
        live = live_mask(None if mask is None else _tensor(mask), padded)
        live = torch.ones(padded.shape[:2], dtype=torch.bool) if live is None else live
        values, lengths = padded.flatten(0, 1) if mask is None else padded[live], live.sum(1)
    elif mask is not None:
        raise ValueError("a mask goes with padded observations; a list of sequences needs none")
    elif isinstance(model, Gaussian):
        values, lengths = _join_vectors(list(observations), model.size)
    else:
        values, lengths = _join("observations", observations, ())
    if not len(values):
        raise ValueError("there is nothing to fit: the observations hold no live position")
    if len(values) > 1 and lengths.max() == 1:
        warnings.warn(
            f"each of the {len(values):,} sequences has one step, so no move can be learned. If they are one "
            "sequence, pass it as [sequence], with ids as [T] and not [T,1].",
            RuntimeWarning,
            stacklevel=3,
        )

    def refuse(bad: Tensor, problem: str) -> None:
        if bad.any():
            place, ends = bad.nonzero()[0, 0], lengths.cumsum(0)
            row = int(torch.searchsorted(ends, place, right=True))
            step = place - ends[row] + lengths[row]
            step = step if live is None else live[row].nonzero()[step, 0]
            raise ValueError(f"sequence {row} {problem} at step {step}")

    def aligned(name: str, given: Any, shape: tuple[int, ...]) -> Tensor:
        if not _is_array(given):
            flat, own = _join(name, given, shape)
            if len(own) != len(lengths):
                raise ValueError(f"got {len(lengths)} sequences, but {name} for {len(own)}")
            if not own.equal(lengths):
                row = int((own != lengths).nonzero()[0])
                raise ValueError(f"sequence {row} has {lengths[row]} live steps, but {name} for {own[row]}")
            return flat
        expected = [len(lengths), int(lengths.max()) if live is None else live.shape[1], *shape]
        if list(given.shape) != expected:
            raise ValueError(f"{name} must have shape {expected}, got {list(given.shape)}")
        return _tensor(given)[torch.arange(expected[1]) < lengths[:, None] if live is None else live]

    if isinstance(model, Gaussian):
        values = values.double()
        if not values.sum().isfinite():
            refuse(~values.isfinite(), "holds NaN or infinity")
    else:
        values = _integers("observations", values)
        refuse(
            (values < 0) | (values >= model.vocab_size),
            f"holds an id outside the vocabulary of {model.vocab_size}",
        )
    if allowed is not None:
        allowed = aligned("allowed", allowed, (num_tags,)) != 0
    if tags is not None:
        if not _is_array(tags):
            tags = [_ids(row, labels) for row in tags]
        tags = _integers("tags", aligned("tags", tags, ()))[:, None]
        known = (tags == torch.arange(num_tags)) | (tags == UNKNOWN)
        refuse(~known.any(1), f"has a tag that is neither from 0 to {num_tags - 1} nor {UNKNOWN}")
        allowed = known if allowed is None else allowed & known
    if allowed is not None:
        refuse(~allowed.any(1), "allows no tag" + ("" if tags is None else ", or not the known one,"))
    return Corpus(values, lengths, None if allowed is None or allowed.all() else allowed)


def _spell(*axes: object) -> str:
    return f"[{','.join(map(str, axes))}]"


def _is_array(values: Any) -> bool:
    return isinstance(values, Tensor | np.ndarray)


def _ids(row: Any, labels: Labels) -> Any:
    """A sequence's tags, with ids for names and None."""
    if not isinstance(row, list | tuple) and (isinstance(row, Tensor) or not _holds_objects(row)):
        return row
    if any(isinstance(tag, str) for tag in row):
        return labels.to_ids(list(row))
    return [UNKNOWN if tag is None else tag for tag in row]


def _holds_objects(row: Any) -> bool:
    return np.ndim(row) == 1 and np.asarray(row).dtype.kind in "OU"


def _array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    elif isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise ValueError("EM does not read a masked array's mask: drop those steps, or pass `mask`")
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"expected numbers, got {values!r:.60}")
    return array


def _tensor(values: Any) -> Tensor:
    array = _array(values)
    kind = {"f": np.float64, "b": np.bool_}.get(array.dtype.kind, np.int64)
    return torch.from_numpy(np.require(array, kind, ["C", "W"]))


def _integers(name: str, values: Tensor) -> Tensor:
    if values.is_floating_point():
        raise ValueError(f"{name} must be integer ids, got {values.dtype}")
    return values.long()


def _join_vectors(sequences: list[Any], size: int) -> tuple[Tensor, Tensor]:
    """`as_sequences` takes more forms and names more faults, but is slow on many short sequences."""
    if not all(isinstance(row, np.ndarray) and row.shape[1:] == (size,) for row in sequences):
        sequences = as_sequences([_array(row) if _is_array(row) else row for row in sequences], size)
    return _join("observations", sequences, (size,))


def _join(name: str, sequences: Any, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Sequences `[T, *shape]` end to end, and their lengths."""
    rows = [_array(row) for row in sequences]
    for number, row in enumerate(rows):
        if not row.ndim or (len(row) and row.shape[1:] != shape):
            raise ValueError(
                f"{name} must be a list of sequences, each {_spell('T', *shape)}, "
                f"but number {number} has the shape {list(row.shape)}"
            )
    flat = np.concatenate([row for row in rows if len(row)] or [np.zeros((0, *shape))])
    return _tensor(flat), torch.from_numpy(np.fromiter(map(len, rows), np.int64, len(rows)))
