"""Reports from `evaluate` and `score`."""

import json
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch

from pmmtorch import Tagger
from pmmtorch.data import load_sample
from pmmtorch.evaluation.beliefs import Beliefs
from pmmtorch.labels import find_spans
from pmmtorch.schemes import convert
from pmmtorch.tagger.annotation import annotate


def save(path, *columns):
    rows = (
        "".join(" ".join(map(str, row)) + "\n" for row in zip(*one, strict=True))
        for one in zip(*columns, strict=True)
    )
    Path(path).write_text("\n".join(rows))


def written(name="report"):
    assert Path(f"{name}.html").read_text("utf-8").startswith("<!doctype html>")
    return json.loads(Path(f"{name}.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def sample():
    return [rows[:25] for rows in load_sample(sentences=60).lists("test")]


@pytest.mark.parametrize("name", ["ner", "bioes", "pmm", "features", "converted"])
def test_evaluate_reports_the_models_own_probabilities(run, models, sample, name):
    save("test.conll", *sample)
    plain = run("evaluate", models / name, "test.conll", "--json")
    assert run("evaluate", models / name, "test.conll", "--json", "--report", "report.html") == plain
    found, tagger, (sentences, gold) = written(), Tagger.load(models / name), sample
    assert found["f1"] == json.loads(plain)["f1"]
    assert ("by_novelty" in found) == (name != "features")

    own = [convert(tags, tagger.labels.scheme) for tags in gold]
    answers, calibration = annotate(tagger, sentences), found["calibration"]
    spans = [
        (p, span in find_spans(tags))
        for one, tags in zip(answers, gold, strict=True)
        for span, p in one.spans
    ]
    right = np.equal([*chain(*own)], [*chain(*(convert(one.tags, tagger.labels.scheme) for one in answers))])
    expected = {
        "spans": spans,
        "words": [*zip(chain(*(one.confidences for one in answers)), right, strict=True)],
    }
    if name not in ("ner", "features"):
        steps = [stream.push(word) for words in sentences for stream in [tagger.stream()] for word in words]
        guesses = [(step.probs.max().item(), tagger.labels[step.probs.argmax()]) for step in steps]
        expected["filter"] = [(p, tag == true) for (p, tag), true in zip(guesses, chain(*own), strict=True)]
    assert ("filter" in calibration) == (name != "ner")
    for kind, pairs in expected.items():
        figures = [calibration[kind][key] for key in ("confidence", "accuracy")]
        assert figures == pytest.approx(np.mean(pairs, 0), abs=1e-4), kind


def test_transitions_are_the_models(models, sample):
    tagger = Tagger.load(models / "ner")
    moves = Beliefs(tagger, *sample, "IOB2").analyse()["transitions"]
    ids, legal = tagger.labels.to_ids(moves["tags"]), tagger.labels.legal_moves()
    weights = tagger.head.transitions.weight.tolist()
    assert moves["scores"] == [[weights[i][j] if legal[i][j] else None for j in ids] for i in ids]
    paths = tagger.chain(sample[0]).sample((400,), torch.Generator().manual_seed(0))
    live, size = paths[..., 1:] >= 0, len(ids)
    counts = (paths[..., :-1] * size + paths[..., 1:])[live].bincount(minlength=size**2).view(size, size)
    np.testing.assert_allclose(
        moves["shares"], (counts / counts.sum(1, keepdim=True))[ids][:, ids], atol=0.04
    )


@pytest.mark.parametrize("option", [{"num_latent": 2}, {"max_duration": 3}])
def test_latent_and_duration_heads(sample, option):
    tagger = Tagger.build(*sample, {"name": "hmm", **option})
    beliefs = Beliefs(tagger, *sample, "IOB2")
    assert beliefs.predictions.predicted == tagger.predict(sample[0])
    assert list(beliefs.analyse()["calibration"]) == ["words", "spans", "filter"]


def test_score_reports_on_another_tools_output(run, sample):
    sentences, gold = sample
    guess = [["O", *tags[1:]] for tags in gold]
    sure = [[0.25] + [0.75] * (len(tags) - 1) for tags in gold]
    save("both", sentences, gold, guess, sure)
    save("gold", sentences, gold)
    save("guess", sentences, guess, sure)
    save("train", sentences[:5], gold[:5])
    run("score", "both", "--confidence-column", -1, "--train", "train", "--report", "a/one.html")
    run("score", "gold", "guess", "--confidence-column", 2, "--train", "train", "--report", "two.html")
    found, seen = written("a/one"), {word.lower() for word in chain(*sentences[:5])}
    assert found | {"title": "guess against gold"} == written("two")
    assert found["by_novelty"]["words"]["seen"]["gold"] == sum(
        word.lower() in seen for word in chain(*sentences)
    )
    assert [one["confidence"] for one in found["calibration"]["words"]["bins"]] == [0.25, 0.75]

    save("tags", gold, guess)
    run("score", "tags", "--report", "two.html", "--overwrite")
    assert written("two")["f1"] == found["f1"] and "mistakes" not in written("two")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--report gold.html --overwrite", "gold.json is also an input"),
        ("--report old.html", "add --overwrite"),
        ("--report folder", "ends in .html"),
        ("--train guess", "no effect without --report"),
        ("--report new.html --train absent", "absent: No such file"),
        ("--report new.html --confidence-column 2", "guess, line 2: a confidence is from 0 to 1, got '1.5'"),
    ],
)
def test_a_refused_report_touches_nothing(refusal, options, message):
    files = {
        "gold.json": '{"tokens": ["a", "b"], "tags": ["B-X", "O"]}',
        "guess": "a B-X 1\nb O 1.5\n",
        "old.json": "",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    assert message in refusal("score", "gold.json", "guess", *options.split())
    assert {path.name: path.read_text() for path in Path().iterdir()} == files
