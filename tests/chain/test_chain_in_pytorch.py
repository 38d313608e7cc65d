"""Chain under autograd's other modes, the compiler, and CUDA graphs."""

import pytest
import torch
from enumeration import Enumerated, leaves, random_scores

from pmmtorch.chain import Chain

TAGS = torch.tensor([[0, -100, 1, 2], [2, 2, 1, 0]])
QUERIES = {
    "log_partition": lambda chain, tags: chain.log_partition(),
    "log_prob": lambda chain, tags: chain.log_prob(tags),
    "marginals": lambda chain, tags: chain.marginals(),
    "entropy": lambda chain, tags: chain.entropy(),
}


@pytest.mark.parametrize("query", QUERIES)
def test_second_derivatives(backend, query):
    def penalty(law, device):
        scores = leaves(random_scores(1, 2, 4, per_position=False, dtype=torch.float64), device)
        inputs = [scores["emissions"], scores["transitions"]]
        tied = scores | {"start": inputs[1][0]}  # one input computed from another
        value = QUERIES[query](law(**tied), TAGS.to(device)).square().sum()
        grads = torch.autograd.grad(value, inputs, create_graph=True)
        return torch.autograd.grad(value + sum(g.square().sum() for g in grads), inputs)

    torch.testing.assert_close(penalty(Chain, backend), penalty(Enumerated, "cpu"), check_device=False)


def test_function_transforms_and_forward_mode(device):
    torch.manual_seed(0)
    emissions, tangent, transitions = (torch.randn(s, device=device) for s in ((2, 4, 3), (2, 4, 3), (3, 3)))
    marginals = Chain(emissions, transitions).marginals()

    def total(x):
        return Chain(x, transitions).log_partition().sum()

    torch.testing.assert_close(torch.func.grad(total)(emissions), marginals)
    torch.testing.assert_close(torch.vmap(torch.func.grad(total))(emissions[:, None])[:, 0], marginals)
    torch.testing.assert_close(
        torch.func.jvp(total, (emissions,), (tangent,))[1], (marginals * tangent).sum()
    )
    with torch.autograd.forward_ad.dual_level():
        dual = total(torch.autograd.forward_ad.make_dual(emissions, tangent))
        torch.testing.assert_close(
            torch.autograd.forward_ad.unpack_dual(dual).tangent, (marginals * tangent).sum()
        )


def test_a_retained_graph_and_scores_changed_in_place(kernel):
    scores = leaves(random_scores(1, 2, 4), kernel)
    emissions = scores["emissions"] * 1
    loss = Chain(**scores | {"emissions": emissions}).loss(TAGS.to(kernel))
    first, again = (torch.autograd.grad(loss * 3, emissions, retain_graph=True)[0] for _ in range(2))
    assert first.abs().sum() > 0 and torch.equal(first, again)
    emissions += 1
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_inference_mode(backend):
    scores = leaves(random_scores(1, 2, 4), backend)
    expected = [query(Chain(**scores), TAGS.to(backend)) for query in QUERIES.values()]
    with torch.inference_mode():
        torch.testing.assert_close(
            [query(Chain(**scores), TAGS.to(backend)) for query in QUERIES.values()], expected
        )


def everything(emissions, transitions, start, mask, tags):
    chain = Chain(emissions, transitions, start, mask=mask)
    other = Chain(emissions * 2, transitions, mask=mask)
    value = chain.loss(tags) + (chain.log_partition() * chain.entropy() + chain.kl(other)).sum()
    value = value + sum(
        x.square().sum() for x in (chain.marginals(), chain.filtered(), chain.pair_marginals())
    )
    return value, chain.viterbi(), chain.topk(2), chain.sample((2,)).shape


@pytest.mark.parametrize("per_position", [False, True])
def test_one_compiled_graph_serves_every_shape(device, per_position):
    torch.compiler.reset()
    torch.manual_seed(0)
    compiled = torch.compile(everything, fullgraph=True, dynamic=True, backend="aot_eager")
    for B, T, stance in [(4, 7, "default"), (5, 11, "fail_on_recompile")]:
        shapes = (B, T, 3), (B, T, 3, 3) if per_position else (3, 3), (3,)
        inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
        rest = torch.rand(B, T, device=device) < 0.8, torch.randint(3, (B, T), device=device)
        with torch.compiler.set_stance(stance):
            results = compiled(*inputs, *rest), everything(*inputs, *rest)
        torch.testing.assert_close(*results)
        torch.testing.assert_close(
            *(torch.autograd.grad(r[0], inputs) for r in results), atol=1e-4, rtol=1e-4
        )


def test_a_compiled_loss_is_nan_for_the_bad_row_alone(device):
    torch.compiler.reset()
    emissions, transitions = (
        torch.zeros(2, 4, 3, device=device, requires_grad=True),
        torch.zeros(3, 3, device=device),
    )
    transitions[2, 1] = -torch.inf
    compiled = torch.compile(lambda e, tags: Chain(e, transitions).loss(tags, "none"), fullgraph=True)
    assert compiled(emissions, TAGS.to(device)).isnan().tolist() == [False, True]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("T", [12, 2000])
def test_a_cuda_training_step_never_waits_and_can_be_captured(T):
    scores = leaves(random_scores(1, 2, T), "cuda")
    tags = torch.randint(3, (2, T), device="cuda")

    def step():
        chain = Chain(**scores)
        loss = chain.loss(tags) + (chain.entropy() + chain.kl(chain)).sum()
        return torch.autograd.grad(loss, scores["emissions"])[0]

    expected, graph = step(), torch.cuda.CUDAGraph()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph):
        captured = step()
    graph.replay()
    torch.testing.assert_close(captured, expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("query", QUERIES)
def test_a_trace_that_would_miss_the_kernel_is_refused(query):
    with pytest.raises(RuntimeError, match="only viterbi"):
        torch.jit.trace(lambda x: QUERIES[query](Chain(x, torch.zeros(3, 3)), TAGS), torch.zeros(2, 4, 3))
