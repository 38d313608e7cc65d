"""Which tags a tagger answers with, where latent states make the best ones NP-hard to find."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from pmmtorch.chain import LatentChain
from pmmtorch.heads.base import AnyChain

DECODINGS = ("marginals", "search", "joint")


def check_decoding(decoding: object, has_latent_states: bool = True) -> None:
    if not has_latent_states:
        raise ValueError("decoding needs num_latent above 1: without latent states the best tags are exact")
    if decoding not in DECODINGS:
        raise ValueError(f"decoding must be one of {', '.join(DECODINGS)}, got {decoding!r}")


class Decoding:
    """`Tagger.decoding`. It lives among the head's options, so a change is saved with the model."""

    def __get__(self, tagger: Any, owner: type | None = None) -> Any:
        return self if tagger is None else self._options(tagger).get("decoding")

    def __set__(self, tagger: Any, decoding: str) -> None:
        check_decoding(decoding, "decoding" in self._options(tagger))
        self._options(tagger)["decoding"] = decoding

    @staticmethod
    def _options(tagger: Any) -> dict[str, Any]:
        return tagger.config["head"].get("source", tagger.config["head"])


def best_tags(chain: AnyChain, decoding: str | None) -> Tensor:
    """`[B,T]`: a latent chain's tags by that method, and any other chain's most probable ones."""
    if not isinstance(chain, LatentChain) or decoding == "joint":
        return chain.viterbi()
    check_decoding(decoding)
    return chain.decode() if decoding == "marginals" else chain.search().tags[0]
