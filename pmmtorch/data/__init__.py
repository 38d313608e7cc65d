"""Corpora: your files of words or vectors, named corpora, Hub datasets and a synthetic sample."""

from pmmtorch.data.corpus import (
    Corpus,
    load_files,
    load_hub,
    load_named,
    load_sample,
    load_text,
    read,
    read_text,
)
from pmmtorch.data.signals import load_vectors, read_vectors

__all__ = [
    "Corpus",
    "load_files",
    "load_hub",
    "load_named",
    "load_sample",
    "load_text",
    "load_vectors",
    "read",
    "read_text",
    "read_vectors",
]
