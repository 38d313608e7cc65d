"""Build Lightning's loggers from the `trainer.logger` setting."""

import inspect
import pkgutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger

_NAMES = {"csv": "CSVLogger", "tensorboard": "TensorBoardLogger"}


def choose(setting: Any, output: Path) -> list[Callable[[], Logger]]:
    """What builds each logger. This only checks them, as building one may open a connection."""
    choices = setting if isinstance(setting, list) else [setting] if setting else []
    return [_choose_one(choice, output) for choice in choices]


def _choose_one(choice: Any, output: Path) -> Callable[[], Logger]:
    if isinstance(choice, str) and choice in _NAMES:
        choice = {"_target_": f"pytorch_lightning.loggers.{_NAMES[choice]}"}
    if not isinstance(choice, dict) or not isinstance(choice.get("_target_"), str):
        raise ValueError(
            f"trainer.logger must be {', '.join(_NAMES)}, a mapping with a logger's class as _target_, "
            f"or a list of those; got {choice!r}"
        )
    options = dict(choice)
    name = options.pop("_target_")
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"trainer.logger: cannot import {name}") from error
    if not (isinstance(kind, type) and issubclass(kind, Logger)):
        raise ValueError(f"trainer.logger: {name} is not a subclass of pytorch_lightning.loggers.Logger")
    signature = inspect.signature(kind)
    if "save_dir" in signature.parameters:
        options.setdefault("save_dir", str(output))
    try:
        signature.bind(**options)
    except TypeError as error:
        raise ValueError(f"trainer.logger: {kind.__name__} {error}") from error
    return partial(_build, kind, options)


def _build(kind: type[Logger], options: dict[str, Any]) -> Logger:
    try:
        return kind(**options)
    except ImportError as error:
        raise ValueError(f"trainer.logger: {kind.__name__} needs another package. {error}") from error
