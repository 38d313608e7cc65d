"""Measure trained taggers on their development set: each decoding's score, and each interface's speed.

    python scripts/measure_latent.py runs/one runs/four

Each folder is the `output_dir` of `pmmtorch train`. Speeds are in words a second, the best of three runs.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from omegaconf import OmegaConf

from pmmtorch.evaluation.scores import score
from pmmtorch.tagger import Tagger
from pmmtorch.tagger.annotation import annotate
from pmmtorch.tagger.decoding import DECODINGS
from pmmtorch.training.run import load_corpus


def speed(job: Callable[[list], object], sentences: list) -> str:
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        job(sentences)
        seconds.append(time.perf_counter() - started)
    return f"{sum(map(len, sentences)) / min(seconds):,.0f} words/s"


def stream(tagger: Tagger, sentences: list) -> None:
    for words in sentences:
        current = tagger.stream()
        for word in words:
            current.push(word)
        current.finish()


def report(folder: Path) -> None:
    corpus = load_corpus(OmegaConf.to_container(OmegaConf.load(folder / "config.yaml")))
    (sentences, gold), tagger = corpus.lists("dev"), Tagger.load(folder / "model")
    print(f"{folder.name}: num_latent={tagger.head.num_latent}")
    if tagger.look_ahead < float("inf"):
        print(f"  stream: {speed(partial(stream, tagger), sentences[:100])}")
    print(f"  5 best, with confidences: {speed(partial(annotate, tagger, k_best=5), sentences[:500])}")
    for decoding in DECODINGS if tagger.decoding else [None]:
        if decoding:
            tagger.decoding = decoding
        scores = score(gold, tagger.predict(sentences), corpus.scheme)
        metric = "f1" if "f1" in scores else "accuracy"
        print(
            f"  {decoding or 'best path'}: {metric} {scores[metric]:.2%}, {speed(tagger.predict, sentences)}"
        )
    if not tagger.decoding:
        return
    totals, generator = torch.zeros(6, dtype=torch.float64), torch.Generator().manual_seed(0)
    ordered = sorted(sentences, key=len)
    for first in range(0, len(ordered), 64):
        chain = tagger.chain(ordered[first : first + 64])
        (mean, error), certified = chain.entropy_estimate(32, generator), chain.search().certified[0]
        totals += torch.stack(
            [*chain.entropy_bounds(), mean, error**2, chain.joint_entropy(), certified]
        ).sum(1)
    totals[3] = totals[3].sqrt()
    lower, upper, mean, error, joint = (totals[:5] / sum(map(len, sentences))).tolist()
    print(f"  certified: {totals[5]:.0f} of {len(sentences)} sentences")
    print(f"  nats a word: {lower:.4f} <= {mean:.4f} +- {error:.4f} <= {upper:.4f}; joint {joint:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    for path in parser.parse_args().folders:
        report(path)
