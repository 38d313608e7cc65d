"""Each head is the model that its name says: normalised where it should be, reading only what it may."""

import itertools
import math

import pytest
import torch
from head_cases import BIOES, IOB2, SYMBOLS, WIDTH, make_head, make_inputs, path_scores, shake, total
from torch import nn
from torch.testing import assert_close

from pmmtorch import CRF, HMM, PMC, PMM, Chain, check_causal, nets, word_mask


def all_sequences(length, device):
    return torch.tensor(list(itertools.product(range(SYMBOLS), repeat=length)), device=device)


@pytest.mark.parametrize("labels", [2, IOB2, BIOES], ids=["free", "IOB2", "BIOES"])
@pytest.mark.parametrize("case", ["hmm-ids", "pmc-ids", "pmm-ids", "pmm-ids-features"])
def test_generative_heads_sum_to_one_over_tags_words_and_lengths(case, labels, device):
    head = make_head(case, device, labels)
    table = torch.randn(SYMBOLS, WIDTH, dtype=torch.float64, device=device)

    def chain(length):
        y = all_sequences(length, device)
        return head(table[y].cumsum(1) if head.input_size else None, observations=y)

    finished, unfinished = 0.0, []
    for length in range(1, 6):
        full = chain(length)
        # Without its stop, a chain weighs all the sequences that are at least this long.
        unfinished.append(
            Chain(full.emissions, full.transitions, full.start).log_partition().exp().sum().item()
        )
        assert finished + unfinished[-1] == pytest.approx(1, abs=1e-12)
        finished += full.log_partition().exp().sum().item()
    assert unfinished[-1] < unfinished[-2] < 1


def test_large_vocabularies_are_normalised_too(device):
    head = shake(PMC(None, 3, observation_model=nets.Categorical(2000), hidden_size=4)).to(device).double()
    ids, context = torch.arange(2000, device=device)[None], torch.randn(1, 1, 4).to(device).double()
    totals = head.observation_model.log_prob(ids, context).exp().sum(1)
    assert_close(totals, totals.new_ones(1, 4, 3))


def test_gaussian_pmm_is_a_density(device):
    torch.manual_seed(0)
    head = shake(PMM(None, 2, observation_model=nets.Gaussian(1), hidden_size=4), 0.3).to(device).double()
    grid = torch.linspace(-20, 20, 161, dtype=torch.float64, device=device)
    single, pairs = (
        head(observations=grid[:, None, None]),
        head(observations=torch.cartesian_prod(grid, grid)[..., None]),
    )
    longer = Chain(pairs.emissions, pairs.transitions, pairs.start).log_partition().exp().sum() / 16
    assert (single.log_partition().exp().sum() / 4 + longer).item() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("length", [1, 3])
def test_memm_is_normalised_at_every_step(length, device):
    head = make_head("memm", device)
    assert total(path_scores(head(**make_inputs(head, 1, length)))) == pytest.approx(1)


@pytest.mark.parametrize(
    ("case", "name", "step_reads", "moves_read"),
    [
        ("crf", "features", {3}, set()),
        ("crf-neural", "features", {3}, {3}),
        ("memm", "features", {3}, {3}),
        ("hmm", "features", {3}, set()),
        ("pmc", "features", {2, 3}, {2, 3}),
        ("pmm", "features", {0, 1, 2, 3}, {0, 1, 2, 3}),
        ("hmm-ids", "observations", {3}, set()),
        ("pmc-ids", "observations", {2, 3}, {2, 3}),
        ("pmm-ids", "observations", {0, 1, 2, 3}, {0, 1, 2, 3}),
        ("pmm-ids-features", "features", {0, 1, 2}, {0, 1, 2}),
    ],
)
def test_a_step_reads_what_its_family_may(case, name, step_reads, moves_read, device):
    head = make_head(case, device, labels=3)
    inputs = make_inputs(head, 1, 6)

    def step(inputs):
        chain = head(**inputs)
        moves = chain.transitions.expand(1, 6, 3, 3)[0, 3]
        return torch.stack([moves + chain.emissions[0, 3], moves])

    changes = []
    for position in range(6):
        changed = inputs[name].clone()
        changed[0, position] = (changed[0, position] + 1) % SYMBOLS
        changes.append((step(inputs | {name: changed}) - step(inputs)).abs().amax((1, 2)) > 1e-12)
    assert {t for t in range(6) if changes[t][0]} == step_reads
    assert {t for t in range(6) if changes[t][1]} == moves_read


def test_discriminative_hmm_has_the_posterior_of_the_generative_one(device):
    generative = make_head("hmm-ids", device)
    words = generative.observation_model.law.base.weight.log_softmax(0)
    head = HMM(None, IOB2).to(device).double()
    head.transitions, head.prior = generative.transitions, shake(head.prior)
    y = torch.tensor([[0, 3, 1, 1]], device=device)
    posterior = (words + head.prior.weight).log_softmax(1)[y]  # Bayes's rule
    assert_close(head(posterior).marginals(), generative(observations=y).marginals())


def test_generative_pmm_learns_a_long_range_rule_inside_a_plain_module(device):
    """The tag says whether a word repeats the one two places back, which no HMM or PMC can see."""

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = PMM(None, 2, observation_model=nets.Categorical(2), hidden_size=16)

        def forward(self, y, tags):
            return self.head.loss(tags=tags, observations=y)

    def draw(count):
        y = torch.randint(2, (count, 6), device=device)
        return y, nn.functional.pad((y[:, 2:] == y[:, :-2]).long(), (2, 0))

    torch.manual_seed(0)
    model = Model().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(500):
        optimizer.zero_grad()
        model(*draw(32)).backward()
        optimizer.step()
    y, tags = draw(200)
    assert (model.head(observations=y).viterbi() == tags).float().mean() > 0.95


class Poisson(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_rates = nn.Parameter(torch.tensor([0.0, 1.5]))

    def log_prob(self, observations, context):
        return torch.distributions.Poisson(self.log_rates.exp()).log_prob(observations[..., None])


def test_an_observation_model_needs_one_method():
    counts = torch.arange(40.0)[:, None]
    for head, features in [
        (HMM(None, 2, observation_model=Poisson()), None),
        (PMC(1, 2, observation_model=Poisson()), counts[..., None]),
    ]:
        chain = head(features, observations=counts)
        assert Chain(
            chain.emissions, chain.transitions, chain.start
        ).log_partition().exp().sum().item() == pytest.approx(1, abs=1e-5)
        assert "observation_model.log_rates" in dict(head.named_parameters())
    with pytest.raises(ValueError, match="nothing to build a context from"):
        PMM(None, 2, observation_model=Poisson())


def test_own_networks_supply_the_scores():
    emit, move, features = nn.Linear(WIDTH, 3), nn.Linear(WIDTH, 9), torch.randn(2, 4, WIDTH)
    chain = CRF(WIDTH, 3, emission_network=emit, transition_network=move)(features)
    assert_close(chain.emissions, emit(features))
    assert_close(chain.transitions, move(features).reshape(2, 4, 3, 3))
    with pytest.raises(ValueError, match=r"transition network must return \[B,T,3,3\]"):
        CRF(WIDTH, 3, transition_network=emit)(features)


def test_check_causal():
    torch.manual_seed(0)
    vectors, ids = torch.randn(2, 6, 3), torch.randint(5, (2, 6))
    causal = nn.Sequential(nn.Embedding(5, 3), nn.Dropout(0.5), nn.LSTM(3, 4, batch_first=True))
    assert check_causal(causal, ids)
    assert causal[1].training
    assert check_causal(PMM(3, 2), vectors)
    assert check_causal(lambda x: nn.functional.pad(x, (0, 0, 0, 1))[:, 1:], vectors, look_ahead=1)
    for encoder in (
        nn.LSTM(3, 4, batch_first=True, bidirectional=True),
        lambda x: x - x.mean(1, keepdim=True),
    ):
        with pytest.raises(ValueError, match="sees the future: its output at position 0"):
            check_causal(encoder, vectors)
    with pytest.raises(ValueError, match="two different ids"):
        check_causal(causal, torch.zeros_like(ids))


def test_word_mask_makes_pieces_score_as_their_words():
    mask = word_mask([[None, 0, 0, 1, 2, 2, None], [None, 0, 0]])
    assert mask.int().tolist() == [[0, 1, 0, 1, 1, 0, 0], [0, 1, 0, 0, 0, 0, 0]]
    assert (
        word_mask([None, 0, 0, 1]).tolist()
        == word_mask(torch.tensor([-1, 0, 0, 1])).tolist()
        == word_mask(torch.tensor([[-1, 0, 0, 1]]).numpy())[0].tolist()
        == mask[0, :4].tolist()
    )
    head, pieces = shake(CRF(None, IOB2)), torch.randn(1, 7, 3)
    tags = torch.tensor([[-100, 1, -100, 2, 0, -100, -100]])
    scores = path_scores(head(pieces[:, [1, 3, 4]]))
    expected = math.log(total(scores)) - scores[1, 2, 0]
    assert head.loss(pieces, tags, mask[:1], reduction="sum").item() == pytest.approx(expected, rel=1e-5)
