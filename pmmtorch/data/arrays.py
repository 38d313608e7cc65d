"""Read sequences of vectors from NumPy's `.npy` and `.npz` files. Pickled content is never loaded."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from pmmtorch.data.tables import LABEL_NAMES, SEQUENCE_NAMES, TIME_NAMES, Layout, tag_name

SUFFIXES = (".npy", ".npz")


def read(path: Path, layout: Layout) -> tuple[list[ndarray], list[list[Any]], dict[str, Any]]:
    """The sequences, their tags, and the columns that were used."""
    try:
        content = np.load(path, allow_pickle=False)
        if not isinstance(content, ndarray):
            with content:
                content = {key: np.asarray(content[key]) for key in content.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, MemoryError) as error:
        if "pickle" in str(error) and path.read_bytes()[:2] in (b"\x93N", b"PK"):
            raise ValueError(
                f"{path} holds Python objects, which are not loaded as they can run code. Save sequences of "
                "unequal length joined, with np.savez(file, vectors=..., labels=..., lengths=...)"
            ) from None
        raise ValueError(f"{path} is not a whole NumPy file") from None
    try:
        return (
            _from_array(content, layout) if isinstance(content, ndarray) else _from_archive(content, layout)
        )
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _from_array(array: ndarray, layout: Layout) -> tuple[list[ndarray], list[list[Any]], dict[str, Any]]:
    """`[T]`, `[T,columns]` or `[N,T,columns]`, where columns may hold the tags and the sequence ids."""
    array = _as_vectors(array)
    width = array.shape[-1]
    known = layout.remembered if layout.remembered.get("layout") == width else {}

    def columns(option: str) -> list[int]:
        chosen = known.get(option) if getattr(layout, option) is None else getattr(layout, option)
        listed = [] if chosen is None else [chosen] if isinstance(chosen, int | str) else list(chosen)
        if not all(type(at) is int and -width <= at < width for at in listed):
            raise ValueError(f"{option}={chosen} is not among its columns, 0 to {width - 1}")
        return [int(at) % width for at in listed]

    label, ids = columns("label_column"), columns("sequence_column")
    features = columns("feature_columns") or [at for at in range(width) if at not in label + ids]
    lengths = _runs(array[..., ids[0]]) if ids else None
    used = {"layout": width, "feature_columns": features}
    used |= {"label_column": next(iter(label), None), "sequence_column": next(iter(ids), None)}
    return *_cut(array[..., features], array[..., label[0]] if label else None, lengths), used


def _from_archive(
    arrays: dict[str, ndarray], layout: Layout
) -> tuple[list[ndarray], list[list[Any]], dict[str, Any]]:
    """One array of vectors, perhaps with tags and lengths or sequence ids; or an array for each sequence."""
    listed = ", ".join(f"{key} {list(array.shape)}" for key, array in arrays.items()) or "none"
    known = layout.remembered if layout.remembered.get("layout") == sorted(arrays) else {}
    used: dict[str, Any] = {"layout": sorted(arrays)}

    def pop(option: str, names: Any = None) -> Any:
        key = known.get(option) if getattr(layout, option) is None else getattr(layout, option)
        key = key[0] if isinstance(key, list) and len(key) == 1 else key
        if key is not None and (not isinstance(key, str) or key not in arrays):
            raise ValueError(f"{option}={key} is not among its arrays: {listed}")
        used[option] = key or next((key for key in arrays if names and names.fullmatch(key.lower())), None)
        return arrays.pop(used[option], None)

    vectors, tags = pop("feature_columns"), pop("label_column", LABEL_NAMES)
    ids, lengths = pop("sequence_column", SEQUENCE_NAMES), arrays.pop("lengths", None)
    rest = [array for key, array in arrays.items() if array.ndim and not TIME_NAMES.fullmatch(key.lower())]
    if vectors is None:
        rest.sort(key=lambda array: (-array.ndim, array.dtype.kind != "f"))
        kinds = {(array.shape[1:], array.dtype.kind) for array in rest}
        if tags is None and len(rest) == 2 and len(kinds) == 2 and len(rest[0]) == len(rest[1]):
            tags = rest.pop()
        elif tags is None and lengths is None and len(rest) > 1 and len(kinds) == 1 and rest[0].ndim == 2:
            rest, lengths = [np.concatenate(rest)], np.array([len(array) for array in rest])
        if len(rest) != 1:
            raise ValueError(f"set feature_columns and label_column to the names of its arrays: {listed}")
        vectors = rest[0]
    return *_cut(_as_vectors(vectors), tags, lengths if ids is None else _runs(ids)), used


def _as_vectors(array: ndarray) -> ndarray:
    if array.dtype.kind not in "biuf" or not 1 <= array.ndim <= 3:
        raise ValueError(
            "expected numbers shaped [steps], [steps,features] or [sequences,steps,features], got "
            f"{array.dtype} {list(array.shape)}"
        )
    return array[:, None] if array.ndim == 1 else array


def _runs(ids: ndarray) -> ndarray:
    ids = ids.ravel()
    return np.diff([0, *np.flatnonzero(ids[1:] != ids[:-1]) + 1, len(ids)])


def _cut(
    vectors: ndarray, tags: ndarray | None, lengths: ndarray | None
) -> tuple[list[ndarray], list[list[Any]]]:
    """Joined sequences `[T,F]` or padded ones `[N,T,F]` as lists."""
    shape = vectors.shape[:-1]
    names = np.full(shape, None)
    if tags is not None:
        if tags.shape not in (shape, (*shape, 1)):
            raise ValueError(f"the tags must be {list(shape)}, one for each vector, got {list(tags.shape)}")
        values, index = np.unique(tags, return_inverse=True)
        names = np.array([tag_name(value) for value in values.tolist()], dtype=object)[index].reshape(shape)
    if lengths is None:
        lengths = np.array(shape[-1:] * (shape[0] if vectors.ndim == 3 else 1), dtype=int)
    is_sound = lengths.ndim == 1 and lengths.dtype.kind in "iu" and (lengths >= 0).all()
    if vectors.ndim == 2 and is_sound and lengths.sum() == len(vectors):
        ends = lengths.cumsum()[:-1]
        return np.split(vectors, ends), [row.tolist() for row in np.split(names, ends)]
    if vectors.ndim == 3 and is_sound and len(lengths) == shape[0] and (lengths <= shape[1]).all():
        places = [(row, slice(length)) for row, length in enumerate(lengths)]
        return [vectors[at] for at in places], [names[at].tolist() for at in places]
    raise ValueError(f"the lengths or sequence ids do not fit the vectors {list(vectors.shape)}")
