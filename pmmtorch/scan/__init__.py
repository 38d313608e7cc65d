"""The semiring scan: four primitives, each run by Numba, Triton or plain torch as its tensors require.

`reference.py` defines what each computes.
"""

from .autograd import needs_grad
from .faults import may_wait, require_paths
from .goal import LOG_PROB, LOSS, PARTITION, REDUCTIONS, Goal
from .potentials import UNKNOWN, Potentials
from .primitives import backtrace, best, expectations, likelihood, sweep

__all__ = [
    "LOG_PROB",
    "LOSS",
    "PARTITION",
    "REDUCTIONS",
    "UNKNOWN",
    "Goal",
    "Potentials",
    "backtrace",
    "best",
    "expectations",
    "likelihood",
    "may_wait",
    "needs_grad",
    "require_paths",
    "sweep",
]
