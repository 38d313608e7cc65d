"""Construction C on bare heads, with one-hot features as a small alphabet."""

import itertools
import math

import pytest
import torch
from torch import nn

import pmmtorch
from pmmtorch.equivalence import to_generative

HEADS = {
    "shared": pmmtorch.CRF,
    "neural": lambda *sizes: pmmtorch.CRF(*sizes, transitions="neural"),
    "softmax": lambda *sizes: pmmtorch.CRF(*sizes, transitions="none"),
    "memm": pmmtorch.MEMM,
    "hmm": pmmtorch.HMM,
    "pmc": lambda *sizes: pmmtorch.PMC(*sizes, hidden_size=4),
    "pmm": lambda *sizes: pmmtorch.PMM(*sizes, hidden_size=4),
}
LABELS = {"free": 2, "bioes": ["O", "B-X", "E-X"]}
R = [0.3, 0.7]


def make(name, labels):
    torch.manual_seed(0)
    head = HEADS[name](2, labels).double()
    for parameter in head.parameters():
        nn.init.normal_(parameter, std=0.7)
    return head


def symbol_law(features):
    return features @ torch.tensor(R, dtype=features.dtype).log()


def one_hot(symbols):
    return torch.eye(2, dtype=torch.float64)[list(symbols)][None]


def written_out(head, stop, limit):
    """Grow the rejection model's tree from the source's scores: its sentences, and where the rest goes."""
    size = len(head.labels)
    sentences, rejected, unfinished = {}, 0.0, 0.0
    frontier = {(): {(): 1.0}}
    while frontier:
        y, paths = frontier.popitem()
        steps = []
        for symbol in range(2):
            chain = head(one_hot((*y, symbol)))
            moves = chain.transitions if chain.transitions.dim() == 2 else chain.transitions[0, -1]
            phi = ((moves if y else chain.start) + chain.emissions[0, -1]).exp()
            steps.append(((1 - stop if y else 1) * R[symbol] * phi / phi.sum(1).max()).tolist())
        end = head(one_hot(y)).end[0].exp() if y else None
        for x, mass in paths.items():
            stops = stop * float(end[x[-1]] / end.max()) if y else 0.0
            left = 1 - stops
            sentences[x, y] = mass * stops
            for symbol, tag in itertools.product(range(2), range(size)):
                step = steps[symbol][x[-1] if x else 0][tag]
                left -= step
                if len(y) == limit:
                    unfinished += mass * step
                else:
                    frontier.setdefault((*y, symbol), {})[*x, tag] = mass * step
            assert left > -1e-12
            rejected += mass * left
    del sentences[(), ()]
    return sentences, rejected, unfinished


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("name", HEADS)
@torch.no_grad()
def test_the_twin_sums_to_one_with_its_reject_symbol(name, labels):
    head = make(name, labels)
    twin = to_generative(head, symbol_law, mean_length=4)
    sentences, rejected, unfinished = written_out(head, stop=0.25, limit=3)
    total = 0.0
    for length in (1, 2, 3):
        keys = [key for key in sentences if len(key[0]) == length]
        chain = twin(torch.cat([one_hot(y) for _, y in keys]))
        joint = (chain.log_prob(torch.tensor([x for x, _ in keys])) + chain.log_partition()).exp()
        assert joint.tolist() == pytest.approx([sentences[key] for key in keys], abs=1e-12)
        total += joint.sum().item()
    assert total + rejected + unfinished == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("name", HEADS)
def test_the_twin_keeps_the_posterior_and_the_filter_under_any_mask(name, labels, device):
    head = make(name, labels).to(device)
    twin = to_generative(head)
    mask = torch.tensor([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [0, 0, 0, 0, 0], [0, 0, 1, 0, 0]], device=device)
    features = torch.randn(4, 5, 2, dtype=torch.float64, device=device)
    features[mask == 0] = math.nan
    source, chain = head(features, mask), twin(mask=mask, observations=features)
    for query in ("marginals", "pair_marginals", "filtered", "entropy", "viterbi"):
        torch.testing.assert_close(getattr(chain, query)(), getattr(source, query)(), rtol=0, atol=1e-9)
    alone = [twin(row[live == 1][None]).log_partition() for row, live in zip(features, mask, strict=True)]
    torch.testing.assert_close(chain.log_partition(), torch.cat(alone))
    twin.loss(features, source.viterbi(), mask).backward()
    assert all(parameter.grad.isfinite().all() for parameter in twin.parameters())


def test_the_default_law_is_a_density():
    twin = to_generative(pmmtorch.MEMM(1, 3).double(), mean_length=4)
    grid = torch.linspace(-9, 9, 361, dtype=torch.float64)
    mass = torch.trapezoid(twin(grid.reshape(-1, 1, 1)).log_partition().exp(), grid)
    assert mass.item() == pytest.approx(0.25)  # A MEMM rejects nothing, so this is the chance of length 1.


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
def test_the_loss_and_restrictions_count_the_law(reduction):
    twin = to_generative(make("shared", 3))
    features, tags = torch.randn(2, 4, 2, dtype=torch.float64), torch.randint(3, (2, 4))
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]])
    chain = twin(features, mask)
    joint = chain.log_prob(tags) + chain.log_partition()
    torch.testing.assert_close(chain.restrict(nn.functional.one_hot(tags, 3)).log_partition(), joint)
    expected = {"none": joint, "sum": joint.sum(), "mean": joint.mean(), "token_mean": joint.sum() / 6}
    torch.testing.assert_close(twin.loss(features, tags, mask, reduction=reduction), -expected[reduction])


def test_a_tiny_density_and_a_favoured_illegal_tag_cost_no_precision():
    head = pmmtorch.CRF(None, ["O", "B-X", "I-X"])
    scores = torch.randn(1, 6, 3, generator=torch.Generator().manual_seed(0))
    scores[0, 0, 2] = 1e6
    chain = to_generative(head)(scores)
    assert -math.inf < chain.log_partition() < -1e11
    torch.testing.assert_close(chain.marginals(), head(scores).marginals(), rtol=0, atol=1e-6)


def test_bad_input():
    head, features = pmmtorch.CRF(2, 3), torch.zeros(1, 4, 2)
    twin = to_generative(head)
    assert to_generative(twin) is twin
    with pytest.raises(TypeError, match="expected a head"):
        to_generative(nn.Linear(2, 3))
    with pytest.raises(ValueError, match="mean_length"):
        to_generative(head, mean_length=1)
    with pytest.raises(ValueError, match=r"law must return \[B,T\]"):
        to_generative(head, law=lambda features: features)(features)
    with pytest.raises(ValueError, match="one or the other"):
        twin(features, observations=features)
