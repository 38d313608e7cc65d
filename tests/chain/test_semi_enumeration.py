"""Every query of SemiMarkovChain, and its gradients, against enumeration."""

from math import inf

import pytest
import torch
from enumeration import leaves
from semi_cases import EnumeratedSemi, build, random_semi
from torch.testing import assert_close

from pmmtorch.scan import backends

REGIMES = {"plain": (1.0, 0.0), "forbidding": (1.0, 0.25), "sharp": (60.0, 0.0), "huge": (1e4, 0.15)}
pytestmark = pytest.mark.parametrize("regime", REGIMES)


@pytest.fixture(params=["torch", "numba"], autouse=True)
def each_back_end(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(backends, "kernels", lambda p: None)


def cases(regime, count=7, dtype=torch.float64):
    """Our chain and the oracle, each with leaves of its own."""
    scale, forbid = REGIMES[regime]
    for seed in range(count):
        scores = random_semi(seed, K=(3, 2, 3, 1, 3, 2, 3)[seed % 7], scale=scale, forbid=forbid, dtype=dtype)
        censored = scores["tail"] is not None and seed % 3 != 1
        ours, theirs = leaves(scores), leaves(scores, dtype=torch.float64)
        yield build(**ours, censored=censored), EnumeratedSemi(**theirs, censored=censored), ours, theirs


def agree(value, expected, ours, theirs, tolerance=1e-7):
    assert_close(value.double(), expected, rtol=tolerance, atol=tolerance)
    weights = torch.linspace(-1, 2, value.numel(), dtype=torch.float64).view_as(value)
    grads = []
    for result, scores in ((value, ours), (expected, theirs)):
        inputs = [x for x in scores.values() if x is not None and x.requires_grad]
        total = (result.where(result.isfinite(), 0) * weights).sum()
        found = torch.autograd.grad(total, inputs, retain_graph=True, materialize_grads=True)
        grads.append([x.double() for x in found])
    assert_close(*grads, rtol=10 * tolerance, atol=10 * tolerance)


def some_tags(oracle, seed):
    """A legal path for each row, with some tags unknown in all rows but the first."""
    paths = oracle.topk(3)[0]
    tags = paths[2].where(paths[2] != -1, paths[0])
    hidden = torch.rand(tags.shape, generator=torch.Generator().manual_seed(seed)) < 0.4
    hidden[0] = False
    return tags.masked_fill(hidden, -100)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_likelihoods(regime, dtype):
    tolerance = 1e-7 if dtype == torch.float64 else 1e-5 * max(1, REGIMES[regime][0] / 30)
    for seed, (chain, oracle, *scores) in enumerate(cases(regime, dtype=dtype)):
        tags, total = some_tags(oracle, seed), oracle.log_partition()
        log_prob = oracle.log_prob(tags)
        agree(chain.log_partition(), total, *scores, tolerance)
        agree(chain.log_prob(tags), log_prob, *scores, tolerance)
        weight = (0.0, 0.3, 1.0)[seed % 3]
        loss = (-log_prob - weight * total).sum() / chain.mask.sum()
        agree(chain.loss(tags, generative_weight=weight), loss, *scores, tolerance)


def test_forbidden_tags_have_no_probability_and_no_gradient(regime):
    for seed, (chain, oracle, *scores) in enumerate(cases(regime)):
        B, T, K = chain.emissions.shape
        tags = torch.randint(K, (B, T), generator=torch.Generator().manual_seed(seed))
        tags[1:, 2] = -100
        agree(chain.log_prob(tags), oracle.log_prob(tags), *scores)


@pytest.mark.parametrize("query", ["marginals", "pair_marginals", "filtered", "entropy"])
def test_posteriors(regime, query):
    for chain, oracle, *scores in cases(regime):
        agree(getattr(chain, query)(), getattr(oracle, query)(), *scores)


def test_kl(regime):
    for seed, (chain, oracle, *scores) in enumerate(cases(regime)):
        rng, other = torch.Generator().manual_seed(seed), leaves(scores[0])
        for name in ("emissions", "durations"):
            other[name] = other[name].detach() + torch.randn(other[name].shape, generator=rng)
        K = len(other["durations"])
        if seed % 2 and K > 1:
            other["durations"][(seed + 1) % K, -1] = -inf
        other["censored"] = chain.censored
        agree(chain.kl(build(**other)), oracle.kl(EnumeratedSemi(**other)), *scores)


def test_best_paths(regime):
    for chain, oracle, *_ in cases(regime):
        expected = oracle.topk(6)[1]
        paths, log_probs = chain.topk(6)
        assert_close(log_probs, expected)
        assert_close(oracle.log_prob(chain.viterbi()), expected[0])
        assert torch.equal(chain.viterbi() == -100, ~chain.mask)
        for b, (found, count) in enumerate(zip(paths.unbind(1), (expected > -inf).sum(0), strict=True)):
            assert len(found[:count].unique(dim=0)) == count
            assert (found[count:, chain.mask[b]] == -1).all()
        for path, log_prob in zip(paths, expected, strict=True):
            assert_close(oracle.log_prob(path)[log_prob > -inf], log_prob[log_prob > -inf])


def test_samples(regime):
    """A count that is 6 standard errors and 4 draws off is a false alarm less than once in 10⁷ paths."""
    n = 4000
    for seed, (chain, oracle, *_) in enumerate(cases(regime)):
        drawn = chain.sample((n,), torch.Generator().manual_seed(seed))
        assert (drawn[:, ~chain.mask] == -100).all()
        for b, (paths, score) in enumerate(oracle.rows):
            counts = (drawn[:, b, oracle.live[b], None] == paths.T).all(1).sum(0)
            expected = n * score.softmax(0)
            assert counts.sum() == n
            assert ((counts - expected).abs() <= 6 * expected.sqrt() + 4).all()


def test_restrict(regime):
    for seed, (chain, _, ours, theirs) in enumerate(cases(regime, 5)):
        allowed = torch.rand(chain.emissions.shape, generator=torch.Generator().manual_seed(seed)) < 0.7
        fewer = theirs | {"emissions": theirs["emissions"].where(allowed, -inf), "censored": chain.censored}
        agree(chain.restrict(allowed).log_partition(), EnumeratedSemi(**fewer).log_partition(), ours, theirs)
