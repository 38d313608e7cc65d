"""The paired tests, against SciPy and statsmodels, and by their rate of false alarms."""

import numpy as np
import pytest
from report_cases import SPAN_TAGS, corrupt, predictions, results
from scipy import stats
from seqeval.metrics import f1_score
from statsmodels.stats.multitest import multipletests

from pmmtorch.evaluation import resampling
from pmmtorch.labels import find_spans

PLAIN, GENERATIVE, CRF = ("pmm", "discriminative"), ("pmm", "generative"), ("crf", "discriminative")
TAGS = list("NVADP")


def test_one_seed_agrees_with_a_permutation_test_of_f1():
    gold = predictions("IOB2", count=200).gold
    first, second = (corrupt(gold, SPAN_TAGS, rate, seed) for seed, rate in enumerate((0.2, 0.21)))
    [test] = results(gold, {PLAIN: [first], GENERATIVE: [second]}, "IOB2")["tests"]
    assert test["difference"] == pytest.approx(f1_score(gold, second) - f1_score(gold, first))

    spans = [(set(find_spans(a)), set(find_spans(b))) for a, b in zip(gold * 2, second + first, strict=True)]
    hits, sizes = np.array([(2 * len(a & b), len(a) + len(b)) for a, b in spans]).T

    def gap(ours, theirs, axis):
        ours, theirs = (
            hits[rows.astype(int)].sum(axis) / sizes[rows.astype(int)].sum(axis) for rows in (ours, theirs)
        )
        return ours - theirs

    rows = np.arange(400).reshape(2, 200)
    expected = stats.permutation_test(rows, gap, permutation_type="samples", random_state=0).pvalue
    assert 0.005 < expected < 0.9 and stats.norm.isf(test["p"] / 2) == pytest.approx(
        stats.norm.isf(expected / 2), rel=0.08
    )
    ends = stats.bootstrap(rows, gap, paired=True, method="percentile", random_state=0).confidence_interval
    assert test["interval"] == pytest.approx(list(ends), abs=0.05 * np.ptp(ends))


def test_the_two_sources_of_variance_combine_as_in_a_t_test():
    random = np.random.default_rng(0)
    ours, theirs, sample = random.normal(size=4), random.normal(size=4), random.normal(size=12)
    gaps = ours - theirs
    found, expected = resampling.estimate(gaps, np.zeros((4, 9)), 100), stats.ttest_rel(ours, theirs)
    assert [found["p"], *found["interval"]] == pytest.approx(
        [expected.pvalue, *expected.confidence_interval()]
    )
    draws = np.tile(sample / 12**0.5, (4, 1))  # with the variance of the sample's mean
    welch = stats.ttest_ind(gaps, sample - sample.mean(), equal_var=False)
    error = abs(gaps.mean() / welch.statistic)
    margin = np.ptp(resampling.estimate(gaps, draws, 12)["interval"]) / 2
    assert stats.t.ppf(0.975, welch.df) < margin / error < stats.t.ppf(0.975, 3)


@pytest.mark.parametrize("seeds", [2, 3])
def test_seeds_that_agree_by_luck_raise_few_false_alarms(seeds):
    """The worst case for Welch's test, which reaches 13% with two seeds: they matter five times as much."""
    random = np.random.default_rng(0)
    gaps = random.normal(size=(6000, 1)) + 5 * random.normal(size=(6000, seeds))
    draws = np.tile([-1.0, 0.0, 1.0], (seeds, 1))  # of variance 1
    assert np.mean([resampling.estimate(gap, draws, 500)["p"] < 0.05 for gap in gaps]) < 0.065


@pytest.mark.parametrize(
    ("seeds", "seed_noise", "differing"), [(1, 0, 1), (1, 0, 0.05), (3, 0, 1), (3, 0.05, 1)]
)
def test_equal_systems_are_seldom_told_apart(seeds, seed_noise, differing):
    """Seeded. At a true rate of 5%, over 8% in 600 trials has a chance of under 0.001."""
    random = np.random.default_rng(0)
    shape = (600, seeds, 80)
    gaps = random.normal(0, 0.2, (600, 1, 80)) + random.normal(0, 0.2, shape)
    gaps = (gaps + random.normal(0, seed_noise, (600, seeds, 1))) * (random.random((600, 1, 80)) < differing)
    draws = resampling.resampled(gaps.reshape(-1, 80)).reshape(600, seeds, -1) / 80
    found = [
        resampling.estimate(gap.mean(1), draw, gap.any(0).sum())["p"]
        for gap, draw in zip(gaps, draws, strict=True)
    ]
    assert np.mean(np.array(found) < 0.05) < 0.08


def test_holm_agrees_with_statsmodels():
    p_values = [*np.random.default_rng(0).random(20) ** 4, 1.0, 1.0]
    assert resampling.holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_the_summary_says_only_what_the_tests_support():
    gold = predictions(None, count=300).gold
    rates = {PLAIN: (0.2, 0.2, 0.2), GENERATIVE: (0.02, 0.1, 0.3), CRF: (0.05, 0.05, 0.05)}
    systems = {
        name: [corrupt(gold, TAGS, rate, f"{name}{seed}") for seed, rate in enumerate(by_seed)]
        for name, by_seed in rates.items()
    }
    found = results(gold, systems)
    assert [test["verdict"] for test in found["tests"]] == ["unclear", "unclear", "better"]
    assert found["tests"][0]["difference"] > 0.03  # large, but it comes and goes with the seed
    leader, objective = found["summary"]
    assert leader.startswith("PMM discriminative") and "worse than CRF discriminative." in leader
    assert "better" not in " ".join(found["summary"]) and objective.startswith(
        "No difference is shown between PMM gen"
    )
    scores = [run["test"]["accuracy"] for run in found["runs"][3:6]]
    assert [found["models"][1][key] for key in ("mean", "sd")] == pytest.approx(
        [np.mean(scores), stats.tstd(scores)]
    )

    once = results(gold, {name: by_seed[:1] for name, by_seed in systems.items()})["summary"]
    assert "PMM generative is better than PMM discriminative" in once[1] and "With one seed" in once[-1]


def test_few_differences_and_tiny_test_sets_prove_nothing():
    gold = [["N", "V"]] * 200
    worse = [["N", "N"]] * 4 + gold[4:]  # The sign test gives 0.125.
    [test] = results(gold, {PLAIN: [worse], GENERATIVE: [gold]})["tests"]
    assert test["p"] > 0.1
    [test] = results(gold, {PLAIN: [worse] * 2, GENERATIVE: [worse]})["tests"]
    assert (test["p"], test["interval"], test["seeds"]) == (1, None, [0])
    tiny = results(gold[:5], {PLAIN: [worse[:5]], GENERATIVE: [gold[:5]]})
    assert not tiny["tests"] and "too small" in tiny["summary"][0]
