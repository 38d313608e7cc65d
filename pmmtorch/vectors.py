"""Check sequences of vectors as users pass them. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy import ndarray

MAX_STEPS = 10_000_000


def as_sequence(values: Any, size: int | None = None) -> ndarray:
    """An array, tensor or nested list as finite float64 `[T,size]`. Plain numbers `[T]` are one feature."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().double()
    if np.ma.is_masked(values):
        raise ValueError("it has masked values; fill or drop such steps")
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError("its vectors differ in length") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"expected numbers, got {values!r:.60}")
    if array.ndim == 1 and (size in (None, 1) or not len(array)):
        array = array.reshape(len(array), size or 1)
    if array.ndim != 2 or not array.shape[1] or size not in (None, array.shape[1]):
        raise ValueError(f"expected the shape [steps,{size or 'features'}], got {list(array.shape)}")
    if len(array) > MAX_STEPS:
        raise ValueError(f"it has {len(array):,} steps, past the limit of {MAX_STEPS:,}: split it")
    array = np.require(array, np.float64, ["C", "W"])
    if not np.isfinite(array).all():
        step, feature = np.argwhere(~np.isfinite(array))[0]
        raise ValueError(
            f"feature {feature} is {array[step, feature]} at step {step}; fill or drop such steps"
        )
    return array


def as_step(values: Any, size: int) -> ndarray:
    """One vector, or a number if `size` is 1, as finite float64 `[size]`."""
    with suppress(ValueError):
        vector = np.array(values.tolist() if hasattr(values, "tolist") else values, ndmin=1)  # masked: None
        if vector.dtype.kind in "biuf" and vector.shape == (size,) and np.isfinite(vector).all():
            return vector.astype(np.float64)
    raise ValueError(f"a step must be {size} finite numbers, got {values!r:.80}")


def as_sequences(
    sequences: Sequence[Any], size: int | None = None, tag_lists: Sequence[Sequence] | None = None
) -> list[ndarray]:
    """Each sequence by `as_sequence`. All must be as wide, and as long as their tags."""
    if getattr(sequences, "ndim", None) == 2 and size != 1:
        raise ValueError(
            f"expected a list of sequences, got one array {list(np.shape(sequences))}: wrap it in [ ]"
        )
    arrays = []
    for number, values in enumerate(sequences):
        try:
            arrays.append(as_sequence(values, size))
        except ValueError as error:
            raise ValueError(f"sequence {number}: {error}") from None
        size = arrays[-1].shape[1] if len(arrays[-1]) else size
    if tag_lists is not None:
        if len(tag_lists) != len(arrays):
            raise ValueError(f"got {len(arrays)} sequences but {len(tag_lists)} lists of tags")
        for number, (array, tags) in enumerate(zip(arrays, tag_lists, strict=True)):
            if len(array) != len(tags):
                raise ValueError(f"sequence {number} has {len(array)} steps but {len(tags)} tags")
    return [array if len(array) else np.zeros((0, size or 1)) for array in arrays]
