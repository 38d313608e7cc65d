"""Compare an exported tagger with its model folder on a corpus: agreement and speed, on one thread.

Usage: python scripts/measure_export.py MODEL MODEL.onnx FILE
"""

import statistics
import sys
import time
from collections.abc import Callable

import onnxruntime
import torch

import pmmtorch
from pmmtorch.runtime import OnnxTagger


def seconds(predict: Callable, sentences: list[list[str]]) -> float:
    started = time.perf_counter()
    predict(sentences)
    return time.perf_counter() - started


def main(folder: str, exported: str, file: str) -> None:
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    taggers = {"PyTorch": pmmtorch.Tagger.load(folder), "ONNX": OnnxTagger(exported, sess_options=options)}
    sentences = list(pmmtorch.data.read(file)["tokens"])
    words = sum(map(len, sentences))

    answers = [tagger.predict(sentences) for tagger in taggers.values()]
    equal = sum(one == other for one, other in zip(*answers, strict=True))
    print(f"{equal:,} of {len(sentences):,} sentences get the same tags")
    for name, tagger in taggers.items():
        whole = min(seconds(tagger.predict, sentences) for _ in range(3))
        single = statistics.median(seconds(tagger.predict, [sentence]) for sentence in sentences[:300])
        print(f"{name}: {words / whole:,.0f} words a second; {1000 * single:.2f} ms for one sentence")


if __name__ == "__main__":
    main(*sys.argv[1:])
