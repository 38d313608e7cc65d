"""Convert trained taggers, and measure each against its source on the test set that it was trained for.

    python scripts/measure_conversion.py runs/simple runs/causal

Each folder is the `output_dir` of `pmmtorch train`. The converted model is saved and loaded before use.
"""

import argparse
import tempfile
import time
from pathlib import Path

from omegaconf import OmegaConf

from pmmtorch.evaluation.measure import posterior_difference
from pmmtorch.tagger import Tagger
from pmmtorch.training.run import load_corpus


def measure(folder: Path) -> str:
    corpus = load_corpus(OmegaConf.to_container(OmegaConf.load(folder / "config.yaml")))
    sentences, source = corpus.lists("test")[0], Tagger.load(folder / "model")
    started = time.process_time()
    twin = source.to_generative()
    seconds = time.process_time() - started
    with tempfile.TemporaryDirectory() as scratch:
        twin.save(scratch)
        twin = Tagger.load(scratch)
    difference = posterior_difference(source, twin, sentences)
    paths, times = [], []
    for tagger in (source, twin):
        started = time.process_time()
        paths.append(tagger.predict(sentences))
        times.append(time.process_time() - started)
    changed = sum(ours != theirs for ours, theirs in zip(*paths, strict=True))
    surprise = twin.surprise(sentences).sum().item() / sum(map(len, sentences))
    return (
        f"{folder.name}: {twin.config['head']['name'].upper()}, converted in {seconds:.2f} s; largest "
        f"difference {difference:.1e}; {changed} of {len(sentences)} best paths changed; tagging takes "
        f"{times[0]:.2f} s before and {times[1]:.2f} s after; {surprise:.2f} nats a word"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    for path in parser.parse_args().folders:
        print(measure(path), flush=True)
