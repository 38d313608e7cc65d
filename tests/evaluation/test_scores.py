import random

import pytest
from seqeval import scheme as strict_schemes
from seqeval.metrics import f1_score

from pmmtorch.evaluation.scores import score
from pmmtorch.schemes import convert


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


@pytest.mark.parametrize(("scheme", "oracle"), [("IOB2", "IOB2"), ("BIOES", "IOBES"), ("BILOU", "BILOU")])
def test_strict_f1_equals_seqevals_on_ill_formed_predictions(scheme, oracle):
    rng = random.Random(0)
    gold = [convert(rng.choices(["O", "B-X", "I-X", "I-Y"], k=6), scheme) for _ in range(300)]
    names = sorted({tag for tags in gold for tag in tags})
    predicted = [[rng.choice(names) if rng.random() < 0.3 else tag for tag in tags] for tags in gold]
    scores = score(gold, predicted, scheme)
    expected = f1_score(gold, predicted, mode="strict", scheme=getattr(strict_schemes, oracle))
    assert scores["strict"]["f1"] == pytest.approx(expected)
    assert scores["f1"] != pytest.approx(expected)


def test_unlabelled_words_count_neither_for_nor_against():
    gold = [["B-X", None, "O", None, "E-Y", None]]
    for predicted in ("B-X E-X O B-Y E-Y S-X", "B-X E-X O B-Y E-Y O"):
        scores = score(gold, [predicted.split()], "BIOES")
        assert (scores["words"], scores["accuracy"], scores["f1"], scores["strict"]["f1"]) == (3, 1, 1, 1)
    assert score([[None, "A", "B"]], [["A", "A", "A"]], None)["labels"]["A"]["precision"] == 0.5
