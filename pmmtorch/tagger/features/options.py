"""The settings of a feature CRF, checked."""

import dataclasses
import math
import pkgutil
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

from pmmtorch.tagger.parts import FEATURE_CRF as NAME

FUNCTIONS = ("features", "joint_features")


@dataclasses.dataclass(frozen=True)
class Options:
    """`FeatureCRF` describes each field."""

    features: Callable | None = None
    joint_features: Callable | None = None
    template: bool | None = None
    c1: float = 0.05
    c2: float = 0.1
    max_iterations: int | None = 100
    delta: float = 1e-3
    min_freq: float = 0
    all_possible_states: bool = False
    all_possible_transitions: bool = True

    @classmethod
    def parse(cls, head: Mapping[str, Any]) -> "Options":
        """From a head's options, where a function may be given as "module.name"."""
        given = {key: value for key, value in head.items() if key != "name"}
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := set(given) - set(known):
            raise ValueError(f"the head {NAME} has no option {min(unknown)!r}; it has: {', '.join(known)}")
        for key in FUNCTIONS:
            if isinstance(given.get(key), str):
                try:
                    given[key] = pkgutil.resolve_name(given[key])
                except (ImportError, AttributeError, ValueError) as error:
                    raise ValueError(
                        f"cannot import {key}={given[key]}: {error}. Is its folder on PYTHONPATH?"
                    ) from error
        return cls(**given)

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if value is None and key in (*FUNCTIONS, "template", "max_iterations"):
                continue
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if key in FUNCTIONS:
                expected, fits = "a function", callable(value)
            elif key == "template" or key.startswith("all_"):
                expected, fits = "true or false", value in (True, False)
            elif key == "max_iterations":
                expected, fits = "a whole number above 0", isinstance(value, Integral) and int(value) > 0
            else:
                expected, fits = "a number from 0", is_number and 0 <= value < math.inf
            if not fits:
                raise ValueError(f"{key} must be {expected}, got {value!r:.40}")

    def as_json(self) -> dict[str, Any]:
        """As a model folder keeps them. A function leaves only its name."""
        return {"name": NAME} | {key: _plain(value) for key, value in vars(self).items()}


def _plain(value: Any) -> Any:
    if callable(value):
        named = value if hasattr(value, "__qualname__") else type(value)
        return f"{named.__module__}.{named.__qualname__}"
    return value.item() if hasattr(value, "item") else value  # a parameter search passes NumPy scalars
