"""Fast, exact CRF layers for PyTorch, and their generative twins.

Names load on first use, so importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pmmtorch.chain import Chain as Chain
    from pmmtorch.chain import LatentChain as LatentChain
    from pmmtorch.chain import SemiMarkovChain as SemiMarkovChain
    from pmmtorch.heads import CRF as CRF
    from pmmtorch.heads import HMM as HMM
    from pmmtorch.heads import MEMM as MEMM
    from pmmtorch.heads import PMC as PMC
    from pmmtorch.heads import PMM as PMM
    from pmmtorch.heads import check_causal as check_causal
    from pmmtorch.heads import word_mask as word_mask
    from pmmtorch.labels import Labels as Labels
    from pmmtorch.tagger import Tagger as Tagger
    from pmmtorch.tagger import VectorTagger as VectorTagger
    from pmmtorch.tagger.features.estimator import FeatureCRF as FeatureCRF
    from pmmtorch.training.in_memory import train as train

__version__ = "0.1.0"

_SUBMODULES: tuple[str, ...]
_SUBMODULES = ("chain", "data", "equivalence", "evaluation", "heads", "labels", "nets", "tagger", "training")
_SUBMODULES += ("em", "schemes", "statespace")
_HOMES = {
    **dict.fromkeys(("Chain", "LatentChain", "SemiMarkovChain"), "chain"),
    "FeatureCRF": "tagger.features.estimator",
    "Labels": "labels",
    **dict.fromkeys(("Tagger", "VectorTagger"), "tagger"),
    "train": "training.in_memory",
    **dict.fromkeys(("CRF", "MEMM", "HMM", "PMC", "PMM", "check_causal", "word_mask"), "heads"),
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_SUBMODULES})
