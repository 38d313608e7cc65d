import itertools
import math

import pytest
import torch
from table_oracles import factorises, posterior, random_crf, tabulate

from pmmtorch import equivalence
from pmmtorch.equivalence import NoEquivalent, TableHMM, TablePMM

FAMILIES = ["hmm", "pmc", "pmm", "crf"]
BUILDERS = {"hmm": equivalence.to_hmm, "pmc": equivalence.to_pmc, "pmm": equivalence.to_pmm}
SIZES = [(2, 2, 3), (3, 2, 4), (2, 3, 3)]


def gap(one, other):
    assert one.shape == other.shape
    return (one - other).abs().max().item()


def random_law(seed, *shape):
    logits = torch.randn(math.prod(shape), dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return logits.log_softmax(0).reshape(shape)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("scale", [0.01, 1.0, 8.0])
def test_a_table_converts_to_its_own_family_and_the_larger_ones_only(family, size, scale):
    table = random_crf(family, sum(size), *size, scale)
    assert equivalence.classify(table) == family
    for target, build in BUILDERS.items():
        if FAMILIES.index(target) < FAMILIES.index(family):
            with pytest.raises(NoEquivalent, match=rf"no {target.upper()} .* depends on y_\d"):
                build(table)
            continue
        joint = build(table).log_joint()
        assert joint.exp().sum().item() == pytest.approx(1, abs=1e-12)
        assert gap(posterior(joint), table) < 1e-9
        assert factorises(joint, target)


@pytest.mark.parametrize(
    ("size", "family"), [((3, 2, 1), "hmm"), ((3, 2, 2), "pmc"), ((1, 2, 3), "hmm"), ((2, 1, 3), "hmm")]
)
def test_tiny_tables_fall_into_small_families(size, family):
    table = random_crf("crf", 0, *size)
    assert equivalence.classify(table) == family
    for build in (BUILDERS[family], equivalence.to_pmc, equivalence.to_pmm):
        assert gap(build(table).log_posterior(), table) < 1e-9


@pytest.mark.parametrize(
    ("score", "family", "obstacle"),
    [
        (lambda x, y: x[0] * y[1], "pmc", "the score of x_1 depends on y_2"),
        (lambda x, y: x[0] * x[1] * y[1], "pmc", "the interaction of x_1 and x_2 depends on y_2"),
        (lambda x, y: x[1] * y[0] * y[2], "pmm", "the score of x_2 depends on y_1 and y_3 jointly"),
        (lambda x, y: x[2] * y[0], "pmm", "the score of x_3 depends on y_1"),
        (lambda x, y: x[0] * x[1] * y[2], "crf", "the interaction of x_1 and x_2 depends on y_3"),
        (lambda x, y: 1e-8 * x[0] * y[2], "crf", "the score of x_1 depends on y_3, by up to 1e-08"),
    ],
)
def test_the_refusal_names_the_dependence(score, family, obstacle):
    table = posterior(tabulate(score))
    assert equivalence.classify(table) == family
    with pytest.raises(NoEquivalent, match=obstacle):
        BUILDERS[FAMILIES[FAMILIES.index(family) - 1]](table)


@pytest.mark.parametrize("family", FAMILIES)
def test_float32_arrays_and_lists_are_read_at_their_own_precision(family):
    table = random_crf(family, 1, 3, 2, 4)
    for given in (table.float(), table.numpy(), table.float().numpy(), table.tolist()):
        assert equivalence.classify(given) == family
    assert equivalence.classify(table.float().double(), atol=1e-4) == family


@pytest.mark.parametrize("seed", range(3))
def test_any_law_of_the_symbols_gives_a_pmm_and_the_recursion_finds_it_again(seed):
    table, log_r = random_crf("pmm", seed, 3, 2, 4), random_law(seed, 2, 2, 2, 2)
    model = equivalence.to_pmm(table, log_r)
    assert gap(model.log_joint(), table + log_r) < 1e-9
    assert gap(model.log_marginal(), log_r) < 1e-9
    again = equivalence.backward_recursion(table, model.observation_laws())
    assert gap(again.log_joint(), table + log_r) < 1e-9


@pytest.mark.parametrize("family", ["hmm", "pmc", "pmm"])
def test_the_way_back_as_a_chain(family):
    table = random_crf(family, 2, 3, 2, 3)
    model = BUILDERS[family](table)
    ys = torch.tensor(list(itertools.product(range(2), repeat=3)))
    chain = model.chain(ys)
    assert gap(chain.log_partition(), model.log_joint().logsumexp((0, 1, 2)).flatten()) < 1e-9
    for x in itertools.product(range(3), repeat=3):
        assert gap(chain.log_prob(torch.tensor(x).expand(8, 3)), table[x].flatten()) < 1e-9


def test_gradient_descent_finds_no_closer_pmm():
    table, log_r = random_crf("crf", 3), random_law(3, 2, 2, 2)
    model, kl = equivalence.closest_pmm(table, log_r)
    assert factorises(model.log_joint(), "pmm")

    def divergence(other):
        return ((table + log_r).exp() * (table - other)).sum()

    assert divergence(model.log_posterior()).item() == pytest.approx(kl, abs=1e-12)
    shapes = [(2, 1, 1, 2, 1, 1), (2, 2, 1, 2, 2, 1), (1, 2, 2, 2, 2, 2)]
    causal = [torch.zeros(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    for _ in range(400):
        loss = divergence(posterior(sum(causal)))
        gradients = torch.autograd.grad(loss, causal)
        causal = [scores - 6 * gradient for scores, gradient in zip(causal, gradients, strict=True)]
    assert 0.01 < kl <= loss.item() < kl + 1e-3
    assert equivalence.closest_pmm(random_crf("pmm", 3)).kl < 1e-12


GOOD = random_crf("hmm", 0)
WITH_ZEROS = posterior(tabulate(lambda x, y: -math.inf if x == (0, 1, 0) else 0.0))


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (GOOD + 1e-6, "not normalised"),
        (GOOD.exp(), "pass logarithms"),
        (WITH_ZEROS, "not positive"),
        (GOOD * math.nan, "NaN"),
        (posterior(tabulate(lambda x, y: x[0] * x[2])), "not a Markov chain"),
        (posterior(tabulate(lambda x, y: x[0] * x[1] * x[2] * y[0])), "not a Markov chain"),
        (torch.zeros(()).expand([10] * 12), "too large"),
        (GOOD[0], "shape"),
        (torch.zeros(2, 3, 2, 2), "shape"),
        (torch.zeros(()), "shape"),
        (torch.zeros(0, 2), "empty"),
        (torch.zeros(1, 2, dtype=torch.int64), "float32 or float64"),
    ],
)
def test_a_bad_table_is_refused_with_the_reason(table, reason):
    for function in (equivalence.classify, equivalence.closest_pmm, *BUILDERS.values()):
        with pytest.raises(ValueError, match=reason) as caught:
            function(table)
        assert not isinstance(caught.value, NoEquivalent)


HALF = math.log(0.5)
UNIFORM = TablePMM([torch.full((1, 2, *[1] * n, 2), 2 * HALF) for n in range(13)])


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: equivalence.to_pmm(GOOD, random_law(0, 2, 2)), r"log_r must have shape \[2, 2, 2\]"),
        (lambda: equivalence.to_pmm(GOOD, random_law(0, 2, 2, 2).exp()), "pass logarithms"),
        (lambda: equivalence.classify(GOOD, atol=-1), "atol"),
        (lambda: equivalence.backward_recursion(GOOD, [[[HALF, HALF]]]), "needs 3 observation laws"),
        (lambda: equivalence.backward_recursion(GOOD, [[[HALF, HALF]]] * 3), "law 2 must have shape"),
        (lambda: TablePMM([]), "at least one step"),
        (lambda: TablePMM([torch.zeros(1, 2, 2)]), "step 1 is not normalised"),
        (lambda: TablePMM(UNIFORM.steps[:1] * 2), "step 2 must have shape"),
        (lambda: TableHMM([HALF] * 2, [[HALF] * 2] * 2, [[HALF] * 2] * 2), r"\[N-1,K,K\]"),
        (lambda: TablePMM([[[[0.0, -math.inf]]]]).log_posterior(), r"\[1\] have probability 0"),
        (lambda: UNIFORM.log_joint(), "too large"),
        (lambda: UNIFORM.chain([[0, 1]]), r"\[B,13\]"),
        (lambda: UNIFORM.chain([[2] * 13]), "between 0 and 1"),
    ],
)
def test_bad_laws_are_refused(call, reason):
    with pytest.raises(ValueError, match=reason):
        call()
