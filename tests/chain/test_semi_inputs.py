"""SemiMarkovChain on empty and bad input, and under autograd's other modes and the compiler."""

from math import inf, nan

import pytest
import torch
from enumeration import leaves
from semi_cases import EnumeratedSemi, build, random_semi
from torch.testing import assert_close

from pmmtorch import CRF
from pmmtorch.chain import Chain, SemiMarkovChain
from pmmtorch.scan import backends

TAGS = torch.tensor([[0, -100, 1, 1], [2, 2, 1, 0]])
QUERIES = {
    "log_partition": lambda chain: chain.log_partition(),
    "log_prob": lambda chain: chain.log_prob(TAGS),
    "marginals": lambda chain: chain.marginals(),
    "filtered": lambda chain: chain.filtered(),
    "entropy": lambda chain: chain.entropy(),
    "viterbi": lambda chain: chain.viterbi(),
    "topk": lambda chain: chain.topk(2),
    "sample": lambda chain: chain.sample(),
}


@pytest.fixture(params=["torch", "numba"])
def each_back_end(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(backends, "kernels", lambda p: None)


def zeros(B=2, T=4):
    shapes = {"emissions": (B, T, 3), "transitions": (3, 3), "end": (3,), "durations": (3, 6), "tail": (3, 2)}
    return {name: torch.zeros(shape) for name, shape in shapes.items()}


@pytest.mark.parametrize("B, T", [(2, 4), (2, 0), (0, 4)])
def test_empty_rows(each_back_end, B, T):
    scores = leaves(zeros(B, T) | {"mask": torch.zeros(B, T, dtype=torch.bool)})
    chain, nothing = build(**scores), torch.full((B, T), -100)
    chain.loss(nothing).backward()
    assert not scores["durations"].grad.any() and not scores["emissions"].grad.any()
    assert_close([chain.log_partition(), chain.entropy(), chain.kl(chain)], [torch.zeros(B)] * 3)
    assert_close([chain.marginals(), chain.filtered()], [torch.zeros(B, T, 3)] * 2)
    assert_close([chain.viterbi(), chain.sample(), chain.topk(2)[0][0]], [nothing] * 3)
    assert chain.segments() == [[]] * B


def test_segments_span_the_holes_of_a_mask():
    emissions, mask = 9 * torch.eye(3)[torch.tensor([[2, 0, 2, 0, 1, 2]])], torch.tensor([[0, 1, 0, 1, 1, 0]])
    chain = SemiMarkovChain(Chain(emissions, torch.zeros(3, 3), mask=mask), torch.zeros(3, 2))
    assert chain.segments() == [[(0, 1, 4), (1, 4, 5)]]


@pytest.mark.parametrize("value", [nan, inf])
@pytest.mark.parametrize(
    "name, place, message",
    [
        ("emissions", (1, 2, 0), "row 1: the emissions hold .* at position 2"),
        ("transitions", (1, 1), "row 0: the transitions hold"),
        ("transitions", (1, 2), "row 0: the transitions hold"),
        ("durations", (1, 5), "row 0: the durations hold .* for tag 1"),
        ("tail", (2, 0), "row 0: the tail scores hold .* for tag 2"),
        ("tail", (2, 1), "row 0: the tail scores hold .* for tag 2"),
    ],
)
def test_a_bad_score_is_named(each_back_end, name, place, message, value):
    scores = zeros()
    scores[name][place] = value
    for query in QUERIES.values():
        with pytest.raises(ValueError, match=message):
            query(build(**scores))


def test_lengths_that_no_path_can_keep(each_back_end):
    scores = leaves(zeros() | {"durations": torch.tensor([[-inf, -inf, 0, -inf]] * 3)})
    chain = build(**scores, mask=torch.tensor([[1, 1, 1, 0], [1, 1, 1, 1]]))
    total = chain.log_partition()
    assert total.exp().tolist() == pytest.approx([3, 0])
    assert_close(torch.autograd.grad(total.sum(), scores["durations"])[0][:, 2], torch.full((3,), 1 / 3))
    for query in ("marginals", "entropy", "viterbi", "topk", "sample"):
        with pytest.raises(ValueError, match="row 1: no legal path"):
            QUERIES[query](chain)


def test_bad_tags_are_named(each_back_end):
    scores = zeros()
    scores["durations"][2, 1] = -inf
    with pytest.raises(ValueError, match="row 1: .*tag 2 may not have the run of length 2 at position 0"):
        build(**scores).loss(TAGS)
    with pytest.raises(ValueError, match="row 1: tag 3 at position 0 is not in 0..2"):
        build(**scores).log_prob(TAGS.masked_fill(TAGS == 2, 3))


def test_bad_arguments_are_named():
    for problem, change in {
        r"durations must have shape \[3, D\]": {"durations": torch.zeros(3, 0)},
        r"durations .*\[4, 2\]": {"durations": torch.zeros(4, 2)},
        r"tail .*\[3\]": {"tail": torch.zeros(3)},
        "censored=True needs tail": {"tail": None, "censored": True},
    }.items():
        with pytest.raises(ValueError, match=problem):
            build(**zeros() | change)
    with pytest.raises(TypeError, match="must be a Chain"):
        SemiMarkovChain(torch.zeros(2, 4, 3), torch.zeros(3, 2))
    with pytest.raises(ValueError, match="alike in shape"):
        build(**zeros()).kl(build(**zeros(T=3)))
    with pytest.raises(ValueError, match="max_duration must be at most 100000"):
        CRF(4, 3, max_duration=10**12)


@pytest.mark.parametrize("query", ["log_partition", "log_prob", "marginals", "entropy"])
def test_second_derivatives(query):
    def penalty(law):
        scores = leaves(random_semi(2, 2, 4, per_position=False, dtype=torch.float64))
        inputs = [scores["emissions"], scores["transitions"], scores["durations"]]
        value = QUERIES[query](law(**scores | {"start": inputs[1][0]})).square().sum()
        grads = torch.autograd.grad(value, inputs, create_graph=True)
        return torch.autograd.grad(value + sum(g.square().sum() for g in grads), inputs)

    assert_close(penalty(build), penalty(EnumeratedSemi))


def test_transforms_inference_mode_and_the_compiler():
    scores = random_semi(2, 2, 4)
    durations = scores.pop("durations").requires_grad_()

    def loss(durations):
        return build(durations, **scores).loss(TAGS)

    value = loss(durations)
    first, again = (torch.autograd.grad(value * 3, durations, retain_graph=True)[0] / 3 for _ in range(2))
    assert first.any() and torch.equal(first, again)
    assert_close(torch.func.grad(loss)(durations), first)
    assert_close(torch.func.jvp(loss, (durations,), (first,))[1], first.square().sum())
    assert_close(
        torch.autograd.grad(torch.compile(loss, backend="aot_eager")(durations), durations)[0], first
    )
    with torch.inference_mode():
        assert_close(loss(durations), value)
