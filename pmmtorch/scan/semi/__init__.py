"""The scan with durations: its states are a tag and the age of its segment, and its moves are sparse.

`reference.py` defines what each primitive computes. Numba runs them on the CPU.
"""

from .lengths import Counts, Lengths
from .primitives import counts, filtered, likelihood, sample, topk

__all__ = ["Counts", "Lengths", "counts", "filtered", "likelihood", "sample", "topk"]
