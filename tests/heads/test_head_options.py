"""Heads with latent states, with durations, and without a stop."""

import itertools

import pytest
import torch
from head_cases import BIOES, IOB2, WIDTH, make_inputs, path_scores, shake
from torch.testing import assert_close

from pmmtorch import CRF, HMM, MEMM, PMC, PMM, nets
from pmmtorch.chain import LatentChain, SemiMarkovChain
from pmmtorch.equivalence import to_generative
from pmmtorch.heads import Head
from pmmtorch.labels import find_break

LATENT, DURATIONS = {"num_latent": 2}, {"max_duration": 2}
CASES = {
    "crf": lambda labels, **options: CRF(WIDTH, labels, **options),
    "crf-scores": lambda labels, **options: CRF(None, labels, **options),
    "crf-neural": lambda labels, **options: CRF(None, labels, transitions="neural", **options),
    "memm": lambda labels, **options: MEMM(None, labels, **options),
    "hmm": lambda labels, **options: HMM(None, labels, **options),
    "pmc": lambda labels, **options: PMC(None, labels, hidden_size=6, **options),
    "pmm": lambda labels, **options: PMM(WIDTH, labels, hidden_size=6, **options),
    "hmm-ids": lambda labels, **options: generative(HMM, labels, nets.Categorical(4), **options),
    "pmc-ids": lambda labels, **options: generative(PMC, labels, nets.Categorical(4), **options),
    "pmm-vectors": lambda labels, **options: generative(PMM, labels, nets.Gaussian(2), **options),
}
DISCRIMINATIVE = [case for case in CASES if not case.endswith(("ids", "vectors"))]
both_options = pytest.mark.parametrize("options", [LATENT, DURATIONS], ids=["latent", "durations"])


def generative(kind, labels, model, **options):
    return kind(
        None, labels, observation_model=model, **options, **({} if kind is HMM else {"hidden_size": 6})
    )


def sequences(size, length):
    return torch.tensor(list(itertools.product(range(size), repeat=length)))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@both_options
@pytest.mark.parametrize("case", CASES)
def test_exactly_the_legal_tag_sequences_share_the_probability(case, options):
    head, paths = shake(CASES[case](BIOES, **options)).double(), sequences(5, 3)
    inputs = {name: x.expand(len(paths), *x.shape[1:]) for name, x in make_inputs(head, 1, 3).items()}
    chain = head(**inputs)
    assert type(chain) is (LatentChain if options is LATENT else SemiMarkovChain)
    probs = chain.log_prob(paths).exp()
    assert probs.sum().item() == pytest.approx(1)
    assert (probs > 0).tolist() == [not find_break(tags, "BIOES") for tags in head.labels.decode(paths)]
    assert_close(chain.marginals()[0], torch.einsum("p,ptk->tk", probs, torch.eye(5).double()[paths]))


@both_options
@pytest.mark.parametrize("case", CASES)
def test_a_masked_row_is_its_compacted_self_and_trains_every_weight(case, options):
    head = shake(CASES[case](IOB2, **options)).double()
    inputs, mask = make_inputs(head, 1, 6), torch.tensor([[0, 1, 1, 0, 1, 1]]).bool()
    tags = torch.tensor([[7, 1, 2, 7, -100, 0]])
    loss = head.loss(tags=tags, mask=mask, **inputs)
    assert_close(loss, head.loss(tags=tags[:, mask[0]], **{n: x[:, mask[0]] for n, x in inputs.items()}))
    loss.backward()
    assert all(weight.grad.isfinite().all() for weight in head.parameters())


@pytest.mark.parametrize("options", [{}, LATENT, DURATIONS, {"max_duration": 1}], ids=str)
@pytest.mark.parametrize("kind", [HMM, PMC, PMM])
def test_without_a_stop_each_length_sums_to_one(kind, options):
    head = shake(generative(kind, IOB2, nets.Categorical(2), stop=False, **options)).double()
    for length in (1, 2, 5):
        total = head(observations=sequences(2, length)).log_partition().exp().sum()
        assert total.item() == pytest.approx(1)


@pytest.mark.parametrize("options", [LATENT, DURATIONS, {"max_duration": 1}], ids=str)
@pytest.mark.parametrize("labels", [IOB2, BIOES], ids=["IOB2", "BIOES"])
@pytest.mark.parametrize("kind", [HMM, PMC, PMM])
def test_tags_words_and_lengths_sum_to_one(kind, labels, options):
    head = shake(generative(kind, labels, nets.Categorical(2), **options), 0.2).double()
    size = head.num_states + 1
    with torch.no_grad():  # Short sentences, so that those of up to 10 words hold nearly all the mass.
        logits = (head.transitions.weight if kind is HMM else head.transition_network.pair.bias).view(
            size, size
        )
        logits[:, -1] += 6
        logits[:, head.num_latent * 3 :] += 5 * (labels is BIOES)
        if head.max_duration:
            head.durations.tail.weight[:, 1] += 2
        masses = [head(observations=sequences(2, n)).log_partition().exp().sum().item() for n in range(1, 11)]
    assert 1 - 1e-5 < sum(masses) < 1 + 1e-9 and sum(masses[1:]) > 0.01


def test_a_generative_head_draws_each_run_from_its_law_of_durations():
    head = shake(generative(HMM, 2, nets.Categorical(1), max_duration=3)).double()
    lengths, tail = head.durations.lengths.weight.softmax(1), head.durations.tail.weight.softmax(1)
    moves = head.transitions.weight.exp() * (1 - torch.eye(3))
    moves = moves / moves.sum(1, keepdim=True)
    tags = torch.tensor([[0, 0, 1, 1, 1, 1, 1]])
    long_run = lengths[1, 2] * tail[1, 0] ** 2 * tail[1, 1]
    expected = moves[2, 0] * lengths[0, 1] * moves[0, 1] * long_run * moves[1, 2]
    assert_close(head.loss(tags=tags, observations=0 * tags, reduction="sum"), -expected.log())


@pytest.mark.parametrize("case", CASES)
def test_the_states_of_a_tag_differ_from_the_start(case):
    head = CASES[case](IOB2, **LATENT)
    states = head(**make_inputs(head, 4, 5)).chain.marginals()
    assert (states[..., ::2] - states[..., 1::2]).abs().amax((0, 1)).min() > 1e-3


def test_latent_states_learn_to_emit_differently():
    """One tag has two far-apart modes, and the other lies between them."""
    tags = torch.randint(2, (16, 20))
    signal = (4 * tags * (2 * torch.randint(2, (16, 20)) - 1) + 0.3 * torch.randn(16, 20))[..., None]
    losses = []
    for num_latent in (1, 3):
        head = generative(HMM, 2, nets.Gaussian(1), num_latent=num_latent)
        optimizer = torch.optim.Adam(head.parameters(), 0.1)
        for _ in range(200):
            optimizer.zero_grad()
            (loss := head.loss(tags=tags, observations=signal)).backward()
            optimizer.step()
        losses.append(loss.item())
    assert losses[1] < losses[0] - 0.7  # The true law gains (log(4 / 0.3) + 1/2 - 1/2 - log 2) / 2 = 0.95.


@pytest.mark.parametrize("case", DISCRIMINATIVE)
def test_a_hidden_crf_becomes_a_triplet_pmm(case):
    head = shake(CASES[case](IOB2, **LATENT)).double()
    twin, features = to_generative(head), make_inputs(head, 1, 3)["features"]
    ours, theirs = twin(features), head(features)
    assert twin.is_generative and twin.num_latent == 2
    assert_close(ours.pair_marginals(), theirs.pair_marginals())
    assert_close(ours.filtered(), theirs.filtered())
    tags = theirs.sample()
    assert_close(ours.log_prob(tags), theirs.log_prob(tags))
    assert_close(twin.loss(features, tags, reduction="none"), -ours.log_prob(tags) - ours.log_partition())

    # Each state's step is a law once the features' own density is set apart: what it lacks is rejected.
    states = ours.chain
    rows = (states.transitions + states.emissions[:, :, None]).logsumexp(3)[:, 1:].exp()
    assert rows.amax(2)[0].tolist() == pytest.approx([0.95, 0.95])
    assert (states.start + states.emissions[:, 0]).logsumexp(1).item() == pytest.approx(0)
    assert states.end.max().exp().item() == pytest.approx(0.05)
    log_r = torch.distributions.Normal(0, 1).log_prob(features).sum()
    scores = torch.tensor(list(path_scores(states).values()), dtype=torch.float64)
    assert ours.log_partition().item() == pytest.approx((scores.logsumexp(0) + log_r).item())


def test_a_latent_loss_compiles_to_one_graph():
    head, features, tags = CRF(WIDTH, IOB2, **LATENT), torch.randn(2, 3, WIDTH), torch.tensor([[1, 2, 0]] * 2)
    compiled = torch.compile(head.loss, fullgraph=True, backend="aot_eager")
    assert_close(compiled(features, tags), head.loss(features, tags))


def test_bad_options_are_named():
    for problem, call in {
        "num_latent must be a whole number": lambda: CRF(4, 3, num_latent=0),
        "max_duration must be a positive": lambda: MEMM(4, 3, max_duration=2.5),
        "at most 10000": lambda: HMM(4, 3, num_latent=10**9),
        "not both": lambda: PMM(4, 3, **LATENT, **DURATIONS),
        "needs its stop": lambda: generative(HMM, BIOES, nets.Categorical(2), stop=False),
        "never ends": lambda: generative(HMM, 1, nets.Categorical(2), stop=False, **DURATIONS),
        "is not converted": lambda: to_generative(CRF(4, 3, **DURATIONS)),
        r"\[B,T,6\]": lambda: CRF(4, 3, emission_network=torch.nn.Linear(4, 1), **LATENT)(
            torch.ones(1, 2, 4)
        ),
    }.items():
        with pytest.raises(ValueError, match=problem):
            call()
    with pytest.raises(TypeError, match="abstract"):
        Head(4, 3, None)
