"""Sizes past enumeration, against the float64 torch reference or a closed form."""

from math import inf, log

import pytest
import torch
from enumeration import leaves, random_scores

from pmmtorch.chain import Chain
from pmmtorch.scan import backends


def answers(scores, tags):
    chain = Chain(**scores)
    inputs = [x for x in scores.values() if x is not None and x.requires_grad]
    tags = tags.to(chain.emissions.device)
    values = {"log_prob": chain.log_prob(tags), "loss": chain.loss(tags), "entropy": chain.entropy()}
    values["marginals"] = chain.marginals()
    for name, value in list(values.items()):
        cotangent = torch.arange(value.numel()).cos().view(value.shape).to(value)
        values[f"gradients of {name}"] = torch.autograd.grad(value, inputs, cotangent, materialize_grads=True)
    with torch.no_grad():
        values |= {"fused marginals": chain.marginals(), "viterbi": chain.viterbi(), "topk": chain.topk(3)}
    return values


def same_as_reference(scores, device, monkeypatch, threads=1):
    with monkeypatch.context() as patch:
        patch.setattr(backends, "kernels", lambda p: None)
        exact = leaves(scores, dtype=torch.float64)
        torch.manual_seed(0)
        tags = Chain(**exact).sample()
        tags[0, ::3] = -100
        expected = answers(exact, tags)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    actual = answers(leaves(scores, device), tags)
    torch.testing.assert_close(actual, expected, atol=3e-5, rtol=3e-5, check_dtype=False, check_device=False)


@pytest.mark.parametrize("scale", [3.0, 2000.0])
@pytest.mark.parametrize("per_position", [False, True])
@pytest.mark.parametrize("K", [1, 8, 17, 33, 50, 81, 150])
def test_any_number_of_tags(kernel, monkeypatch, K, per_position, scale):
    scores = random_scores(K, B=5, T=11, K=K, scale=scale, forbid=0.2, per_position=per_position)
    same_as_reference(scores, kernel, monkeypatch)


@pytest.mark.parametrize("per_position", [False, True])
def test_threads_and_long_rows(kernel, monkeypatch, per_position):
    same_as_reference(random_scores(3, 3, 600, 9, 2.0, 0.1, per_position), kernel, monkeypatch, threads=3)


@pytest.mark.parametrize("gap", [50.0, 90.0, 120.0, 800.0, 9000.0])
def test_a_tag_that_trails_and_then_wins(backend, gap):
    """Two tags that never mix. One falls far behind, gains a little at each step, and ends 1 nat ahead."""
    T = 66
    emissions = torch.zeros(1, T, 2)
    emissions[0, 0, 1], emissions[0, 1:-1, 1], emissions[0, -1, 1] = -gap, gap / 64, 1
    emissions = emissions.to(backend).requires_grad_()
    chain = Chain(emissions, torch.eye(2, device=backend).log())
    winner = torch.tensor(1.0).sigmoid().item()
    chain.log_partition().backward()
    assert chain.log_partition().item() == pytest.approx(-log(1 - winner), abs=1e-5)
    for marginals in (emissions.grad, chain.marginals()):
        assert (marginals[..., 1] - winner).abs().max() < 1e-5
    assert (chain.viterbi() == 1).all()


def test_a_common_offset_changes_nothing(backend):
    torch.manual_seed(0)
    emissions, transitions = (
        (torch.randn(s, device=backend) * 512).round() / 512 for s in ((4, 40, 7), (7, 7))
    )
    plain, moved = Chain(emissions, transitions), Chain(emissions + 1e4, transitions - 1e4)
    tags = plain.viterbi()
    assert torch.equal(moved.viterbi(), tags)
    torch.testing.assert_close(moved.log_prob(tags), plain.log_prob(tags), atol=1e-5, rtol=1e-6)
    torch.testing.assert_close(moved.marginals(), plain.marginals(), atol=1e-6, rtol=0)
    torch.testing.assert_close(moved.entropy(), plain.entropy())


@pytest.mark.parametrize("stand_in", [-1e4, -1e9, -1e30, torch.finfo(torch.float32).min])
def test_finite_stand_ins_for_forbidden_moves(backend, stand_in):
    scores = random_scores(2, B=4, T=12, K=5, forbid=0.3) | {"legal": None}
    finite = {
        n: x.clamp(min=stand_in) if x is not None and x.is_floating_point() else x for n, x in scores.items()
    }
    exact, rough = (Chain(**leaves(x, backend)) for x in (scores, finite))
    for query in (Chain.log_partition, Chain.marginals, Chain.entropy, Chain.viterbi):
        torch.testing.assert_close(query(rough), query(exact))


def test_a_million_positions(kernel):
    """With one rank-one transition matrix the positions are independent, so the answers have closed forms."""
    torch.manual_seed(0)
    T = 1_000_000
    emissions, leave, enter = (
        torch.randn(1, T, 4) * 3,
        torch.tensor([0, 1, -2, 0.5]),
        torch.tensor([1, 0, 2, -1.5]),
    )
    local = emissions.double()
    local[:, :-1] += leave
    local[:, 1:] += enter
    transitions = (leave[:, None] + enter).to(kernel).requires_grad_()
    emissions = emissions.to(kernel).requires_grad_()
    chain, law = Chain(emissions, transitions), local.softmax(-1)
    total = chain.log_partition()
    total.backward()
    assert total.item() == pytest.approx(local.logsumexp(-1).sum().item(), rel=2e-7)
    for marginals in (emissions.grad, chain.marginals()):
        assert (marginals.cpu() - law).abs().max() < 3e-6
    torch.testing.assert_close(transitions.grad.cpu().double(), law[0, :-1].T @ law[0, 1:], rtol=1e-5, atol=0)
    assert chain.entropy().item() == pytest.approx(torch.special.entr(law).sum().item(), rel=1e-6)
    assert torch.equal(chain.viterbi().cpu(), local.argmax(-1))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gives_the_float32_answer(backend, dtype, autocast):
    torch.manual_seed(0)
    half, transitions = (
        (torch.randn(2, 512, 5, device=backend) * 8).to(dtype),
        torch.randn(5, 5, device=backend),
    )
    full = Chain(half.float(), transitions)
    tags = full.viterbi()
    with torch.autocast(backend.type, dtype, enabled=autocast):
        chain = Chain(half.requires_grad_(), transitions)
        loss, entropy = chain.loss(tags, "none"), chain.entropy()
    torch.testing.assert_close([loss, entropy], [-full.log_prob(tags), full.entropy()])
    loss.sum().backward()
    assert half.grad.dtype == dtype and half.grad.isfinite().all()


def test_forbidden_moves_stay_forbidden_whatever_the_emissions(backend):
    """Tags O, B, I. The emissions favour O then I, and I at the start, by 1e6."""
    legal = torch.ones(4, 4, dtype=torch.bool, device=backend)
    legal[0, 2] = legal[3, 2] = False
    emissions = 1e6 * torch.tensor([[[1.0, 0, 0], [0, 0, 1]], [[0, 0, 1], [0, 0, 1]]], device=backend)
    chain = Chain(emissions, torch.zeros(3, 3, device=backend), legal=legal)
    assert (chain.log_prob(emissions.argmax(-1)) == -inf).all()
    assert (chain.marginals()[:, 0, 2] == 0).all() and (chain.pair_marginals()[:, 1, 0, 2] == 0).all()
    ranked, log_probs = chain.topk(9)
    assert log_probs.isfinite().sum(0).tolist() == [5, 5]
    for paths in (chain.sample((200,)).flatten(0, 1), ranked[:5].flatten(0, 1), chain.viterbi()):
        assert legal[3, paths[:, 0]].all() and legal[paths[:, 0], paths[:, 1]].all()


def test_kl_is_infinite_for_the_least_likely_path(backend):
    emissions, transitions = (
        torch.tensor([[[0.0, -9000.0]] * 2], device=backend),
        torch.zeros(2, 2, device=backend),
    )
    stricter = Chain(emissions, torch.tensor([[0, 0], [0, -inf]], device=backend))
    assert Chain(emissions, transitions).kl(stricter).item() == inf
    assert stricter.kl(Chain(emissions, transitions)).item() == 0


def test_tied_paths_are_each_listed_once(backend):
    paths, log_probs = Chain(torch.zeros(1, 3, 2, device=backend), torch.zeros(2, 2, device=backend)).topk(9)
    assert len({tuple(path) for path in paths[:8, 0].tolist()}) == 8 and (paths[8] == -1).all()
    assert log_probs[:, 0].tolist() == pytest.approx([-log(8)] * 8 + [-inf])
