import os
import random
from pathlib import Path

import pytest

from pmmtorch.data import read
from pmmtorch.evaluation.scores import score


def test_parts_of_speech_get_no_span_scores():
    scores = score([["VBD", "NN"]], [["RBD", "NN"]], None)
    assert scores["accuracy"] == 0.5
    assert "f1" not in scores
    assert scores["labels"]["VBD"] == {
        "precision": 0,
        "recall": 0,
        "f1": 0,
        "gold": 1,
        "found": 0,
        "correct": 0,
    }


def test_a_span_may_open_with_inside_but_never_crosses_sentences():
    assert score([["B-X", "I-X"]], [["I-X", "I-X"]], "IOB2")["f1"] == 1
    assert score([["I-X"], ["I-X"]], [["I-X"], ["O"]], "IOB2")["recall"] == 0.5


def test_misaligned_predictions_are_refused():
    with pytest.raises(ValueError, match="same lengths"):
        score([["O", "O"], ["O"]], [["O"], ["O", "O"]], "IOB2")


@pytest.mark.parametrize(
    ("scheme", "prefixes"), [("IOB2", "BIIB"), ("BIOES", "BIES"), ("BILOU", "BILU"), ("BMES", "BMES")]
)
def test_f1_equals_the_overlap_of_known_spans(scheme, prefixes):
    rng = random.Random(0)
    begin, inside, end, single = prefixes

    def draw(row):
        tags, spans = [], set()
        while (start := len(tags)) < 6:
            length, kind = rng.randint(1, min(3, 6 - start)), rng.choice(["X", "creative-work", None])
            marks = single if length == 1 else begin + inside * (length - 2) + end
            tags += [f"{mark}-{kind}" if kind else "O" for mark in marks]
            spans |= {(row, kind, start, length)} if kind else set()
        return tags, spans

    (gold, expected), (predicted, found) = (zip(*map(draw, range(200)), strict=True) for _ in range(2))
    expected, found = set().union(*expected), set().union(*found)
    scores = score(gold, predicted, scheme)
    assert scores["precision"] == pytest.approx(len(expected & found) / len(found))
    assert scores["f1"] == pytest.approx(2 * len(expected & found) / (len(expected) + len(found)))


@pytest.mark.parametrize(
    ("gold", "predicted", "published", "label"),
    [
        (
            ("scorer-reference/output.txt.gz", 2),
            ("scorer-reference/output.txt.gz", 3),
            [84.08, 68.83, 80.83, 74.35],
            ("NP", 71.16),
        ),
        (
            ("wnut17/emerging.test.annotated.gz", 1),
            ("scorer-reference/uh_ritual.gz", 1),
            [94.18, 57.54, 32.90, 41.86],
            ("creative-work", 12.79),
        ),
    ],
)
def test_scores_match_the_perl_conlleval(gold, predicted, published, label):
    root = Path(os.environ.get("PMMTORCH_DATA", "missing"))
    if not (root / predicted[0]).exists():
        pytest.skip("needs the reference outputs under PMMTORCH_DATA")
    tags = [read(root / name, column, scheme=None)[:]["tags"] for name, column in (gold, predicted)]
    scores = score(*tags, "IOB2")
    assert [round(100 * scores[key], 2) for key in ("accuracy", "precision", "recall", "f1")] == published
    assert round(100 * scores["labels"][label[0]]["f1"], 2) == label[1]
