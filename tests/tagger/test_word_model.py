import itertools
import math
import random
from collections import Counter

import pytest
import torch
from tagger_cases import GENERATIVE, corpus, make_tagger, text, train
from torch.testing import assert_close

from pmmtorch import HMM, PMC, PMM, Chain, Tagger, nets
from pmmtorch.nets.layers import dropout, linear
from pmmtorch.vocabulary import Column, Lexicon, pattern


def spellings(alphabet, longest):
    return ["".join(letters) for n in range(longest + 1) for letters in itertools.product(alphabet, repeat=n)]


def shaken(head):
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in head.parameters():
            parameter += 0.5 * torch.randn_like(parameter)
    return head.double()


@pytest.mark.parametrize("kind", [HMM, PMC, PMM])
def test_the_word_law_sums_to_one_less_what_it_rejects(kind, device):
    """With one class and no suffix, only mixed case and foreign characters are rejected."""
    sentences = [["a", "ab"], ["a", "Ba", "b"], ["a", "ab", "BB"]] * 4
    tag_lists = [["X", "Y"], ["X", "X", "Y"], ["Y", "X", "X"]] * 4
    fitted = nets.WordModel.fit(sentences, tag_lists, frequent_words=0)
    words = nets.WordModel(Lexicon(fitted.lexicon.words, 0, [""], [], fitted.lexicon.characters))
    words.tagged_words = fitted.tagged_words
    head = shaken(kind(None, ["X", "Y"], observation_model=words)).to(device)
    model, context = (
        head.observation_model,
        None if kind is HMM else torch.randn(1, 1, 128).double().to(device),
    )
    model.shape_cases.weight.data[:, -2:] = -40  # No mixed case.
    forms = {case(word) for word in spellings("ab", 11) for case in (str, str.capitalize, str.upper)}
    rows = model.describe(sorted(forms)).to(device)
    totals = model.log_prob(model.prepare(rows[None]), context).exp().sum(1)
    assert ((totals > 0.97) & (totals <= 1 + 1e-6)).all()


@pytest.mark.parametrize("case", GENERATIVE)
def test_no_set_of_words_gets_more_than_all_the_mass(case):
    tagger = train(make_tagger(case, noise=0), *corpus())
    forms = {*tagger.word_model.known_words(), *spellings("aAdDbBo9:,ßİ", 3)}
    chain = tagger.chain([[form] for form in forms])
    assert 0.8 < Chain(chain.emissions, chain.transitions, chain.start).log_partition().exp().sum() <= 1


def test_shapes_treat_every_script_alike():
    words = ["b-52s", "...", "हिन्दी", "北京", "٤٢", "e\u0301", ""]
    assert [pattern(word) for word in words] == ["a-0a", ".", "a", "a", "0", "a", ""]


def test_the_spelling_law_is_normalised():
    model = make_tagger("hmm").word_model
    size = model.lexicon.num_characters
    assert_close(model.stem_law[1:].exp().reshape(size, size, -1).sum(1), torch.ones(size, 3))
    assert_close(model.suffix_law.exp().sum(0), torch.ones(3))


def test_a_large_alphabet_keeps_its_rare_characters_apart():
    letters = [chr(0x4E00 + number) for number in range(300)]
    pairs = [(first + last, "XY"[at % 2]) for at, first in enumerate(letters) for last in "abc"] * 20
    words = nets.WordModel.fit([[w] for w, _ in pairs], [[t] for _, t in pairs], frequent_words=0)
    model = HMM(None, ["X", "Y"], observation_model=words).observation_model
    by_previous = model.stem_law[1:].exp().reshape(Lexicon.MAX_PREVIOUS, -1, 2)
    assert_close(by_previous.sum(1), torch.ones(Lexicon.MAX_PREVIOUS, 2))
    unseen = model.terms(model.describe([first + "ab" for first in letters])).identity
    assert unseen.argmax(1).tolist() == [0, 1] * 150


@pytest.mark.parametrize(("is_telling", "low", "high"), [(True, 3, 9), (False, 0, 0.1)])
def test_suffixes_are_trusted_as_far_as_they_tell_the_tags_of_new_words(is_telling, low, high):
    """Each suffix has eight words. Their tags are the suffix's own, or drawn by chance."""
    rng, endings = random.Random(0), [chr(0x430 + number) for number in range(30)]
    pairs = [
        (stem + ending, "XY"[at % 2] if is_telling else rng.choice("XY"))
        for at, ending in enumerate(endings)
        for stem in "abcdefgh"
    ]
    words = nets.WordModel.fit([[w] for w, _ in pairs], [[t] for _, t in pairs])
    law = HMM(None, ["X", "Y"], observation_model=words).observation_model.suffix_law[1:]
    assert low < (law[:, 0] - law[:, 1]).abs().mean() < high


def test_the_case_reads_the_spelling_of_an_unseen_word():
    model = make_tagger("pmm").word_model
    terms, context = model.terms(model.describe(["Zzyzx", "Adada"])), torch.zeros(2, 8)
    case = model.within_class(terms, context) - terms.identity
    assert torch.equal(*terms.case_logits) and not torch.allclose(*case, atol=1e-4)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.999])
def test_dropout_drops_each_value_by_itself_and_keeps_the_mean(rate):
    """Each bound is 5 sigma, so false alarms are below 1e-5."""
    torch.manual_seed(0)
    values = torch.ones(99_999, 3, requires_grad=True)
    dropped = dropout(values.T, rate, training=True).T
    is_zero = (dropped == 0).double().flatten()
    for share, chance in ((is_zero.mean(), rate), ((is_zero[1::2] * is_zero[:-1:2]).mean(), rate**2)):
        assert abs(share - chance) < 5 * math.sqrt(chance * (1 - chance) / 150_000)
    assert dropped.max().item() == pytest.approx(1 / (1 - rate), rel=0.01)
    assert torch.equal(torch.autograd.grad(dropped.sum(), values)[0], dropped)


@pytest.mark.parametrize("word", ["ab", "Ba", "b"])
def test_training_leaves_a_word_out_of_its_own_counts(word):
    """It scores as it would in a model that had counted one such word fewer."""
    pairs = [("ab", "X"), ("ab", "X"), ("ab", "Y"), ("Ba", "Y"), ("ba", "X"), ("b", "Y"), ("aa", "Y")]
    words = nets.WordModel.fit([[w] for w, _ in pairs], [[tag] for _, tag in pairs])
    whole = shaken(HMM(None, ["X", "Y"], observation_model=words)).observation_model
    tag = next(tag for w, tag in pairs if w == word)
    words.tagged_words[word, tag] -= 1
    fewer = HMM(None, ["X", "Y"], observation_model=words).double().observation_model
    fewer.load_state_dict(
        dict(whole.named_parameters()) | {"stem_law": whole.stem_law, "suffix_law": whole.suffix_law},
        strict=False,
    )
    y, _ = words.encode([[word]])
    left_out = whole.log_prob(whole.prepare(y, torch.tensor([["XY".index(tag)]])), None)
    assert_close(left_out, fewer.log_prob(fewer.prepare(y), None))
    assert not torch.allclose(left_out, whole.log_prob(whole.prepare(y), None))


@pytest.mark.parametrize("kind", [HMM, PMC, PMM])
def test_one_word_model_serves_bare_heads_with_any_label_order(kind, device):
    sentences, tag_lists = corpus()
    words = nets.WordModel.fit(sentences, tag_lists)
    y, mask = (tensor.to(device) for tensor in words.encode(sentences))
    for labels in (["O", "B-PER", "I-PER"], ["I-PER", "O", "B-PER"]):
        head = kind(None, labels, observation_model=words).to(device)
        tags = head.labels.encode(tag_lists).to(device)
        head.loss(tags=tags, mask=mask, observations=y).backward()
        assert all(parameter.grad.isfinite().all() for parameter in head.parameters())
        assert (head(mask=mask, observations=y).viterbi() == tags)[mask].float().mean() > 0.7


def test_unlabelled_text_gives_plain_counts():
    words = nets.WordModel.fit([["a", "b"], ["a"]])
    counts = HMM(None, 4, observation_model=words).observation_model.counts
    assert counts[words.describe(["a"])[0, Column.WORD]].sum(0).tolist() == [0.5] * 4


@pytest.mark.parametrize("case", GENERATIVE)
@pytest.mark.parametrize("length", [0, 1, 4])
def test_forecast_is_a_ratio_of_prefix_probabilities(case, length, device):
    tagger, prefix = make_tagger(case).to(device, torch.float64), text(length)

    def begins(words):
        chain = tagger.chain([words])
        return Chain(chain.emissions, chain.transitions, chain.start).log_partition().exp().item()

    forecast = tagger.forecast(prefix)
    for word, prob in forecast.top_words(5):
        assert prob == pytest.approx(begins([*prefix, word]) / begins(prefix))
    assert forecast.stop == pytest.approx(
        math.exp(-tagger.surprise([prefix])) / begins(prefix) if prefix else 0, rel=1e-4
    )
    assert forecast.tags.sum().item() + forecast.stop == pytest.approx(1)
    assert forecast.other > 0


@pytest.mark.parametrize("case", ["hmm", "pmm"])
def test_samples_follow_the_model(case):
    """All words are frequent, so nearly nothing is rejected. Each bound is 5 sigma: false alarms are 1e-5."""
    sentences, tag_lists = [["a"], ["a", "b"], ["b", "b"]] * 10, [["O"], ["B-X", "I-X"], ["O", "B-X"]] * 10
    torch.manual_seed(0)
    tagger = train(Tagger.build(sentences, tag_lists, case), sentences, tag_lists, steps=150)
    samples = tagger.sample(600, seed=0)
    assert samples[:3] == tagger.sample(3, seed=0)
    seen = Counter((tuple(sample.words), tuple(sample.tags)) for sample in samples)
    for (words, tags), count in seen.most_common(4):
        chain = tagger.chain([words])
        prob = (chain.log_partition() + chain.log_prob(tagger.labels.encode([tags]))).exp().item()
        assert abs(count - 600 * prob) < 5 * math.sqrt(600 * prob * (1 - prob)) + 2
    assert {sample.is_complete for sample in tagger.sample(30, max_length=1, seed=0)} == {True, False}


def test_surprise_prefers_the_language_it_learned():
    tagger = train(make_tagger("pmm", noise=0), *corpus())
    usual, odd = tagger.surprise([["we", "met", "Ada"], ["Ada", "we", "Ada"]])
    assert 0 < usual < odd
    with pytest.raises(ValueError, match="sentence 0 is empty"):
        tagger.surprise([[]])


def test_a_discriminative_tagger_says_why_it_cannot_generate():
    tagger = make_tagger("memm-lstm")
    for call in (
        tagger.sample,
        lambda: tagger.forecast([]),
        lambda: tagger.surprise([["a"]]),
        tagger.stream().forecast,
    ):
        with pytest.raises(ValueError, match="no law of the words"):
            call()


@pytest.mark.parametrize("with_bias", [False, True])
def test_a_large_product_at_inference_is_the_plain_one(with_bias):
    torch.manual_seed(0)
    inputs, weight, bias = torch.randn(90, 7, 1, 150), torch.randn(150, 130).T, torch.randn(130)
    arguments = [inputs.transpose(0, 1), weight, *[bias] * with_bias]
    with torch.no_grad():
        found = linear(*arguments)
    expected = torch.nn.functional.linear(*(tensor.double() for tensor in arguments))
    torch.testing.assert_close(found.double(), expected, atol=1e-4, rtol=0)
