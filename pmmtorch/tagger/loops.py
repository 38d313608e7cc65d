"""Compile a tagger's small loops with Numba."""

from collections.abc import Callable

import numba


def compiled(function: Callable) -> Callable:
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # nowhere to write the cache
        return numba.njit(nogil=True)(function)
