"""Expectation-maximisation for table and Gaussian HMMs, PMCs, triplet and semi-Markov chains."""

from pmmtorch.em.fitting import Result, fit

__all__ = ["Result", "fit"]
