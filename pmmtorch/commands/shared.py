"""From the options that several commands have to what they name."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from pmmtorch.data.records import Columns

if TYPE_CHECKING:
    from pmmtorch.tagger import Tagger


def chosen_columns(arguments: Namespace) -> Columns:
    return Columns(arguments.label_column, arguments.word_column, arguments.sentence_column)


def load_tagger(arguments: Namespace) -> Tagger:
    # PyTorch's CPU LSTM would keep a plan for each of a thousand batch shapes, hundreds of megabytes in all.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
    import torch

    from pmmtorch.tagger import Tagger

    if arguments.threads < 1:
        raise ValueError(f"--threads must be at least 1, got {arguments.threads}")
    torch.set_num_threads(arguments.threads)
    try:
        torch.empty(0, device=arguments.device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"cannot use --device {arguments.device}: {str(error).splitlines()[0]}") from error
    tagger = Tagger.load(arguments.model.expanduser(), arguments.device)
    if arguments.decoding is not None:
        tagger.decoding = arguments.decoding
    return tagger
