"""From CRFs to generative models with the same posterior, and back: on tables, and on heads."""

from pmmtorch.equivalence.errors import NoEquivalent
from pmmtorch.equivalence.families import Fit, classify, closest_pmm, to_hmm, to_pmc, to_pmm
from pmmtorch.equivalence.models import TableHMM, TablePMM
from pmmtorch.equivalence.recursion import backward_recursion
from pmmtorch.equivalence.twins import to_generative

__all__ = [
    "Fit",
    "NoEquivalent",
    "TableHMM",
    "TablePMM",
    "backward_recursion",
    "classify",
    "closest_pmm",
    "to_generative",
    "to_hmm",
    "to_pmc",
    "to_pmm",
]
