"""What holds for every head."""

import copy
import math
import pickle
import re

import pytest
import torch
from head_cases import BIOES, CASES, IOB2, WIDTH, make_head, make_inputs, path_scores, total
from torch.testing import assert_close

import pmmtorch

every_head = pytest.mark.parametrize("case", CASES)
GRAMMARS = {"IOB2": (IOB2, "(O|BI*)+"), "BIOES": (BIOES, "(O|S|BI*E)+")}


def gradients(head, loss):
    return torch.autograd.grad(loss, list(head.parameters()), materialize_grads=True)


@every_head
def test_loss_matches_enumeration(case, device):
    head = make_head(case, device)
    inputs = make_inputs(head, 1, 4)
    scores = path_scores(head(**inputs))
    tags = torch.tensor([[1, -100, 2, 0]], device=device)
    gold = total({path: score for path, score in scores.items() if (path[0], *path[2:]) == (1, 2, 0)})
    for weight in [0, 0.3, 1] if head.is_generative else [0]:
        expected = -math.log(gold / total(scores)) - weight * math.log(total(scores))
        loss = head.loss(tags=tags, reduction="sum", generative_weight=weight, **inputs)
        assert loss.item() == pytest.approx(expected)
    assert head.loss(tags=tags, **inputs).item() == pytest.approx(expected / 4)


@every_head
@pytest.mark.parametrize("scheme", GRAMMARS)
def test_exactly_the_legal_paths_have_weight(case, scheme, device):
    labels, grammar = GRAMMARS[scheme]
    head = make_head(case, device, labels)
    for path, score in path_scores(head(**make_inputs(head, 1, 3))).items():
        assert math.isfinite(score) == bool(re.fullmatch(grammar, "".join(labels[tag][0] for tag in path)))


@every_head
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
def test_any_mask_gives_each_row_as_it_would_be_alone(case, dtype, device):
    head = make_head(case, device)
    rows = ["111111", "111000", "100000", "101000", "011000", "000000", "010101"]
    live = torch.tensor([[bit == "1" for bit in row] for row in rows], device=device)
    inputs = make_inputs(head, *live.shape)
    for value in inputs.values():
        value[~live] = math.nan if value.is_floating_point() else -100
    tags = torch.randint(2, live.shape, device=device).masked_fill(~live, -100)
    if "features" in inputs:
        inputs["features"].requires_grad_()
    losses = head.loss(tags=tags, mask=live.to(dtype), reduction="none", **inputs)
    chain = head(mask=live.to(dtype), **inputs)
    paths, marginals, alone = chain.viterbi(), chain.marginals(), []
    for row, kept in enumerate(live):
        compact = {name: value[row, kept][None] for name, value in inputs.items()}
        alone.append(head.loss(tags=tags[row, kept][None], reduction="sum", **compact))
        assert_close(paths[row, kept], head(**compact).viterbi()[0])
        assert_close(marginals[row, kept], head(**compact).marginals()[0])
    assert_close(losses, torch.stack(alone))
    assert (paths[~live] == -100).all()
    if "features" in inputs:
        assert (torch.autograd.grad(losses.sum(), inputs["features"], retain_graph=True)[0][~live] == 0).all()
    assert_close(gradients(head, losses.sum()), gradients(head, sum(alone)))


@every_head
@pytest.mark.parametrize("shape", [(2, 3), (2, 0), (0, 3)])
def test_nothing_live_gives_zero_loss_and_empty_paths(case, shape, device):
    head = make_head(case, device)
    inputs = make_inputs(head, *shape) | {"mask": torch.zeros(shape, device=device)}
    loss = head.loss(tags=torch.full(shape, -100, device=device), **inputs)
    assert loss == 0
    assert all((grad == 0).all() for grad in gradients(head, loss))
    assert head.labels.decode(head(**inputs).viterbi()) == [[]] * shape[0]


@every_head
def test_gradient_matches_finite_differences(case, device):
    head = make_head(case, device, BIOES)
    inputs = make_inputs(head, 2, 4) | {"tags": torch.tensor([[1, 2, 3, 0], [4, -100, 3, 4]], device=device)}
    grads = gradients(head, head.loss(**inputs))
    directions = [torch.randn_like(grad) for grad in grads]

    def moved(step):
        twin = copy.deepcopy(head)
        for parameter, direction in zip(twin.parameters(), directions, strict=True):
            parameter.data += step * direction
        return twin.loss(**inputs).item()

    slope = sum((grad * direction).sum() for grad, direction in zip(grads, directions, strict=True))
    assert slope.item() == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-5)


@every_head
def test_one_position_at_a_time_gives_the_same_potentials(case, device):
    head = make_head(case, device)
    inputs = make_inputs(head, 2, 4)
    features, observations, state = inputs.get("features"), inputs.get("observations"), None
    whole = head.potentials(features, None, observations)
    for t in range(4):
        now = [None if value is None else value[:, t : t + 1] for value in (features, observations)]
        emissions, moves, _, state = head.potentials(now[0], None, now[1], state)
        assert_close(emissions, whole.emissions[:, t : t + 1])
        assert_close(moves, whole.transitions if moves.dim() == 2 else whole.transitions[:, t : t + 1])
    assert_close(head.end_scores(state), head.end_scores(whole.state))


@every_head
def test_copies_pickles_and_state_dicts_agree(case, device):
    head = make_head(case, device)
    inputs = make_inputs(head, 2, 3)
    fresh = CASES[case](IOB2).to(device, torch.float64)
    fresh.load_state_dict(head.state_dict())
    for twin in (copy.deepcopy(head), pickle.loads(pickle.dumps(head)), fresh):
        assert_close(twin(**inputs).marginals(), head(**inputs).marginals())


@pytest.mark.parametrize("kind", ["CRF", "MEMM", "HMM", "PMC", "PMM"])
def test_huge_scores_cannot_buy_an_illegal_move(kind, device):
    head = getattr(pmmtorch, kind)(None, IOB2).to(device)
    scores = 1e6 * torch.eye(3, device=device)[torch.tensor([[2, 0, 2]])]
    chain = head(scores)
    assert chain.marginals()[0, 0, 2] == 0
    assert chain.pair_marginals()[0, :, 0, 2].sum() == 0
    for path in [*chain.sample((20,)), *chain.topk(5)[0], chain.viterbi()]:
        assert re.fullmatch("(O|BI*)+", "".join(name[0] for name in head.labels.decode(path)[0]))


def test_forbidden_gold_names_its_row():
    head = pmmtorch.CRF(None, IOB2)
    with pytest.raises(ValueError, match="row 1"):
        head.loss(torch.zeros(2, 2, 3), torch.tensor([[1, 2], [0, 2]]))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("kind", ["CRF", "HMM"])
def test_bfloat16_scores_give_the_float32_answer(kind, autocast, device):
    torch.manual_seed(0)
    head = getattr(pmmtorch, kind)(None, IOB2).to(device)
    scores, tags = torch.randn(2, 512, 3, device=device).bfloat16(), torch.randint(2, (2, 512), device=device)
    with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
        loss = head.loss(scores, tags, reduction="none")
    assert_close(loss, head.loss(scores.float(), tags, reduction="none"))


@every_head
def test_wrong_shapes_raise(case, device):
    head = make_head(case, device)
    inputs = make_inputs(head, 2, 3)
    with pytest.raises(ValueError, match="mask"):
        head(mask=torch.ones(2, 1, device=device), **inputs)
    with pytest.raises(ValueError, match="tags"):
        head.loss(tags=torch.zeros(1, 3, dtype=torch.int64, device=device), **inputs)
    if "features" in inputs:
        with pytest.raises(ValueError, match="shape"):
            head(**inputs | {"features": inputs["features"][..., :1]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pmmtorch.CRF(WIDTH, 3, transitions="dense"), "'shared', 'neural' or 'none'"),
        (lambda: pmmtorch.PMM(None, 3)(torch.zeros(1, 2, 4)), r"must have shape \[B,T,3\]"),
        (lambda: pmmtorch.MEMM(WIDTH, 2000), "fewer than 1024 labels"),
        (lambda: pmmtorch.CRF(IOB2, WIDTH), "input_size"),
        (lambda: pmmtorch.HMM(WIDTH, 3, observation_model=pmmtorch.nets.Categorical(4)), "reads no features"),
        (lambda: pmmtorch.PMM(None, 3, observation_model=torch.nn.Identity()), "log_prob"),
        (lambda: make_head("pmm-ids", "cpu")(), "needs observations"),
        (lambda: make_head("pmm-ids", "cpu")(observations=torch.tensor([[0], [4]])), "row 1 .* outside"),
        (
            lambda: make_head("pmm-vectors", "cpu")(observations=torch.full((1, 1, 2), math.nan)),
            "row 0 .* NaN",
        ),
        (lambda: make_head("pmm", "cpu")(observations=torch.zeros(1, 1)), "no observation model"),
        (
            lambda: make_head("pmm", "cpu").loss(
                torch.zeros(1, 1, WIDTH), torch.zeros(1, 1), generative_weight=1
            ),
            "no law for its observations",
        ),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
