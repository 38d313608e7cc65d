"""The evaluation report's figures, against scikit-learn, SciPy, seqeval and worked examples."""

from itertools import chain

import numpy as np
import pytest
from report_cases import SEEN, predictions
from scipy import stats
from seqeval import metrics as seqeval
from sklearn import calibration, metrics

from pmmtorch.evaluation.analysis import Predictions, analyse
from pmmtorch.labels import find_spans


def flat(rows):
    return list(chain(*rows))


def test_tags_agree_with_scikit_learn():
    given = predictions(None)
    found, gold, predicted = analyse(given, SEEN), flat(given.gold), flat(given.predicted)
    tags = found["confusion"]["tags"]
    assert found["confusion"]["matrix"] == metrics.confusion_matrix(gold, predicted, labels=tags).tolist()
    for tag, *row in zip(tags, *metrics.precision_recall_fscore_support(gold, predicted), strict=True):
        assert [found["labels"][tag][key] for key in ("precision", "recall", "f1", "gold")] == pytest.approx(
            row
        )

    right, sure = np.equal(gold, predicted), np.array(flat(given.confidences))
    ours, curve = found["calibration"]["words"], calibration.calibration_curve(right, sure, n_bins=10)
    np.testing.assert_allclose(
        [[one[key] for one in ours["bins"]] for key in ("accuracy", "confidence")], curve
    )
    counts = np.histogram(sure, 10, (0, 1))[0]
    assert ours["ece"] == pytest.approx(np.average(abs(curve[0] - curve[1]), weights=counts[counts > 0]))
    assert ours["brier"] == pytest.approx(metrics.brier_score_loss(right, sure))

    unseen = np.array([int(word[1:]) >= 30 for word in flat(given.words)])
    for name, chosen in (("seen", ~unseen), ("unseen", unseen)):
        row = found["by_novelty"]["words"][name]
        assert (row["gold"], row["recall"]) == (chosen.sum(), pytest.approx(right[chosen].mean()))


@pytest.mark.parametrize("scheme", ["IOB2", "BIOES"])
def test_spans_agree_with_seqeval(scheme):
    given = predictions(scheme)
    found = analyse(given, SEEN)
    theirs = seqeval.classification_report(given.gold, given.predicted, output_dict=True)
    for label, row in found["labels"].items():
        assert [row[key] for key in ("precision", "recall", "f1", "gold")] == pytest.approx(
            [*theirs[label].values()]
        )
    assert list(found["by_sentence_length"]) == ["1–5", "6–10", "11–20", "21–40"]
    for name, row in found["by_sentence_length"].items():
        low, high = map(int, name.split("–"))
        sides = (
            [tags for tags in side if low <= len(tags) <= high] for side in (given.gold, given.predicted)
        )
        assert row["f1"] == pytest.approx(seqeval.f1_score(*sides))

    gold, predicted = (
        {(row, span) for row, tags in enumerate(side) for span in find_spans(tags)}
        for side in (given.gold, given.predicted)
    )

    def counts(keep):
        return [sum(keep(*one) for one in side) for side in (gold, predicted, gold & predicted)]

    pairs, unseen = found["by_span_length"]["2"], found["by_novelty"]["spans"]["unseen"]
    assert [pairs[key] for key in ("gold", "found", "correct")] == counts(lambda _, s: s.end - s.start == 2)
    assert [unseen[key] for key in ("gold", "found", "correct")] == counts(
        lambda row, span: any(int(word[1:]) >= 30 for word in given.words[row][span.start : span.end])
    )
    errors = found["span_errors"]
    assert sum(errors.values()) - errors["spurious"] == len(gold - predicted)
    for kind, ours, others in (("missed", gold, predicted), ("spurious", predicted, gold)):
        covered = {(row, at) for row, span in others for at in range(span.start, span.end)}
        alone = [not any((row, at) in covered for at in range(span.start, span.end)) for row, span in ours]
        assert errors[kind] == sum(alone) > 0


def test_intervals_agree_with_scipy_and_allow_for_dependent_words():
    given = predictions("IOB2", count=300)
    found = analyse(given)
    spans = [
        [set(map(tuple, find_spans(tags))) for tags in pair]
        for pair in zip(given.gold, given.predicted, strict=True)
    ]

    def expected(parts, wholes):
        def statistic(part, whole, axis):
            return part.sum(axis) / whole.sum(axis)

        options = {"paired": True, "method": "percentile", "n_resamples": 4000, "random_state": 1}
        low, high = stats.bootstrap(
            (np.array(parts), np.array(wholes)), statistic, **options
        ).confidence_interval
        return pytest.approx([low, high], abs=0.08 * (high - low))  # over three standard errors of the draws

    hits = [sum(map(str.__eq__, *pair)) for pair in zip(given.gold, given.predicted, strict=True)]
    assert found["intervals"]["accuracy"] == expected(hits, list(map(len, given.gold)))
    assert found["intervals"]["f1"] == expected(
        [2 * len(a & b) for a, b in spans], [len(a) + len(b) for a, b in spans]
    )
    spans = [[{span for span in side if span[0] == "C"} for side in pair] for pair in spans]
    for key, side in (("recall", 0), ("precision", 1)):
        interval = expected([len(a & b) for a, b in spans], [len(pair[side]) for pair in spans])
        assert found["labels"]["C"]["intervals"][key] == interval
    by_word = stats.binomtest(sum(hits), found["words"]).proportion_ci()
    assert np.ptp(found["intervals"]["accuracy"]) > 1.5 * (by_word.high - by_word.low)


def test_no_interval_claims_more_than_the_data_can_show():
    assert analyse(predictions(None, count=9))["intervals"] == {"accuracy": None}
    perfect = predictions(None).gold
    assert analyse(Predictions(perfect, perfect, None))["intervals"] == {"accuracy": None}
    given = predictions(None, count=500)  # One long sequence is resampled in blocks.
    found = analyse(Predictions([flat(given.gold)], [flat(given.predicted)], None))
    low, high = found["intervals"]["accuracy"]
    assert low < found["accuracy"] < high and len(found["counts"]["gold"]) == -(-found["words"] // 500)


@pytest.mark.parametrize(
    ("gold", "predicted", "kinds"),
    [
        ("B-A I-A O", "B-B I-B O", {"type": 1}),
        ("B-A I-A O", "B-A I-A I-A", {"boundary": 1}),
        ("B-A I-A O", "B-B B-A O", {"boundary": 1}),
        ("B-A B-A O", "B-A I-A O", {"boundary": 2}),
        ("B-A I-A O", "O B-B I-B", {"both": 1}),
        ("B-A O O", "O B-A O", {"missed": 1, "spurious": 1}),
        ("B-A _ O", "B-A B-B O", {}),
    ],
)
def test_kinds_of_span_error(gold, predicted, kinds):
    gold = [[], [None if tag == "_" else tag for tag in gold.split()]]
    found = analyse(Predictions(gold, [[], predicted.split()], "IOB2", [[], list("xyz")]))
    assert {kind: count for kind, count in found["span_errors"].items() if count} == kinds
    assert all(one["before"] + one["within"] + one["after"] == list("xyz") for one in found["mistakes"])


def test_mistakes_are_the_most_confident_and_point_to_their_words():
    given = predictions(None, words=[f"w{number}" for number in range(10_000)])
    shown = analyse(given)["mistakes"]
    rows = zip(flat(given.confidences), flat(given.gold), flat(given.predicted), strict=True)
    assert [one["confidence"] for one in shown] == sorted((p for p, a, b in rows if a != b), reverse=True)[
        :30
    ]
    for one in shown:
        row, at = one["sentence"] - 1, one["word"] - 1
        assert (one["gold"]["label"], one["predicted"]["label"]) == (
            given.gold[row][at],
            given.predicted[row][at],
        )
        assert one["within"] == [given.words[row][at]]
    counted = analyse(Predictions([["N", "N", "N"]], [["A", "V", "V"]], None, [["a", "b", "b"]]))["mistakes"]
    assert [(one["within"], one["times"]) for one in counted] == [(["b"], 2), (["a"], 1)]


def test_bad_predictions_are_refused():
    with pytest.raises(ValueError, match="words must have the same"):
        Predictions([["N"]], [["N"]], None, [["a", "b"]])
    with pytest.raises(ValueError, match="from 0 to 1"):
        Predictions([["N"]], [["N"]], None, confidences=[[float("nan")]])
    with pytest.raises(ValueError, match="no gold tag"):
        analyse(Predictions([[None]], [["N"]], None))
