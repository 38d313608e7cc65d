"""Optional libraries, imported when first used."""

from importlib import import_module
from types import ModuleType


class MissingExtra(ImportError):
    """An optional library is not installed."""


def require(library: str, extra: str) -> ModuleType:
    """The library, or an error that says which extra brings it."""
    try:
        return import_module(library)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is missing: in pmmtorch's clone, pip install '.[{extra}]'"
        ) from error
