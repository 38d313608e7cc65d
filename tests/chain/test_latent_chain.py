"""LatentChain against the table of every path of states."""

from collections import Counter, defaultdict
from math import exp, inf, log

import pytest
import torch
from enumeration import Enumerated, leaves, random_scores
from torch.testing import assert_close

from pmmtorch.chain import Chain, LatentChain, tag_paths

SHAPES = [(2, 2), (3, 2), (2, 3), (3, 1), (1, 3)]  # tags, latent values


def case(seed, **options):
    K, U = SHAPES[seed % len(SHAPES)]
    options = {"T": 4, "scale": 1.5, "forbid": 0.3 * (seed % 2), "dtype": torch.float64} | options
    return random_scores(seed, K=K * U, **options), K, U


def tag_laws(oracle, U):
    """For each row, the probability of each tag sequence."""
    laws = []
    for paths, score in oracle.rows:
        laws.append(defaultdict(float))
        for path, prob in zip((paths // U).tolist(), score.softmax(0).tolist(), strict=True):
            laws[-1][tuple(path)] += prob
    return [dict(law) for law in laws]


def live_tags(tags):
    return tuple(tags[tags != -100].tolist())


def entropy(law):
    return -sum(p * log(p) for p in law.values() if p)


def conditional_entropy(pairs):
    """H(second | first), from ((first, second), probability) items."""
    joint, first = Counter(), Counter()
    for pair, prob in pairs:
        joint[pair] += prob
        first[pair[0]] += prob
    return entropy(joint) - entropy(first)


@pytest.mark.parametrize("seed", range(10))
def test_likelihood_and_its_gradients(seed, backend):
    scores, K, U = case(seed)
    ours, theirs = leaves(scores, backend), leaves(scores)
    chain, oracle = LatentChain(Chain(**ours), U), Enumerated(**theirs)
    torch.manual_seed(seed)
    tags = chain.sample().cpu()
    tags[0, 1:3] = -100
    expected = []
    for (paths, score), gold, live in zip(oracle.rows, tags, oracle.live, strict=True):
        agrees = ((paths // U == gold[live]) | (gold[live] == -100)).all(1)
        expected.append(score.log_softmax(0)[agrees].logsumexp(0))
    expected, tags = torch.stack(expected), tags.to(backend)
    assert_close(chain.log_prob(tags).cpu(), expected)
    loss = chain.loss(tags, generative_weight=0.3)
    wanted = -(expected + 0.3 * oracle.log_partition()).sum() / max(sum(map(len, oracle.live)), 1)
    assert_close(loss.cpu(), wanted)
    loss.backward()
    wanted.backward()
    for name in ("emissions", "transitions", "start", "end"):
        if ours[name] is not None:
            assert_close(ours[name].grad.cpu(), theirs[name].grad)


@pytest.mark.parametrize("seed", range(10))
def test_marginals_filter_and_restrict(seed):
    scores, K, U = case(seed)
    chain, oracle = LatentChain(Chain(**scores), U), Enumerated(**scores)
    owner = torch.eye(K).double().repeat_interleave(U, 0)
    assert_close(chain.marginals(), oracle.marginals() @ owner)
    assert_close(chain.filtered(), oracle.filtered() @ owner)
    assert_close(chain.pair_marginals(), owner.T @ oracle.pair_marginals() @ owner)
    assert_close(chain.viterbi(), oracle.viterbi().where(~chain.mask, oracle.viterbi() // U))

    allowed = torch.rand(3, 4, K, generator=torch.Generator().manual_seed(seed)) < 0.7
    kept = (chain.restrict(allowed).log_partition() - chain.log_partition()).exp()
    for row, law in enumerate(tag_laws(oracle, U)):
        table = allowed[row, oracle.live[row]]
        mass = sum(p for tags, p in law.items() if all(table[t, tag] for t, tag in enumerate(tags)))
        assert kept[row].item() == pytest.approx(mass)


@pytest.mark.parametrize("seed", range(20))
def test_decoding_gets_the_most_tags_right_among_possible_sequences(seed):
    scores, _, U = case(seed, forbid=0.5)
    laws = tag_laws(Enumerated(**scores), U)
    for decoded, law in zip(LatentChain(Chain(**scores), U).decode(), laws, strict=True):
        right = {x: sum(p * sum(map(int.__eq__, x, other)) for other, p in law.items()) for x in law}
        assert right[live_tags(decoded)] == pytest.approx(max(right.values()))


def test_decoding_keeps_to_a_scheme_that_the_likeliest_tags_break():
    # O, B, I. The paths O O, O B and B I have probabilities 0.3, 0.3 and 0.4: tag by tag, O I wins.
    moves = torch.tensor([[0.3, 0.3, 0], [0, 0, 0.4], [0, 0, 0]]).log()
    moves = moves.repeat_interleave(2, 0).repeat_interleave(2, 1)
    chain = LatentChain(Chain(torch.zeros(1, 2, 6), moves), 2)
    assert chain.marginals().argmax(2).tolist() == [[0, 2]]
    assert chain.decode().tolist() in ([[0, 0]], [[0, 1]])


@pytest.mark.parametrize("beam", [1, 3, 100])
def test_search_scores_exactly_and_certifies_only_true_ranks(beam):
    verdicts = Counter()
    for seed in range(30):
        scores, _, U = case(seed, scale=1.0)
        found = LatentChain(Chain(**scores), U).search(beam, beam)
        for row, law in enumerate(tag_laws(Enumerated(**scores), U)):
            ranked = sorted(law.values(), reverse=True) + [0] * beam
            probs = found.log_probs[:, row].exp().tolist()
            sequences = [live_tags(tags) for tags, p in zip(found.tags[:, row], probs, strict=True) if p]
            assert len(set(sequences)) == len(sequences) == min(beam, len(law))
            assert probs[: len(sequences)] == pytest.approx([law[tags] for tags in sequences])
            assert set(found.tags[len(sequences) :, row].flatten().tolist()) <= {-1, -100}
            assert found.certified[0, row] or probs[0] < 1 - sum(probs)
            for rank, certified in enumerate(found.certified[:, row].tolist()):
                verdicts[certified, probs[rank] == pytest.approx(ranked[rank])] += 1
    assert verdicts[True, True] and not verdicts[True, False]
    assert bool(verdicts[False, False]) == (beam < 100)


def test_rows_that_a_narrow_beam_leaves_in_doubt_get_the_full_one():
    scores = random_scores(0, B=20, T=5, K=6, scale=0.3, per_position=True, dtype=torch.float64)
    chain = LatentChain(Chain(**scores), 2)
    assert 0 < chain.search(beam=6).certified.sum() < 20
    found = chain.search(beam=243)
    best = [max(law, key=law.get) for law in tag_laws(Enumerated(**scores), 2)]
    assert found.certified.all() and list(map(live_tags, found.tags[0])) == best


@pytest.mark.parametrize("scale", [1, 30, 3000])
def test_search_is_exact_on_long_chains_with_large_scores(scale):
    scores = random_scores(1, B=6, T=30, K=12, scale=scale, forbid=0.2, dtype=torch.float64)
    states = Chain(**scores)
    found = LatentChain(states, 1).search(5, beam=500)
    assert_close(found.log_probs, states.topk(5)[1])
    chain = LatentChain(states, 3)
    for tags, log_probs, _ in zip(*chain.search(4), strict=True):
        exists = log_probs > -inf
        assert_close(log_probs[exists], chain.log_prob(tags.clamp(min=0))[exists])


def test_search_finds_tags_that_the_best_joint_path_misses():
    chain = LatentChain(Chain(torch.tensor([[[0.4, 0, 0.3, 0.3]]]).log(), torch.zeros(4, 4)), 2)
    tags, log_probs, certified = chain.search()
    assert (chain.viterbi().item(), tags.item(), certified.item()) == (0, 1, True)
    assert exp(log_probs.item()) == pytest.approx(0.6)


@pytest.mark.parametrize("seed", range(10))
def test_entropies(seed, monkeypatch):
    monkeypatch.setattr(tag_paths, "_PAIRS_AT_ONCE", 100)
    scores, _, U = case(seed)
    chain, oracle = LatentChain(Chain(**scores), U), Enumerated(**scores)
    assert_close(chain.joint_entropy(), oracle.entropy())
    lower, upper = chain.entropy_bounds()
    mean, error = chain.entropy_estimate(4000, torch.Generator().manual_seed(seed))
    for row, law in enumerate(tag_laws(oracle, U)):
        paths, score = oracle.rows[row]
        table = [([0, *z], p) for z, p in zip(paths.tolist(), score.softmax(0).tolist(), strict=True)]
        after_state, after_tag = (
            sum(
                conditional_entropy(((z[t] // divisor, z[t + 1] // U), p) for z, p in table)
                for t in range(paths.shape[1])
            )
            for divisor in (1, U)
        )
        exact = entropy(law)
        assert lower[row].item() == pytest.approx(after_state, abs=1e-9)
        assert upper[row].item() == pytest.approx(min(after_tag, oracle.entropy()[row].item()), abs=1e-9)
        assert lower[row] - 1e-9 <= exact <= upper[row] + 1e-9
        spread = sum(p * (log(p) + exact) ** 2 for p in law.values()) ** 0.5 / 4000**0.5
        assert abs(mean[row] - exact) <= 5 * spread + 1e-9  # A false alarm once in a million rows.
        assert error[row].item() == pytest.approx(spread, rel=0.3, abs=1e-9)


@pytest.mark.parametrize("per_position", [False, True])
def test_the_gradients_of_the_bounds(per_position):
    scores = random_scores(0, B=2, T=3, K=4, per_position=per_position, dtype=torch.float64)

    def bounds(emissions, transitions):
        states = Chain(**scores | {"emissions": emissions, "transitions": transitions})
        return LatentChain(states, 2).entropy_bounds()

    inputs = [scores[name].requires_grad_() for name in ("emissions", "transitions")]
    assert torch.autograd.gradcheck(bounds, inputs, fast_mode=True)


def test_bounds_have_finite_gradients_where_moves_are_forbidden():
    scores, _, U = case(1)
    scores = leaves(scores)
    sum(LatentChain(Chain(**scores), U).entropy_bounds()).sum().backward()
    assert scores["emissions"].grad.isfinite().all() and scores["emissions"].grad.any()


def test_samples_follow_the_law_of_the_tags():
    scores, _, U = case(1)
    drawn = LatentChain(Chain(**scores), U).sample((4000,), torch.Generator().manual_seed(0))
    for row, law in enumerate(tag_laws(Enumerated(**scores), U)):
        counts = Counter(map(live_tags, drawn[:, row]))
        assert set(counts) <= set(law)
        assert max(abs(counts[tags] / 4000 - p) for tags, p in law.items()) < 0.04  # Five deviations.


@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (2, 3)])
def test_empty_batches_and_rows(shape):
    chain = LatentChain(Chain(torch.zeros(*shape, 4), torch.zeros(4, 4), mask=torch.zeros(shape)), 2)
    nothing = torch.full(shape, -100)
    assert chain.loss(nothing) == 0 and chain.decode().equal(nothing)
    assert chain.search().tags[0].equal(nothing) and chain.search().certified.all()
    assert not any(value.any() for value in (*chain.entropy_bounds(), *chain.entropy_estimate(2)))


def test_a_long_float32_chain_keeps_a_small_log_probability():
    emissions = torch.tensor([30.0, 30, 10, 10]).expand(1, 20_000, 4)
    chain = LatentChain(Chain(emissions, torch.zeros(4, 4)), 2)
    log_prob = chain.log_prob(torch.zeros(1, 20_000, dtype=torch.int64))
    assert log_prob.dtype == torch.float32
    assert log_prob.item() == pytest.approx(-20_000 * exp(-20), rel=0.01)
    assert 0 <= chain.loss(torch.zeros(1, 20_000, dtype=torch.int64)) < 30 * 2**-23


def test_bad_input_is_named():
    states = Chain(torch.tensor([0, 0, -inf, -inf]).expand(2, 3, 4), torch.zeros(4, 4))
    chain, tags = LatentChain(states, 2), torch.tensor([[0, 0, 0], [0, 1, 0]])
    assert chain.log_prob(tags).tolist() == [0, -inf]
    for problem, call in {
        "not a multiple": lambda: LatentChain(states, 3),
        "whole number": lambda: LatentChain(states, 0),
        "row 1: the gold tags are forbidden": lambda: chain.loss(tags),
        r"row 1: tag 2 at position 1 is not in 0\.\.1": lambda: chain.log_prob(2 * tags),
        r"\[2, 3, 2\]": lambda: chain.restrict(torch.ones(2, 3, 4)),
        "row 0: no legal path": lambda: chain.restrict(torch.zeros(2, 3, 2)).search(),
        "k and beam must be whole numbers": lambda: chain.search(10**9),
        "entropy_bounds": chain.entropy,
        r"search\(3\)": lambda: chain.topk(3),
        "KL": lambda: chain.kl(chain),
    }.items():
        with pytest.raises(ValueError, match=problem):
            call()
