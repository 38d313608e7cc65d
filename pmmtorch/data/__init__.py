"""Tagged corpora as `datasets.Dataset`: your files, named corpora, Hub datasets and a synthetic sample."""

from pmmtorch.data.corpus import Corpus, load_files, load_hub, load_named, load_sample, read, read_text

__all__ = ["Corpus", "load_files", "load_hub", "load_named", "load_sample", "read", "read_text"]
