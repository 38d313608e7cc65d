"""Odd but valid inputs, and the errors for bad ones."""

from math import inf, nan

import pytest
import torch

from pmmtorch import CRF
from pmmtorch.chain import Chain

QUERIES = {
    "log_partition": Chain.log_partition,
    "log_prob": lambda chain: chain.log_prob(torch.zeros_like(chain.mask, dtype=torch.long)),
    "loss": lambda chain: chain.loss(torch.zeros_like(chain.mask, dtype=torch.long)),
    "viterbi": Chain.viterbi,
    "marginals": Chain.marginals,
    "pair_marginals": Chain.pair_marginals,
    "filtered": Chain.filtered,
    "entropy": Chain.entropy,
    "kl": lambda chain: chain.kl(chain),
    "sample": lambda chain: chain.sample((2,)),
    "topk": lambda chain: chain.topk(3)[1],
}


def scores(device, B=3, T=4, K=3, per_position=False):
    torch.manual_seed(0)
    shapes = {
        "emissions": (B, T, K),
        "transitions": (B, T, K, K) if per_position else (K, K),
        "start": (B, K),
        "end": (B, K),
    }
    return {name: torch.randn(shape, device=device) for name, shape in shapes.items()}


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float32])
@pytest.mark.parametrize("pattern", [[1, 0, 1], [0, 1, 1, 0], [0, 0, 1]])
def test_a_mask_gives_the_compacted_row(backend, pattern, dtype):
    given, mask = scores(backend, 1, len(pattern)), torch.tensor([pattern], device=backend)
    live, tags = mask[0] == 1, torch.where(mask == 1, 2, -100)
    compact = Chain(**given | {"emissions": given["emissions"][:, live]})
    chain = Chain(**given, mask=mask.to(dtype))
    torch.testing.assert_close(chain.loss(tags), compact.loss(tags[:, live].int()))
    assert torch.equal(chain.viterbi()[:, live], compact.viterbi())


def test_strided_views(backend):
    given = scores(backend, per_position=True)
    strided = {name: x.mT.contiguous().mT for name, x in given.items()}
    for query in ("log_partition", "viterbi", "entropy"):
        torch.testing.assert_close(QUERIES[query](Chain(**strided)), QUERIES[query](Chain(**given)))


@pytest.mark.parametrize("per_position", [False, True])
@pytest.mark.parametrize(("B", "T"), [(2, 3), (2, 0), (0, 3)])
@pytest.mark.parametrize("query", QUERIES)
def test_nothing_live(backend, query, B, T, per_position):
    given = scores(backend, B, T, per_position=per_position)
    emissions = given["emissions"].requires_grad_()
    result = QUERIES[query](Chain(**given, mask=torch.zeros(B, T, device=backend)))
    if query == "topk":
        assert result.tolist() == [[0] * B, [-inf] * B, [-inf] * B]
    elif result.is_floating_point():
        result.sum().backward()
        assert (result == 0).all() and (emissions.grad == 0).all()
    else:
        assert result.shape[-2:] == (B, T) and (result == -100).all()


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("emissions", (4, 3)),
        ("transitions", (3, 4)),
        ("transitions", (3, 3, 3, 3)),
        ("transitions", (3, 3, 3)),
        ("start", (4,)),
        ("end", (1, 3)),
        ("mask", (4, 3)),
        ("legal", (3, 3)),
    ],
)
def test_a_wrong_shape_raises(name, shape):
    with pytest.raises(ValueError, match=rf"{name} must have shape .* got \[{shape[0]}"):
        Chain(**scores("cpu") | {name: torch.zeros(shape)})


def test_bad_arguments_raise():
    chain = Chain(**scores("cpu"))
    tags = chain.viterbi()
    holed = Chain(**scores("cpu"), mask=torch.arange(12).view(3, 4) != 9)
    for call, message in [
        (lambda: chain.log_prob(tags.T), "tags must have shape"),
        (lambda: chain.log_prob(tags.float()), "tags must be integers"),
        (lambda: chain.log_prob(tags.to("meta")), "tags must be on cpu"),
        (lambda: chain.loss(tags, "average"), "reduction must be one of"),
        (lambda: chain.topk(0), "k must be at least 1"),
        (lambda: chain.restrict(torch.ones(3, 4)), "allowed must have shape"),
        (lambda: chain.kl(Chain(**scores("cpu", T=5))), "kl needs"),
        (lambda: chain.kl(holed), "row 2: kl needs equal masks"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("value", [nan, inf])
@pytest.mark.parametrize("name", ["emissions", "transitions", "start", "end"])
@pytest.mark.parametrize("query", QUERIES)
def test_a_bad_score_names_its_row(backend, query, name, value):
    given = scores(backend, per_position=True)
    given[name][1].view(-1)[-2] = value
    if (query, name) == ("filtered", "end"):
        assert Chain(**given).filtered().isfinite().all()
        return
    with pytest.raises(ValueError, match=f"row 1: the {name}.* hold {value}"):
        QUERIES[query](Chain(**given))


@pytest.mark.parametrize("tag", [3, -1, 2**40])
def test_a_tag_out_of_range_names_its_row(backend, tag):
    chain = Chain(**scores(backend))
    tags = chain.viterbi()
    tags[2, 0], tags[2, 1] = -100, tag
    with pytest.raises(ValueError, match=f"row 2: tag {tag} at position 1"):
        chain.log_prob(tags)


@pytest.mark.parametrize("query", [name for name in QUERIES if not name.startswith("lo")])
def test_a_row_with_no_legal_path_cannot_be_decoded(backend, query):
    given = scores(backend)
    given["emissions"][1, 2] = -inf
    with pytest.raises(ValueError, match="row 1: no legal path"):
        QUERIES[query](Chain(**given))


def test_probability_zero_has_finite_gradients(backend):
    given = scores(backend)
    given["emissions"][1, 2] = given["emissions"][2, 3, 0] = -inf
    chain = Chain(**{name: x.requires_grad_() for name, x in given.items()})
    total, log_prob = chain.log_partition(), QUERIES["log_prob"](chain)
    assert (total == -inf).tolist() == [False, True, False] and (log_prob == -inf).tolist() == [
        False,
        True,
        True,
    ]
    (total + log_prob).sum().backward()
    assert all(x.grad.isfinite().all() for x in given.values())


def test_the_loss_refuses_forbidden_gold(backend):
    given = scores(backend)
    given["transitions"][1, 2] = -inf
    tags = torch.tensor([[0, 0, 0, 0], [0, 1, 2, 0], [1, -100, 2, 0]], device=backend)
    with pytest.raises(ValueError, match="row 1: the gold tags are forbidden: tag 2 cannot be at position 2"):
        Chain(**given).loss(tags)
    if backend.type == "cuda":
        given["emissions"].requires_grad_()
        assert Chain(**given).loss(tags, "none").isnan().tolist() == [False, True, False]


def test_a_generator_fixes_the_samples(backend):
    chain = Chain(**scores(backend))
    first, again = (chain.sample((2, 5), torch.Generator(backend).manual_seed(1)) for _ in range(2))
    assert first.shape == (2, 5, 3, 4) and torch.equal(first, again) and chain.sample((0,)).shape == (0, 3, 4)


def test_an_additive_mask_is_refused_rather_than_read_inverted():
    scores, mask = torch.zeros(1, 3, 2), torch.tensor([[0, 0, -inf]])
    with pytest.raises(ValueError, match="additive"):
        Chain(scores, torch.zeros(2, 2), mask=mask)
    with pytest.raises(ValueError, match="additive"):
        CRF(None, 2)(scores, mask)
