"""Tagged corpora as `datasets.Dataset`: column files, named corpora and a synthetic sample."""

from pmmtorch.data.corpus import Corpus, load_files, load_named, load_sample, read, read_text

__all__ = ["Corpus", "load_files", "load_named", "load_sample", "read", "read_text"]
