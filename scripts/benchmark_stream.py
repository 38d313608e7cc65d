"""Time a stream's push, early and late, beside re-running a BiLSTM-CRF on each prefix.

    python scripts/benchmark_stream.py CORPUS [--model FOLDER] [--words 100000]

The words come from CORPUS, a labelled file, in order. Without --model the taggers have their default sizes
and are trained on it for a few steps: time depends on the weights only through how soon tags settle.
"""

import argparse
import itertools
import platform
import time

import torch

import pmmtorch
from pmmtorch.tagger import push_all

MODES = {
    "exact": {},
    "max_delay=2": {"max_delay": 2},
    "max_delay=8, lag=8": {"max_delay": 8, "lag": 8},
}
WINDOW, STREAMS = 1000, 64


def briefly_trained(sentences, tag_lists, head, encoder=None):
    torch.manual_seed(0)
    tagger = pmmtorch.Tagger.build(sentences, tag_lists, head, encoder)
    corpus, optimizer = tagger.encode(sentences, tag_lists), torch.optim.Adam(tagger.parameters(), 5e-3)
    for indices in torch.randint(len(corpus), (40, 16)).tolist():
        optimizer.zero_grad()
        tagger.loss(corpus.batch(indices), float(tagger.is_generative)).backward()
        optimizer.step()
    return tagger.eval()


def time_stream(tagger, words, options):
    """Mean milliseconds a push: from word 100 on, over the last words, and over all."""
    stream, times = tagger.eval().stream(**options), []  # eval() also forgets the words of earlier runs.
    for word in words:
        started = time.perf_counter()
        stream.push(word)
        times.append(1000 * (time.perf_counter() - started))
    return [sum(part) / len(part) for part in (times[100 : 100 + WINDOW], times[-WINDOW:], times)]


def time_batch(tagger, words):
    streams, turns = [tagger.stream() for _ in range(STREAMS)], min(len(words) // STREAMS, 200)
    started = time.perf_counter()
    for turn in range(turns):
        push_all(streams, words[turn::turns][:STREAMS])
    return 1000 * (time.perf_counter() - started) / (turns * STREAMS)


def time_rerun(tagger, words, repeats=3):
    def once():
        started = time.perf_counter()
        tagger.predict([words])
        return 1000 * (time.perf_counter() - started)

    return min(once() for _ in range(repeats))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus")
    parser.add_argument("--model", action="append", help="a saved model that can stream; may be repeated")
    parser.add_argument("--words", type=int, default=100_000)
    arguments = parser.parse_args()
    if arguments.words < 200:
        parser.error("--words must be at least 200")
    torch.set_num_threads(1)
    corpus = pmmtorch.data.read(arguments.corpus)
    sentences, tag_lists = list(corpus["tokens"]), list(corpus["tags"])
    words = list(itertools.islice(itertools.cycle(itertools.chain(*sentences)), arguments.words))
    if arguments.model:
        taggers = {folder: pmmtorch.Tagger.load(folder) for folder in arguments.model}
    else:
        taggers = {
            "generative PMM": briefly_trained(sentences, tag_lists, "pmm"),
            "causal CRF": briefly_trained(
                sentences, tag_lists, {"name": "crf", "transitions": "neural"}, "lstm"
            ),
        }

    print(f"Milliseconds a word; one thread, {platform.machine()}, torch {torch.__version__}\n")
    print(f"| Model | Mode | From word 100 | Up to word {len(words):,} | All words |\n" + "| --- " * 5 + "|")
    for name, tagger in taggers.items():
        for mode, options in MODES.items():
            cells = " | ".join(f"{value:.3f}" for value in time_stream(tagger, words, options))
            print(f"| {name} | {mode} | {cells} |", flush=True)
        print(f"| {name} | {STREAMS} streams as one batch | | | {time_batch(tagger, words):.3f} |")

    bidirectional = briefly_trained(sentences, tag_lists, "crf")
    print("\n| Prefix length | Re-running a BiLSTM-CRF |\n| --- | --- |")
    for length in (10**power for power in range(1, 7) if 10**power <= len(words)):
        print(f"| {length:,} | {time_rerun(bidirectional, words[:length]):.2f} |")


if __name__ == "__main__":
    main()
