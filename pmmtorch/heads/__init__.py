"""Thin modules that turn features, or observations, into a `Chain`."""

from pmmtorch.heads.base import Head, Potentials
from pmmtorch.heads.crf import CRF, MEMM
from pmmtorch.heads.helpers import check_causal, word_mask
from pmmtorch.heads.markov import HMM, PMC, PMM

__all__ = ["CRF", "HMM", "MEMM", "PMC", "PMM", "Head", "Potentials", "check_causal", "word_mask"]
