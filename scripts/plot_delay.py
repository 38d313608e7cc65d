"""Plot the test score of distilled students against the delay with which they tag a stream.

    python scripts/plot_delay.py runs/student-pos runs/student-ner --output delay.svg

Each folder is the `output_dir` of `pmmtorch distill` on a labelled corpus. The figures are printed as well.
"""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from omegaconf import OmegaConf

from pmmtorch.evaluation import plots
from pmmtorch.evaluation.scores import main_score, score
from pmmtorch.tagger import Tagger, push_all
from pmmtorch.training.run import load_corpus

DELAYS = {"0": 0, "1": 1, "2": 2, "4": 4, "whole\nsentence": None}


def stream_tags(tagger: Tagger, sentences: list[list[str]], max_delay: int | None) -> list[list[str]]:
    """The tags that one stream for each sentence commits, each at most `max_delay` words late."""
    streams = [tagger.stream(max_delay=max_delay) for _ in sentences]
    tags: list[list[str]] = [[] for _ in sentences]
    for position in range(max(map(len, sentences))):
        live = [row for row, words in enumerate(sentences) if position < len(words)]
        steps = push_all([streams[row] for row in live], [sentences[row][position] for row in live])
        for row, step in zip(live, steps, strict=True):
            tags[row] += step.committed
    return [committed + stream.finish() for committed, stream in zip(tags, streams, strict=True)]


def draw(axes: matplotlib.axes.Axes, folder: Path) -> None:
    corpus = load_corpus(OmegaConf.to_container(OmegaConf.load(folder / "config.yaml")))
    student, metric = Tagger.load(folder / "model"), main_score(corpus.scheme)
    teacher = 100 * json.loads((folder / "metrics.json").read_text("utf-8"))["teacher"]["test"][metric]
    sentences, gold = corpus.lists("test")
    scores = {
        name: 100 * score(gold, stream_tags(student, sentences, delay), corpus.scheme)[metric]
        for name, delay in DELAYS.items()
        if delay != 0 or not student.labels.has_end_rules
    }
    print(f"{corpus.title}: test {metric}, teacher {teacher:.2f}")
    for name, value in scores.items():
        print(f"  delay {name.replace(chr(10), ' ')}: {value:.2f} ({value / teacher:.1%} of the teacher's)")

    axes.axhline(
        teacher, color=plots.COLOURS["discriminative"], linestyle="--", label=f"teacher, {teacher:.2f}"
    )
    axes.plot(list(scores), list(scores.values()), "o-", color=plots.COLOURS["distilled"], label="student")
    for name, value in scores.items():
        axes.annotate(f"{value:.2f}", (name, value), (3, -13), textcoords="offset points")
    axes.set(xlabel="delay, words", ylabel=f"test {metric.replace('f1', 'F1')}, %")
    axes.set_title(corpus.title.replace(", ", "\n"), fontsize=10)
    axes.margins(0.15, 0.16)
    axes.legend(loc="lower right", frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=Path("delay.svg"))
    arguments = parser.parse_args()
    with matplotlib.rc_context(plots.STYLE):
        figure = Figure(figsize=(4.4 * len(arguments.folders), 3.6), layout="constrained")
        for axes, folder in zip(
            figure.subplots(1, len(arguments.folders), squeeze=False)[0], arguments.folders, strict=True
        ):
            draw(axes, folder)
        figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
