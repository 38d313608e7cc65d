"""Each figure and counterexample of docs/theory.md, on 2 tags, 2 symbols and length 3."""

import itertools
import math

import pytest
import torch
from table_oracles import factorises, posterior, random_crf, tabulate

from pmmtorch import equivalence
from pmmtorch.equivalence import NoEquivalent, TableHMM
from pmmtorch.equivalence.recursion import tag_laws

A, B = [[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.2, 0.8]]
X1, X2, X3, Y1, Y2, Y3 = range(6)


def hmm_score(x, y):
    return math.log(0.5 * A[x[0]][x[1]] * A[x[1]][x[2]] * math.prod(B[x[n]][y[n]] for n in range(3)))


HMM = posterior(tabulate(hmm_score))
COPYING = tabulate(lambda x, y: math.log((0.9 if x[0] == y[2] else 0.1) / 4))
CONSTANT_LAWS = [torch.full([1] * n + [2], math.log(0.5), dtype=torch.float64) for n in (1, 2, 3)]


def off_by(scores, table):
    return (posterior(scores).exp() - table.exp()).abs().max().item()


def conditional(table, tag, given):
    """`p(x_tag | x_given, y)`."""
    (other,) = {X1, X2, X3} - {tag, given}
    return table.logsumexp(other, keepdim=True).softmax(tag)


def reads(values, axis):
    return values.diff(dim=axis).abs().max() > 1e-9


def meets_condition_3_1(table):
    second, third = conditional(table, X2, X1), conditional(table, X3, X2)
    return not (reads(second, Y1) or reads(third, Y1) or reads(third, Y2))


def test_the_copying_crf_has_no_pmm_and_the_closest_is_0_368_nats_away():
    assert equivalence.classify(COPYING) == "crf"
    with pytest.raises(NoEquivalent, match="x_1 depends on y_3"):
        equivalence.to_pmm(COPYING)
    kl = equivalence.closest_pmm(COPYING).kl
    assert kl == pytest.approx(math.log(2) + 0.9 * math.log(0.9) + 0.1 * math.log(0.1), abs=1e-12)
    assert round(kl, 3) == 0.368


def test_with_constant_laws_rows_miss_1_by_0_198_and_the_posterior_is_off_by_0_365():
    rows = tag_laws(HMM, CONSTANT_LAWS)
    assert round(max((row.exp().sum(1) - 1).abs().max().item() for row in rows), 3) == 0.198
    scores = tabulate(lambda x, y: sum(rows[n][x[n - 1] if n else 0, x[n], *y[: n + 1]] for n in range(3)))
    assert round(off_by(scores, HMM), 3) == 0.365
    with pytest.raises(NoEquivalent, match="rows miss 1 by 0.198"):
        equivalence.backward_recursion(HMM, CONSTANT_LAWS)


def test_example_3_2_is_off_by_0_350():
    def score(x, y):
        normalisers = [sum(A[x[n - 1]][j] * B[j][y[n]] for j in range(2)) for n in (1, 2)]
        return hmm_score(x, y) - math.log(math.prod(normalisers))

    assert round(off_by(tabulate(score), HMM), 3) == 0.350


def test_the_recursion_is_right_for_the_hmms_own_laws():
    laws = [torch.tensor(law, dtype=torch.float64).log() for law in ([0.5, 0.5], [A] * 2, [B] * 3)]
    found = equivalence.backward_recursion(HMM, TableHMM(*laws).observation_laws())
    torch.testing.assert_close(found.log_joint(), tabulate(hmm_score), rtol=0, atol=1e-9)


def test_example_3_3_a_memm_is_a_pmc_with_constant_laws():
    def score(x, y):
        ones = [0.1 + 0.3 * y[n] + 0.5 * (x[n - 1] if n else 0) for n in range(3)]
        return sum(math.log(one if tag else 1 - one) for one, tag in zip(ones, x, strict=True))

    memm = tabulate(score)
    joint = equivalence.backward_recursion(memm, CONSTANT_LAWS).log_joint()
    assert factorises(joint, "pmc") and off_by(joint, memm) < 1e-9


def test_condition_3_1_is_neither_necessary_nor_sufficient_for_a_pmc():
    pairwise = random_crf("pmc", 0)
    assert equivalence.classify(pairwise) == "pmc" and not meets_condition_3_1(pairwise)
    assert equivalence.classify(COPYING) == "crf" and meets_condition_3_1(COPYING)


@pytest.mark.parametrize(("family", "seed"), list(itertools.product(["hmm", "pmc", "pmm", "crf"], range(3))))
def test_a_pmm_exists_exactly_when_the_backward_kernel_is_causal(family, seed):
    table = random_crf(family, seed)
    is_causal = not reads(conditional(table, X1, X2), Y3)
    assert is_causal == (equivalence.classify(table) != "crf") == factorises(table - math.log(8), "pmm")


def test_a_chosen_law_of_the_symbols_makes_an_hmm_a_pmm_and_changes_its_filter():
    uniform, own = equivalence.to_pmm(HMM).log_joint(), tabulate(hmm_score)
    assert factorises(uniform, "pmm") and not factorises(uniform, "pmc")
    filters = [joint.logsumexp((X2, X3, Y2, Y3)).softmax(0)[0, 0].item() for joint in (own, uniform)]
    assert filters[1] == pytest.approx(HMM[0, :, :, 0].exp().sum().item() / 4)
    assert [round(value, 3) for value in filters] == [0.8, 0.747]


def test_remembering_all_tags_makes_the_copying_crf_a_triplet_pmm():
    def score(z, y):  # z_n numbers the tags so far. The last step weighs the whole path.
        if z[0] != z[1] // 2 or z[1] != z[2] // 2:
            return -math.inf
        return COPYING[z[0], z[1] % 2, z[2] % 2, *y].item()

    joint = tabulate(score, tags=8) - math.log(8)
    steps = []
    for n, others in enumerate([(X2, X3, Y2, Y3), (X3, Y3), (X1,)]):
        weights = joint.exp().sum(others).reshape(-1, 8, *[2] * (n + 1))
        weights = weights + (weights.sum((1, -1), keepdim=True) == 0)  # Any law serves a state never reached.
        steps.append((weights / weights.sum((1, -1), keepdim=True)).log())
    found = equivalence.TablePMM(steps).log_posterior().logsumexp((X1, X2))
    torch.testing.assert_close(found.reshape(COPYING.shape), COPYING, rtol=0, atol=1e-9)
