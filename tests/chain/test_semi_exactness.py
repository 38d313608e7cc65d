"""SemiMarkovChain past enumeration: against the float64 torch reference, a plain Chain, or a closed form."""

from math import inf, log

import pytest
import torch
from enumeration import leaves
from semi_cases import build, random_semi
from torch.testing import assert_close

from pmmtorch.chain import Chain, SemiMarkovChain
from pmmtorch.scan import backends


def answers(scores, tags):
    chain = build(**scores)
    inputs = [x for x in scores.values() if x is not None and x.requires_grad]
    losses = chain.loss(tags, "none", generative_weight=0.3)
    grads = torch.autograd.grad(losses, inputs, torch.arange(len(tags)).cos().to(losses))
    with torch.no_grad():
        paths, log_probs = chain.topk(7)
        best, seventh = chain.log_prob(chain.viterbi()), chain.log_prob(paths[6].clamp(min=0))
        seventh = seventh.where(log_probs[6] > -inf, -inf)
        return losses, grads, chain.filtered(), chain.marginals(), log_probs, best, seventh


def same_as_reference(scores, monkeypatch, threads=1):
    tags = build(**scores).sample(generator=torch.Generator().manual_seed(0))
    tags[::2, ::3] = -100
    with monkeypatch.context() as patch:
        patch.setattr(backends, "kernels", lambda p: None)
        expected = answers(leaves(scores, dtype=torch.float64), tags)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert_close(answers(leaves(scores), tags), expected, atol=1e-6, rtol=1e-6, check_dtype=False)


@pytest.mark.parametrize("tame", [False, True], ids=["any lengths", "every length"])
@pytest.mark.parametrize("scale", [3.0, 150.0, 2000.0])
@pytest.mark.parametrize("K, D", [(1, 3), (2, 30), (8, 1), (9, 2), (17, 5), (43, 4)])
def test_any_number_of_tags_and_lengths(monkeypatch, K, D, scale, tame):
    """Durations that allow every length let a row run on weights until they underflow."""
    scores = random_semi(K + int(scale), B=6, T=13, K=K, D=D, scale=scale, forbid=0.2)
    if tame:
        scores["durations"] = scores["durations"].clamp(-100, 10)
        scores["tail"] = None if scores["tail"] is None else scores["tail"].clamp(-100, 0)
    same_as_reference(scores, monkeypatch)


@pytest.mark.parametrize("per_position", [False, True])
def test_threads_and_long_rows(monkeypatch, per_position):
    scores = random_semi(3, B=7, T=60 if per_position else 270, K=17, D=6, per_position=per_position)
    same_as_reference(scores, monkeypatch, threads=3)


def test_durations_of_zero_leave_the_plain_chain():
    scores = random_semi(0, B=4, T=40, K=6, forbid=0.2, dtype=torch.float64)
    semi = build(**scores | {"durations": torch.zeros(6, 5), "tail": None})
    for query in ("log_partition", "viterbi", "marginals", "pair_marginals", "filtered", "entropy"):
        assert_close(getattr(semi, query)(), getattr(semi.chain, query)())
    assert_close(semi.topk(4), semi.chain.topk(4))


@pytest.mark.parametrize("gap", [50.0, 340.0, 720.0, 9000.0])
@pytest.mark.parametrize("by_durations", [False, True])
def test_a_tag_that_trails_and_then_wins(gap, by_durations):
    """Two tags that never mix. One falls far behind, and its later emissions or its length win by 1 nat."""
    T = 66
    emissions, durations = torch.zeros(1, T, 2), torch.zeros(2, 70)
    emissions[0, 0, 1], emissions[0, -1, 1] = -gap, 1
    if by_durations:
        durations[1, T - 1] = gap
    else:
        emissions[0, 1:-1, 1] = gap / 64
    chain = SemiMarkovChain(Chain(emissions.requires_grad_(), torch.eye(2).log()), durations)
    winner = torch.tensor(1.0).sigmoid().item()
    chain.log_partition().backward()
    assert chain.log_partition().item() == pytest.approx(-log(1 - winner), abs=1e-6)
    assert (emissions.grad[..., 1] - winner).abs().max() < 1e-6
    assert chain.segments() == [[(1, 0, T)]]


def test_an_unreachable_tag_may_have_the_best_emissions():
    emissions = torch.tensor([0.0, 0, 200]).repeat(1, 12, 1)
    legal = torch.ones(4, 4, dtype=torch.bool)
    legal[[0, 1, 3], 2] = False
    chain = SemiMarkovChain(Chain(emissions, torch.zeros(3, 3), legal=legal), torch.zeros(3, 10))
    assert_close(chain.marginals(), torch.tensor([0.5, 0.5, 0]).expand(1, 12, 3))


def test_forbidden_lengths_stay_forbidden_whatever_the_emissions():
    """Runs have 2 or 3 positions. The emissions favour one long run, and then runs of 1, by 1e6."""
    wanted = torch.tensor([[0] * 7, [0, 1, 0, 1, 0, 1, 0]])
    plain = Chain(1e6 * torch.eye(2)[wanted], torch.zeros(2, 2))
    chain = SemiMarkovChain(plain, torch.tensor([[-inf, 0, 0]] * 2), torch.tensor([[-inf, 0]] * 2))
    assert (chain.log_prob(wanted) == -inf).all()
    ranked, log_probs = chain.topk(9)
    assert log_probs.isfinite().sum(0).tolist() == [6, 6]  # three orders of 2 + 2 + 3, from either tag
    for path in torch.cat([*chain.sample((20,)), *ranked[:6], chain.viterbi()]):
        assert sorted(path.unique_consecutive(return_counts=True)[1].tolist()) == [2, 2, 3]


@pytest.mark.parametrize("D", [1, 2, 3, 9])
@pytest.mark.parametrize("scale", [0.0, 1.0], ids=["tied", "random"])
def test_topk_lists_every_path_once(D, scale):
    torch.manual_seed(D)
    scores = [scale * torch.randn(shape) for shape in ((1, 7, 2), (2, 2), (2, D), (2, 2))]
    chain = SemiMarkovChain(Chain(*scores[:2]), *scores[2:])
    paths, log_probs = (x[:, 0] for x in chain.topk(129))
    assert len(paths[:128].unique(dim=0)) == 128 and (paths[128] == -1).all()
    assert (log_probs.diff() <= 0).all()
    assert_close(log_probs[:128], torch.cat([chain.log_prob(path[None]) for path in paths[:128]]))


@pytest.mark.parametrize("stand_in", [-1e4, -1e30, torch.finfo(torch.float32).min])
def test_finite_stand_ins_for_forbidden_scores(stand_in):
    scores = random_semi(2, B=4, T=12, K=5, forbid=0.3) | {"legal": None}
    finite = {n: x if x is None or n == "mask" else x.clamp(min=stand_in) for n, x in scores.items()}
    for query in ("log_partition", "marginals", "entropy", "viterbi"):
        assert_close(getattr(build(**finite), query)(), getattr(build(**scores), query)())


@pytest.mark.parametrize("T, offset", [(10**6, 0.0), (10**5, -1000.0)], ids=["weights", "logarithms"])
def test_very_long_rows(T, offset):
    """Moves between tags take back what each run scores, so the positions are independent."""
    torch.manual_seed(0)
    emissions = (torch.randn(1, T, 4) * 3).requires_grad_()
    per_run = torch.tensor([0.5, -1, 2, 0]) + offset
    moves = -per_run * (1 - torch.eye(4))
    chain = SemiMarkovChain(Chain(emissions, moves, -per_run), per_run[:, None].expand(4, 3))
    total, exact = chain.log_partition(), emissions.detach().double()
    total.backward()
    assert total.item() == pytest.approx(exact.logsumexp(2).sum().item(), rel=2e-7)
    assert (emissions.grad - exact.softmax(2)).abs().max() < 1e-6
    assert torch.equal(chain.viterbi(), exact.argmax(2))


@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_gives_the_float32_answer(autocast):
    torch.manual_seed(0)
    half = [(torch.randn(shape) * 8).bfloat16().requires_grad_() for shape in ((2, 512, 5), (5, 5), (5, 4))]
    full = SemiMarkovChain(Chain(half[0].float(), half[1].float()), half[2].float())
    tags = full.viterbi()
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        chain = SemiMarkovChain(Chain(*half[:2]), half[2])
        results = chain.loss(tags, "none"), chain.entropy(), chain.marginals()
    assert_close(results, (-full.log_prob(tags), full.entropy(), full.marginals()))
    assert_close(*(torch.autograd.grad(x.sum(), half) for x in (results[0], -full.log_prob(tags))))
