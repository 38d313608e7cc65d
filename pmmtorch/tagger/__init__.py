"""Words or vectors in, tags out: build, save, load, predict and stream."""

from pmmtorch.tagger.batches import Batch, EncodedCorpus
from pmmtorch.tagger.direct import VectorTagger
from pmmtorch.tagger.generation import Forecast, Sample
from pmmtorch.tagger.stream import Step, Stream, push_all
from pmmtorch.tagger.tagger import Tagger

__all__ = [
    "Batch",
    "EncodedCorpus",
    "Forecast",
    "Sample",
    "Step",
    "Stream",
    "Tagger",
    "VectorTagger",
    "push_all",
]
