"""Which tags a tagger answers with, where its head has latent states and the best ones are NP-hard to find."""

from __future__ import annotations

from torch import Tensor

from pmmtorch.chain import LatentChain
from pmmtorch.heads.base import AnyChain

DECODINGS = ("marginals", "search", "joint")


def check_decoding(decoding: object) -> None:
    if decoding not in DECODINGS:
        raise ValueError(f"decoding must be one of {', '.join(DECODINGS)}, got {decoding!r}")


def best_tags(chain: AnyChain, decoding: str | None) -> Tensor:
    """`[B,T]`: a latent chain's tags by that method, and any other chain's most probable ones."""
    if not isinstance(chain, LatentChain) or decoding == "joint":
        return chain.viterbi()
    check_decoding(decoding)
    return chain.decode() if decoding == "marginals" else chain.search().tags[0]
