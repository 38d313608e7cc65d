"""Time the feature CRF, and any saved models, beside CRFsuite on the English Web Treebank.

    python scripts/benchmark_tagging.py [MODEL_FOLDER ...]

Times are the CPU time of this process, on one thread, from lists of words to lists of tags, so feature
extraction is included. Imports and Numba's compilation are not. Needs the `bench` extra.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pycrfsuite
import torch

from pmmtorch import FeatureCRF, Tagger
from pmmtorch.data import Corpus
from pmmtorch.evaluation.scores import main_score, score
from pmmtorch.training.run import load_corpus
from pmmtorch.training.settings import Settings

Sentences = Sequence[Sequence[str]]
Predict = Callable[[Sentences], list[list[str]]]

PENALTIES: dict[str, Any] = {"c1": 0.1, "c2": 0.1, "max_iterations": 100}
NEIGHBOURS = [(step, f"{step}:word", f"{step}:title", f"{step}:edge") for step in (-2, -1, 1, 2)]


def window_features(words: Sequence[str], position: int) -> dict[str, Any]:
    """What CRFsuite is given: the word, its case and affixes, and two words on each side."""
    word = words[position]
    lower = word.lower()
    features = {
        "bias": 1.0,
        "word": lower,
        "title": word.istitle(),
        "upper": word.isupper(),
        "digit": any(map(str.isdigit, word)),
        "hyphen": "-" in word,
        "p1": lower[:1],
        "p2": lower[:2],
        "p3": lower[:3],
        "s1": lower[-1:],
        "s2": lower[-2:],
        "s3": lower[-3:],
        "s4": lower[-4:],
    }
    for step, identity, title, edge in NEIGHBOURS:
        if 0 <= position + step < len(words):
            features[identity] = words[position + step].lower()
            features[title] = words[position + step].istitle()
        else:
            features[edge] = True
    return features


def train_crfsuite(sentences: Sentences, tag_lists: Sentences) -> Predict:
    def items(words: Sequence[str]) -> list[dict[str, Any]]:
        return [window_features(words, position) for position in range(len(words))]

    trainer = pycrfsuite.Trainer(params=PENALTIES | {"feature.possible_transitions": True}, verbose=False)
    for words, tags in zip(sentences, tag_lists, strict=True):
        trainer.append(items(words), tags)
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(f"{folder}/model")
        tagger = pycrfsuite.Tagger()
        tagger.open(f"{folder}/model")
    return lambda sentences: [tagger.tag(items(words)) for words in sentences]


def train_default(sentences: Sentences, tag_lists: Sentences) -> Predict:
    return FeatureCRF().fit(sentences, tag_lists).predict


def train_on_window_features(sentences: Sentences, tag_lists: Sentences) -> Predict:
    return FeatureCRF(window_features, **PENALTIES).fit(sentences, tag_lists).predict


TRAINERS = {
    "CRFsuite, window features": train_crfsuite,
    "FeatureCRF, defaults": train_default,
    "FeatureCRF, CRFsuite's features and penalties": train_on_window_features,
}


def timed(function: Callable, *arguments: Any) -> tuple[Any, float]:
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def compare(corpus: Corpus, models: dict[str, Tagger], trainers: Sequence[str], repeats: int) -> None:
    """Print a Markdown table, with each speed also as a multiple of CRFsuite's."""
    (sentences, tags), (test, gold) = corpus.lists("train"), corpus.lists("test")
    predictors: dict[str, Predict] = {}
    training: dict[str, float] = {}
    for name in trainers:
        TRAINERS[name](sentences[:20], tags[:20])
        predictors[name], training[name] = timed(TRAINERS[name], sentences, tags)
    predictors |= {name: tagger.predict for name, tagger in models.items()}

    metric = main_score(corpus.scheme)
    scores = {name: score(gold, predict(test), corpus.scheme)[metric] for name, predict in predictors.items()}
    # The systems take turns, so that a change in the machine's load falls on all of them.
    rounds = [{name: timed(predict, test)[1] for name, predict in predictors.items()} for _ in range(repeats)]
    speeds = {
        name: sum(map(len, test)) / statistics.median(row[name] for row in rounds) for name in predictors
    }

    print(f"\n{corpus.title}\n\n| System | Test {metric} | Training, s | Tagging, words/s |")
    print("| --- | --- | --- | --- |")
    for name, speed in speeds.items():
        trained = (
            f"{training[name]:.1f} ({training[trainers[0]] / training[name]:.1f}×)"
            if name in training
            else ""
        )
        tagged = f"{round(speed, -3):,.0f} ({speed / speeds[trainers[0]]:.2f}×)"
        print(f"| {name} | {100 * scores[name]:.2f} | {trained} | {tagged} |", flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", type=Path, help="each is timed on the corpus whose tags it has")
    parser.add_argument("--data", nargs="+", default=["ewt_pos", "ewt_ner"], help="as `data=` takes them")
    parser.add_argument("--repeats", type=int, default=9, help="passes over the test set; the median counts")
    parser.add_argument("--models-only", action="store_true", help="do not train the feature CRF")
    arguments = parser.parse_args(argv)
    torch.set_num_threads(1)

    corpora = [load_corpus(Settings("train", [f"data={name}"]).resolve()) for name in arguments.data]
    tag_sets = [{tag for tags in corpus.lists("train")[1] for tag in tags} for corpus in corpora]
    models = {str(folder): Tagger.load(folder) for folder in arguments.models}
    for name, tagger in models.items():
        if not any(set(tagger.labels) <= tags for tags in tag_sets):
            parser.error(f"the tags of {name} are not those of {' or '.join(arguments.data)}: set --data")
    for corpus, tags in zip(corpora, tag_sets, strict=True):
        fitting = {name: tagger for name, tagger in models.items() if set(tagger.labels) <= tags}
        if fitting or not arguments.models_only:
            compare(
                corpus, fitting, list(TRAINERS)[: 1 if arguments.models_only else None], arguments.repeats
            )


if __name__ == "__main__":
    main()
