"""Encoders, transition networks and observation models."""

from pmmtorch.nets.bigram import Bigram
from pmmtorch.nets.encoders import BiLSTMEncoder, Encoder, LSTMEncoder, WindowEncoder
from pmmtorch.nets.gaussian import Gaussian
from pmmtorch.nets.layers import TransitionNetwork
from pmmtorch.nets.observations import Categorical, ObservationModel
from pmmtorch.nets.words import WordModel

__all__ = [
    "BiLSTMEncoder",
    "Bigram",
    "Categorical",
    "Encoder",
    "Gaussian",
    "LSTMEncoder",
    "ObservationModel",
    "TransitionNetwork",
    "WindowEncoder",
    "WordModel",
]
