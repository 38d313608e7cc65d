"""Every back end against enumeration: values and gradients, on seeded random chains."""

import pytest
import torch
from enumeration import Enumerated, leaves, random_scores

from pmmtorch.chain import Chain

CASES = [
    pytest.param(
        {"seed": seed + 10 * i, "scale": scale, "forbid": forbid, "dtype": dtype}, id=f"{name}-{seed}"
    )
    for i, (name, scale, forbid, dtype) in enumerate(
        [
            ("plain", 2.0, 0.0, torch.float32),
            ("forbidden", 2.0, 0.35, torch.float32),
            ("steep", 40.0, 0.2, torch.float32),
            ("huge", 4000.0, 0.2, torch.float32),
            ("double", 2.0, 0.2, torch.float64),
            ("huge-double", 500.0, 0.2, torch.float64),
        ]
    )
    for seed in range(6)
]


def close(actual, expected, dtype):
    tolerance = 1e-5 if dtype == torch.float32 else 1e-9
    assert actual.dtype == dtype
    torch.testing.assert_close(actual.cpu().double(), expected, atol=tolerance, rtol=tolerance)


def agree(query, oracle, device, *all_scores):
    """Compare a query's value with and without autograd, and its gradients for a random cotangent."""
    dtype = all_scores[0]["emissions"].dtype
    ours = [leaves(scores, device) for scores in all_scores]
    theirs = [leaves(scores, dtype=torch.float64) for scores in all_scores]
    actual, expected = query(*(Chain(**x) for x in ours)), oracle(*(Enumerated(**x) for x in theirs))
    close(actual, expected, dtype)
    with torch.no_grad():
        close(query(*(Chain(**x) for x in ours)), expected, dtype)
    cotangent = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
    actual.backward(cotangent.to(actual))
    expected.backward(cotangent.double())
    for mine, reference in zip(ours, theirs, strict=True):
        for name, leaf in reference.items():
            if leaf is not None and leaf.requires_grad:
                grads = (torch.zeros_like(x) if x.grad is None else x.grad for x in (mine[name], leaf))
                close(*grads, dtype)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", ["log_partition", "marginals", "pair_marginals", "filtered", "entropy"])
def test_query(backend, name, case):
    def query(chain):
        return getattr(chain, name)()

    agree(query, query, backend, random_scores(**case))


def some_tags(scores, seed):
    """A legal path that need not be the best, with unknown tags for odd seeds, and junk under the mask."""
    ranked, log_probs = Enumerated(**scores).topk(3)
    tags = torch.where(log_probs[2, :, None].isfinite(), ranked[2], ranked[0])
    hidden = torch.rand(tags.shape, generator=torch.Generator().manual_seed(seed)) < 0.4 * (seed % 2)
    return torch.where(tags == -100, 77, tags.masked_fill(hidden, -100))


@pytest.mark.parametrize("case", CASES)
def test_log_prob(backend, case):
    scores = random_scores(**case)
    tags = some_tags(scores, case["seed"])
    agree(lambda chain: chain.log_prob(tags.to(backend)), lambda table: table.log_prob(tags), backend, scores)


@pytest.mark.parametrize("case", CASES)
def test_loss(backend, case):
    scores = random_scores(**case)
    tags = some_tags(scores, case["seed"] // 2)
    reduction = ["none", "sum", "mean", "token_mean"][case["seed"] % 4]
    weight = [0.0, 0.3, 1.0][case["seed"] % 3]

    def oracle(table):
        rows = -table.log_prob(tags) - weight * table.log_partition()
        tokens = sum(map(len, table.live))
        return {"none": rows, "sum": rows.sum(), "mean": rows.mean(), "token_mean": rows.sum() / tokens}[
            reduction
        ]

    agree(lambda chain: chain.loss(tags.to(backend), reduction, weight), oracle, backend, scores)


@pytest.mark.parametrize("case", CASES)
def test_kl(backend, case):
    ours = random_scores(**case)
    theirs = random_scores(**{**case, "seed": case["seed"] + 1000, "forbid": 0.05 * (case["seed"] % 2)})
    theirs = {
        name: x.nan_to_num(0.5, neginf=-torch.inf) if name in ("emissions", "transitions") else x
        for name, x in theirs.items()
    }
    agree(Chain.kl, Enumerated.kl, backend, ours, {**theirs, "mask": ours["mask"]})


@pytest.mark.parametrize("case", CASES)
def test_best_paths(backend, case):
    scores = random_scores(**case)
    chain, table = Chain(**leaves(scores, backend)), Enumerated(**scores)
    assert torch.equal(chain.viterbi().cpu(), table.viterbi())
    (tags, log_probs), (expected_tags, expected) = chain.topk(12), table.topk(12)
    assert torch.equal(tags.cpu(), expected_tags)
    close(log_probs, expected, case["dtype"])


@pytest.mark.parametrize("case", CASES[::2])
def test_samples_follow_the_law(backend, case):
    """By Bernstein's inequality, a right sampler fails any of these cases with probability under 1e-4."""
    scores, count = random_scores(T=4, **case), 20_000
    table = Enumerated(**scores)
    torch.manual_seed(0)
    samples = Chain(**leaves(scores, backend)).sample((count,)).cpu()
    for b, (paths, score) in enumerate(table.rows):
        assert (samples[:, b] != -100).sum() == count * len(table.live[b])
        counts = (samples[:, b, table.live[b]][:, None] == paths).all(-1).sum(0)
        expected = score.softmax(0) * count
        assert counts.sum() == count
        assert ((counts - expected).abs() <= 6.5 * expected.sqrt() + 14).all()


@pytest.mark.parametrize("case", CASES[::3])
def test_restrict_subtracts_nothing(backend, case):
    scores = random_scores(**case)
    tags = some_tags(scores, 1)
    allowed = (tags[..., None] == torch.arange(3)) | (tags == -100)[..., None]
    agree(
        lambda chain: chain.restrict(allowed.to(backend)).log_partition(),
        lambda table: table.log_prob(tags) + table.log_partition(),
        backend,
        scores,
    )
