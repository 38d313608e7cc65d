"""The law of a tag sequence, and every query on it."""

from .chain import Chain
from .latent import LatentChain
from .semi_markov import SemiMarkovChain

__all__ = ["Chain", "LatentChain", "SemiMarkovChain"]
