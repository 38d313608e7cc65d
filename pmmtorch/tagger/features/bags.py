"""Users' features, in any of CRFsuite's spellings, as rows of a sparse matrix."""

from array import array
from collections.abc import Mapping
from itertools import repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

TRANSITIONS = "transitions"
"""The key under which a word's feature dict holds the features of the move into that word."""

_DICTS, _LISTS = (dict, Mapping), (list, tuple, set, frozenset)  # dict comes first for speed
_NESTED = _DICTS + _LISTS


class Bags(NamedTuple):
    """Row `r` holds the features `ids[starts[r]:starts[r + 1]]`, with their `values`."""

    starts: np.ndarray
    ids: np.ndarray  # -1 for a feature that has no weight
    values: np.ndarray


class Numbering(dict):
    """Gives each new name the next id."""

    def __missing__(self, name: str) -> int:
        self[name] = len(self)
        return self[name]


class Collector:
    """Gathers rows. A `Numbering` takes in new names; any other `ids` are left as they are."""

    def __init__(self, ids: dict[str, int]) -> None:
        self._ids = ids
        self._starts, self._found = array("q", [0]), array("i")
        self._names: list[str] = []  # not yet looked up
        self._places, self._values = array("q"), array("f")  # of the values that are not 1

    def add(self, features: Any) -> None:
        """Append a row: a dict of features, or a list of their names."""
        self._flatten(features, "")
        self._starts.append(len(self._found) + len(self._names))
        if len(self._names) > 4096:
            self._look_up()

    def _flatten(self, features: Any, prefix: str) -> None:
        append = self._names.append
        if isinstance(features, _LISTS):
            for name in features if isinstance(features, (list, tuple)) else sorted(features, key=str):
                if not isinstance(name, str):
                    raise ValueError(f"a list of features holds their names, got {name!r:.40}")
                append(prefix + name)
            return
        if not isinstance(features, _DICTS):
            raise ValueError(f"expected a feature dict or a list of feature names, got {features!r:.40}")
        for key, value in features.items():
            if isinstance(value, str):
                append(f"{prefix}{key}:{value}")
            elif value is False or value is None:
                pass
            elif value is True or (type(value) is float and value == 1):
                append(f"{prefix}{key}")
            elif isinstance(value, Real | np.bool_):
                self._add_number(f"{prefix}{key}", value)
            elif isinstance(value, _NESTED):
                self._flatten(value, f"{prefix}{key}:")
            else:
                raise ValueError(
                    f"the feature {key!r} must be a string, number, bool, list or dict, got {value!r:.40}"
                )

    def _add_number(self, name: str, value: Any) -> None:
        if not -1e15 < value < 1e15:  # its square must fit in float32
            raise ValueError(f"the feature {name!r} must be finite and within ±1e15, got {value!r:.40}")
        if value:
            self._places.append(len(self._found) + len(self._names))
            self._values.append(float(value))
            self._names.append(name)

    def _look_up(self) -> None:
        ids, names = self._ids, self._names
        found = map(ids.__getitem__, names) if isinstance(ids, Numbering) else map(ids.get, names, repeat(-1))
        self._found.fromlist(list(found))
        names.clear()

    def finish(self) -> Bags:
        self._look_up()
        values = np.ones(len(self._found), np.float32)
        values[np.asarray(self._places)] = self._values
        return Bags(np.asarray(self._starts), np.asarray(self._found), values)


def split(features: Any) -> tuple[Any, Any]:
    """A word's features for its tag, and those for the move into it."""
    move = features.get(TRANSITIONS) if isinstance(features, _DICTS) else None
    if move is None or not isinstance(move, _NESTED):
        return features, ()
    return {key: value for key, value in features.items() if key != TRANSITIONS}, move
