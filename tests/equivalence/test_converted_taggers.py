import itertools
import math
from collections import Counter

import pytest
import torch
from torch import nn

from pmmtorch import Tagger
from pmmtorch.equivalence import NoEquivalent
from pmmtorch.tagger.unigrams import Unigrams

SENTENCES = [["a", "B", "a"], ["B", "a"], ["a"], ["a", "B"]]
TAGS = [["B-X", "E-X", "O"], ["S-X", "O"], ["O"], ["B-X", "E-X"]]
TEXT = [["a", "B", "unseen", "a", "", "B", "a"], ["B"], [], ["é", "a"]]


def window(width, look_ahead):
    return {"name": "window", "width": width, "look_ahead": look_ahead}


NEURAL = {"name": "crf", "transitions": "neural"}
CASES = {
    "simple crf": ("crf", window(0, 0), "hmm"),
    "softmax": ({"name": "crf", "transitions": "none"}, window(0, 0), "hmm"),
    "discriminative hmm": ("hmm", window(0, 0), "hmm"),
    "memm": ("memm", window(0, 0), "pmc"),
    "neural transitions": (NEURAL, window(0, 0), "pmc"),
    "pairwise crf": ("crf", window(1, 0), "pmc"),
    "discriminative pmc": ("pmc", window(0, 0), "pmc"),
    "pmc on pairs": ("pmc", window(1, 0), "pmm"),
    "discriminative pmm": ("pmm", window(0, 0), "pmm"),
    "causal crf": (NEURAL, {"name": "lstm"}, "pmm"),
    "window": ("crf", window(2, 2), "pmm"),
}


def make(head, encoder):
    torch.manual_seed(0)
    tagger = Tagger.build(SENTENCES, TAGS, head, encoder | {"hidden_size": 6, "embedding_size": 4})
    for parameter in tagger.parameters():
        nn.init.normal_(parameter, std=0.4)
    return tagger


@pytest.fixture(params=CASES)
def case(request):
    head, encoder, family = CASES[request.param]
    return make(head, encoder), family


def sentences_of(length):
    return [list(words) for words in itertools.product("aB", repeat=length)]


def test_the_twin_is_in_the_smallest_family_and_has_the_same_posterior(case, device):
    source, family = case
    twin = source.to(device).double().to_generative()
    assert twin.is_generative and twin.config["head"]["name"] == family
    assert source.training and not source.is_generative
    assert twin.predict(TEXT) == source.predict(TEXT)
    ours, theirs = twin.chain(TEXT), source.chain(TEXT)
    torch.testing.assert_close(ours.marginals(), theirs.marginals(), rtol=0, atol=1e-9)
    torch.testing.assert_close(ours.pair_marginals(), theirs.pair_marginals(), rtol=0, atol=1e-9)
    assert torch.allclose(ours.filtered(), theirs.filtered(), rtol=0, atol=1e-9) == (family != "hmm")


def test_the_twin_saves_loads_and_streams(case, tmp_path):
    source, words = case[0], TEXT[0]
    twin = source.to_generative()
    twin.save(tmp_path / "twin")
    loaded = Tagger.load(tmp_path / "twin")
    assert loaded.config == twin.config and loaded.to_generative() is loaded
    assert torch.equal(loaded.surprise([words]), twin.surprise([words]))
    stream = loaded.stream()
    steps = [stream.push(word) for word in words]
    assert [tag for step in steps for tag in step.committed] + stream.finish() == source.predict([words])[0]
    delay = source.look_ahead
    filtered = twin.chain([words]).filtered()[0, : len(words) - delay]
    torch.testing.assert_close(
        torch.stack([step.probs for step in steps[delay:]]), filtered, rtol=0, atol=1e-5
    )


def test_no_sentence_is_likelier_than_it_was_proposed(case):
    """For an HMM that holds of each length; with a reject symbol, of each sentence."""
    twin = case[0].double().to_generative(mean_length=2)
    total = 0.0
    for length in range(1, 7):
        sentences = sentences_of(length)
        log_q = twin.chain(sentences).log_partition()
        total += log_q.exp().sum().item()
        if case[1] != "hmm":
            proposed = [sum(map(twin.words.log_prob, words)) - length * math.log(2) for words in sentences]
            assert (log_q <= torch.tensor(proposed, dtype=torch.float64) + 1e-12).all()
    assert 0.01 < total < 1


@pytest.mark.parametrize("encoder", [window(0, 0), window(1, 2), {"name": "lstm"}])
def test_a_memm_keeps_the_law_that_it_was_given(encoder):
    """With nothing to reject, `q(words)` is `r(words)`, whatever the delay."""
    torch.manual_seed(0)
    twin = Tagger.build(SENTENCES, TAGS, "memm", encoder, scheme=None).double().to_generative(mean_length=4)
    for words in (["a"], ["B", "new", "a", "a"]):
        expected = sum(map(twin.words.log_prob, words)) + math.log(0.75 ** (len(words) - 1) * 0.25)
        assert twin.chain([words]).log_partition().item() == pytest.approx(expected, abs=1e-9)


def test_the_hmm_on_known_words_sums_to_one_over_all_lengths():
    twin = make("crf", window(0, 0)).double().to_generative(known_words_only=True, mean_length=1.1)
    masses = [twin.chain(sentences_of(n)).log_partition().exp().sum().item() for n in range(1, 13)]
    assert sum(masses) == pytest.approx(1, abs=1e-9)
    assert sum(n * mass for n, mass in enumerate(masses, 1)) == pytest.approx(1.1, abs=1e-6)
    assert twin.surprise([["a", "unseen"]]).item() == math.inf


@pytest.mark.parametrize("seed", range(8))
def test_the_hmm_is_found_for_transition_scores_that_are_far_apart(seed):
    source = make("crf", window(0, 0)).double()
    torch.manual_seed(seed)
    for table in (source.head.transitions, source.head.start, source.head.end):
        nn.init.normal_(table.weight, std=30)
    chain = source.to_generative(known_words_only=True).chain(TEXT[:1])
    assert (chain.transitions.exp().sum(1) + chain.end[0].exp()).tolist() == pytest.approx([1] * 4, abs=1e-9)
    torch.testing.assert_close(chain.marginals(), source.chain(TEXT[:1]).marginals(), rtol=0, atol=1e-9)


def test_the_open_hmm_leaves_unseen_words_no_more_than_their_share():
    source = make("crf", window(0, 0)).double()
    twin = source.to_generative()
    words = ["".join(letters) for size in range(9) for letters in itertools.product("aB", repeat=size)]
    chain = twin.chain([[word] for word in words])
    log_r = torch.tensor([twin.words.log_prob(word) for word in words], dtype=torch.float64)
    emitted = (chain.emissions[:, 0] + log_r[:, None]).exp().sum(0)
    shares = source.chain([[word] for word in words]).emissions[:, 0].softmax(1)
    known = 0.9 * (5 * shares[words.index("a")] + 3 * shares[words.index("B")]) / 8  # Unseen words get 0.1.
    torch.testing.assert_close(emitted, log_r.exp() @ shares / (known + 0.1))
    assert (emitted < 1).all()
    rows = chain.transitions.exp().sum(1) + chain.end[0].exp()
    assert [*rows.tolist(), chain.start[0].exp().sum().item()] == pytest.approx([1] * 5, abs=1e-9)


def test_the_word_law_sums_to_one_over_all_strings():
    law = Unigrams({"a": 3, "B": 1}, known_words_only=False)
    total = 0.0
    for size in range(60):  # Strings with as many of each letter are equally likely, the known ones aside.
        for a, b in itertools.product(range(size + 1), repeat=2):
            if (others := size - a - b) >= 0:
                ways = math.comb(size, a) * math.comb(size - a, b) * (0x110000 - 2) ** others
                total += math.exp(math.log(ways) + law.log_prob("a" * a + "B" * b + "?" * others))
    assert total == pytest.approx(1, abs=1e-9)


def test_the_hmm_on_known_words_samples_and_forecasts_its_own_law():
    source = make("crf", window(0, 0))
    twin = source.to_generative(known_words_only=True, mean_length=2)
    assert twin.predict(TEXT) == source.predict(TEXT)

    def probability(words):
        return math.exp(-twin.surprise([words]).item())

    for words in (["a"], ["B", "a", "a"]):
        product = twin.forecast(words).stop
        for position, word in enumerate(words):
            forecast = twin.forecast(words[:position])
            assert forecast.word_probs.sum().item() + forecast.stop == pytest.approx(1, abs=1e-5)
            product *= forecast.word_probs[forecast.words.index(word)].item()
        assert product == pytest.approx(probability(words), rel=1e-4)

    draws = Counter((tuple(one.words), tuple(one.tags)) for one in twin.sample(4000, seed=0))
    for (words, tags), count in draws.most_common(6):  # Five standard deviations: false alarms under 1e-5.
        posterior = twin.chain([words]).log_prob(twin.labels.encode([tags])).exp().item()
        expected = 4000 * probability(words) * posterior
        assert abs(count - expected) < 5 * math.sqrt(expected)


def test_a_twin_with_a_reject_symbol_does_not_write(case):
    twin = case[0].to_generative()
    for attempt in (twin.sample, lambda: twin.forecast(["a"]), twin.stream().forecast):
        with pytest.raises(ValueError, match="reject"):
            attempt()


def test_refusals():
    with pytest.raises(NoEquivalent, match="bidirectional.*distillation"):
        make("crf", {"name": "bilstm"}).to_generative()
    source = make("crf", {"name": "lstm"})
    with pytest.raises(ValueError, match="converts to a PMM"):
        source.to_generative(known_words_only=True)
    for tagger in (source, make("crf", window(0, 0))):
        with pytest.raises(ValueError, match="mean_length"):
            tagger.to_generative(mean_length=0.5)
    twin = source.to_generative()
    with pytest.raises(ValueError, match="already generative"):
        twin.to_generative(known_words_only=True)
    with pytest.raises(ValueError, match="train its source"):
        twin.loss(twin.encode(SENTENCES, TAGS).batch([0]))
