"""Time each feature through each interface, and weigh its memory, as the input grows. Linux only.

    python scripts/time_everything.py [--data broad_twitter] [--only tagger onnx]

Each cell is CPU milliseconds on one thread, and the growth of peak memory, in a process of its own.
"""

import argparse
import itertools
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

import pmmtorch
from pmmtorch.runtime import OnnxTagger
from pmmtorch.tagger import push_all
from pmmtorch.tagger.annotation import annotate
from pmmtorch.tagger.export import export
from pmmtorch.training.run import load_corpus
from pmmtorch.training.settings import Settings

SIZES = {  # sentences, and words in each
    "1 × 20": (1, 20),
    "1,000 × 20": (1000, 20),
    "10,000 × 20": (10_000, 20),
    "1 × 2,000": (1, 2000),
    "1 × 20,000": (1, 20_000),
}
GENERATIVE = ("hmm", "pmc", "pmm", "triplet", "semi_hmm")
CONDITIONAL = ("crf", "causal_crf", "memm", "semi_crf", "feature_crf")

Work = Callable[[], Any]
Case = tuple[str, Callable[..., Work]]  # a title, and what prepares its work from sentences and tags


def heads(models: dict[str, Path]) -> Iterator[Case]:
    labels = pmmtorch.Tagger.load(models["crf"]).labels

    def case(head: Any, query: Callable, learns: bool = False) -> Callable[..., Work]:
        def prepare(_: Any, tag_lists: Any) -> Work:
            tags = labels.encode(tag_lists)
            features = torch.randn(*tags.shape, 64)
            return torch.set_grad_enabled(learns)(lambda: query(head(features), tags))

        return prepare

    def learn(chain: Any, tags: Any) -> None:
        chain.loss(tags).backward()

    kinds = {name: getattr(pmmtorch, name)(64, labels) for name in ("CRF", "MEMM", "HMM", "PMC", "PMM")}
    kinds["CRF, 4 latent states"] = pmmtorch.CRF(64, labels, num_latent=4)
    kinds["CRF, durations to 8"] = pmmtorch.CRF(64, labels, max_duration=8)
    for name, head in kinds.items():
        yield f"{name}: loss and gradient", case(head, learn, learns=True)
    for query, *arguments in (("viterbi",), ("marginals",), ("entropy",), ("sample",), ("topk", 5)):
        for name in ("CRF", "CRF, durations to 8"):
            yield f"{name}: {query}", case(kinds[name], lambda c, _, q=query, a=arguments: getattr(c, q)(*a))


def taggers(models: dict[str, Path]) -> Iterator[Case]:
    loaded = {name: pmmtorch.Tagger.load(path) for name, path in models.items()}
    loaded["converted"] = loaded["causal_crf"].to_generative()

    def case(action: Callable) -> Callable[..., Work]:
        return lambda sentences, _: lambda: action(sentences)

    def stream(sentences: Any) -> None:
        for first in range(0, len(sentences), 100):
            group = sentences[first : first + 100]
            streams = [loaded["pmm"].stream() for _ in group]
            for words in zip(*group, strict=True):
                push_all(streams, words)

    for name, tagger in loaded.items():
        yield f"{name}: predict", case(tagger.predict)
    crf = loaded["crf"]
    yield "crf: raw text", case(lambda sentences: crf.predict(list(map(" ".join, sentences))))
    yield "crf: forced tags", case(lambda sentences: crf.predict(sentences, [{0: "O"}] * len(sentences)))
    for name in ("crf", "triplet", "semi_crf"):
        yield f"{name}: confidences", case(lambda sentences, n=name: annotate(loaded[n], sentences))
    yield "crf: 5 best", case(lambda sentences: annotate(crf, sentences, k_best=5))
    yield "pmm: surprise", case(loaded["pmm"].surprise)
    yield "pmm: streams, 100 at a time", case(stream)


def onnx(models: dict[str, Path]) -> Iterator[Case]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for name in ("crf", "hmm", "pmm"):
        export(pmmtorch.Tagger.load(models[name]), path := models[name].with_suffix(".onnx"), overwrite=True)
        tagger = OnnxTagger(path, sess_options=options)
        yield f"{name}: predict", lambda sentences, _, t=tagger: lambda: t.predict(sentences)


def launch(command: list[str], here: Path) -> tuple[float, int]:
    """CPU seconds and peak kilobytes. The peak that `getrusage` gives would include the parent's."""
    process, peak = subprocess.Popen(command, cwd=here, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = int(found[1]) if found else peak
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), peak


def commands(models: dict[str, Path]) -> Iterator[Case]:
    def case(line: str) -> Callable[..., Work]:
        def prepare(sentences: Any, tag_lists: Any) -> Work:
            here = Path(tempfile.mkdtemp(dir=models["crf"].parent))
            rows = ("".join(map("{}\t{}\n".format, *pair)) for pair in zip(sentences, tag_lists, strict=True))
            (here / "a.conll").write_text("\n".join(rows), encoding="utf-8")
            (here / "a.txt").write_text("".join(" ".join(row) + "\n" for row in sentences), encoding="utf-8")
            command = [sys.executable, "-m", "pmmtorch", *(part.format(**models) for part in line.split())]
            return lambda: launch(command, here)

        return prepare

    for line in (
        "tag {crf} a.txt",
        "tag {pmm} a.conll --format jsonl",
        "evaluate {pmm} a.conll --report a.html",
        "score a.conll a.conll --report a.html",
        "train head=pmm data.train=a.conll data.dev=a.conll data.test=a.conll trainer.max_epochs=1",
    ):
        yield f"`{line.format(crf='CRF', pmm='PMM').split(' data.')[0]}`", case(line)


INTERFACES = {"head": heads, "tagger": taggers, "onnx": onnx, "command": commands}


def weigh(work: Work, is_command: bool) -> str:
    """Run in a fork, whose peak memory starts at what the parent holds. A command gives its own figures."""

    def measure(sender: Any) -> None:
        before, started, calls = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time(), 0
        while not is_command and (not calls or time.process_time() - started < 0.2):
            work()
            calls += 1
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        seconds, kilobytes = work() if is_command else ((time.process_time() - started) / calls, grown)
        sender.send(f"{float(f'{1000 * seconds:.2g}'):,g} ({kilobytes >> 10})")

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=measure, args=(sender,))
    process.start()
    process.join()
    return receiver.recv() if process.exitcode == 0 else "error"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data", default="broad_twitter", help="a corpus with IOB2 tags, as `data=` takes it"
    )
    parser.add_argument("--only", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--models", type=Path, default=Path("runs/timing"), help="kept between runs")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

    corpus = load_corpus(Settings("train", [f"data={arguments.data}"]).resolve())
    models = {head: arguments.models.resolve() / head / "model" for head in CONDITIONAL + GENERATIVE}
    for head, path in models.items():
        options = [f"head={head}", "train_size=2000", f"output_dir={path.parent}"]
        options += ["objective=generative"] * (head in GENERATIVE) + ["trainer.max_epochs=2"] * (
            head != "feature_crf"
        )
        if not path.exists():
            with redirect_stdout(sys.stderr):
                pmmtorch.train(corpus, *options)

    def cut(count: int, length: int) -> tuple[list, list]:
        """The test set, then the training set, over and over, in equal pieces."""
        pairs = [
            pair
            for split in ("test", "train")
            for row in zip(*corpus.lists(split), strict=True)
            for pair in zip(*row, strict=True)
        ]
        pieces = itertools.batched(itertools.islice(itertools.cycle(pairs), count * length), length)
        sentences, tags = zip(*(map(list, zip(*piece, strict=True)) for piece in pieces), strict=True)
        return list(sentences), [[row[0].replace("I-", "B-"), *row[1:]] for row in tags]

    inputs = [cut(*size) for size in SIZES.values()]
    print(f"| Interface | Work | {' | '.join(SIZES)} |\n|{' --- |' * (len(SIZES) + 2)}")
    for interface in arguments.only:
        for title, prepare in INTERFACES[interface](models):
            if interface != "command":
                prepare(*inputs[0])()  # Kernels compile or load once.
            cells = [weigh(prepare(*given), interface == "command") for given in inputs]
            print(f"| {interface} | {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
