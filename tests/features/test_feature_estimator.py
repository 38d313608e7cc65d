"""The feature CRF as users meet it: scikit-learn's tools, tag schemes, bad input and model folders."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from feature_cases import joint, plain, sample, tiny
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from pmmtorch import FeatureCRF, Tagger

WORDS, TAGS = [["a", "b"], ["b"]], [["X", "Y"], ["Y"]]


@pytest.fixture(scope="module")
def crf():
    return FeatureCRF(max_iterations=30).fit(*sample(200))


def test_the_default_template_tags_new_sentences(crf):
    sentences, tags = sample(100, seed=1)
    all_outside = np.mean([tag == "O" for row in tags for tag in row])
    assert 1 - crf.score(sentences, tags) < (1 - all_outside) / 3


def test_the_template_generalises_in_other_scripts():
    X = [["Анна", "жила"], ["Борис", "спал"], ["東京", "٣٤"], ["किताब", "12"]]
    y = [["NAME", "VERB"], ["NAME", "VERB"], ["NOUN", "NUM"], ["NOUN", "NUM"]]
    found = FeatureCRF().fit(X, y).predict([["Ζωή", "έζησε"], ["שלום", "७"]])
    assert found == [["NAME", "VERB"], ["NOUN", "NUM"]]


def test_a_sentence_is_tagged_alike_in_any_company(crf):
    sentences = [[], ["", "\u200b", "\ud800", "a\nb", "="], *sample(20, seed=2)[0], ["Paris"] * 3000]
    together = crf.predict_marginals(iter(sentences))
    assert [len(row) for row in together] == [len(words) for words in sentences]
    assert together == [crf.predict_marginals_single(words) for words in sentences]
    assert crf.predict(sentences) == [crf.predict_single(words) for words in sentences]
    assert crf.predict([]) == []


def test_it_is_a_tagger(crf, device):
    tagger, words = pickle.loads(pickle.dumps(crf)).tagger_.to(device), ["We", "met", "in", "Paris", "."]
    assert tagger.predict("We met in Paris.") == crf.predict_single(words)
    assert tagger.predict([words], forced=[{1: "I-LOC"}])[0][:2] == ["B-LOC", "I-LOC"]
    chain = tagger.chain([words, []])
    assert not chain.marginals().requires_grad
    assert tagger.labels.decode(chain.topk(2)[0][0]) == [crf.predict_single(words), []]
    for refused in (tagger.stream, tagger.to_generative, tagger.sample):
        with pytest.raises(ValueError, match="cannot stream|not converted|no law of the words"):
            refused()


def test_a_grid_search_tunes_and_saves_it(tmp_path):
    search = GridSearchCV(FeatureCRF(max_iterations=15), {"c1": np.array([1000, 0.1])}, cv=2).fit(*sample(30))
    assert search.best_params_ == {"c1": 0.1}
    search.best_estimator_.save(tmp_path)
    assert FeatureCRF.load(tmp_path).get_params() == search.best_estimator_.get_params() | {"template": True}


def test_heaviest_is_ordered_and_keeps_to_a_tag(crf):
    sizes = sorted(
        map(abs, [*crf.state_features_.values(), *crf.transition_features_.values()]), reverse=True
    )
    assert [abs(weight.weight) for weight in crf.heaviest(7)] == sizes[:7]
    assert [weight.tag for weight in crf.heaviest(3, tag="B-PER")] == ["B-PER"] * 3
    with pytest.raises(ValueError, match="'PER' is not among the labels"):
        crf.heaviest(tag="PER")


def test_min_freq_leaves_out_rare_pairs():
    X = [[["a"], ["b"]], [["b"]]]
    assert set(FeatureCRF(c1=0, min_freq=2).fit(X, TAGS).state_features_) == {("b", "Y")}
    assert set(FeatureCRF(c1=0).fit(X, TAGS).state_features_) == {("a", "X"), ("b", "Y")}


@pytest.mark.parametrize("scale", [1, 1e12])
def test_real_features_of_any_scale_are_learned(scale):
    values = np.random.default_rng(0).normal(size=(50, 6, 2))
    X = [[{"a": a * scale, "b": np.float32(b)} for a, b in row] for row in values]
    y = np.where(values.sum(2) > 0, "up", "down")
    assert FeatureCRF().fit(X, y).score(X, y) > 0.95


def test_one_sentence_is_not_taken_for_many(crf):
    with pytest.raises(ValueError, match="sentence 0 is 'We'; pass lists of words"):
        crf.predict(["We", "met"])
    with pytest.raises(ValueError, match="sentence 0 is a dict"):
        crf.predict([{"word": "We"}])


def test_gold_tags_are_held_to_their_scheme():
    X, y = [["a", "b"], ["b", "a"]], [["B-X", "I-X"], ["O", "I-X"]]
    with pytest.warns(UserWarning, match="1 gold spans open with I-"):
        assert FeatureCRF().fit(X, y).predict(X)[1] == ["O", "B-X"]
    assert y[1] == ["O", "I-X"]
    assert FeatureCRF(scheme=None).fit(X, y).predict(X) == y
    with pytest.raises(ValueError, match="sentence 1, word 1: O cannot follow B-X in BIOES"):
        FeatureCRF().fit(X, [["B-X", "E-X"], ["B-X", "O"]])


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({"c1": -1}, WORDS, TAGS, "c1 must be a number from 0"),
        ({"max_iterations": 0}, WORDS, TAGS, "max_iterations must be a whole number"),
        ({"algorithm": "ap"}, WORDS, TAGS, "only algorithm is 'lbfgs'"),
        ({"features": [plain]}, WORDS, TAGS, "features must be a function"),
        ({"template": False}, WORDS, TAGS, "no word has a feature"),
        ({}, [], [], "no word of the corpus has a tag"),
        ({}, WORDS, [["X"], ["Y"]], "sentence 0 has 2 words but 1 tags"),
        ({}, [["a", {"b": 1}], ["b"]], TAGS, "a word must be a string"),
        ({}, [[{"a": 1}, "b"], [{}]], TAGS, "sentence 0, word 1: expected a feature dict"),
        ({}, [[{}, {}], [{"a": float("nan")}]], TAGS, "sentence 1, word 0: the feature 'a' must be finite"),
        ({}, [[{"a": np.ones(2)}, {}], [{}]], TAGS, "the feature 'a' must be a string, number"),
    ],
)
def test_bad_input_is_named(options, X, y, message):
    estimator = FeatureCRF(**options)
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_functions_are_passed_again_and_never_imported(tmp_path):
    sentences, tags = tiny(0)
    crf = FeatureCRF(plain, joint_features=joint, max_iterations=10).fit(sentences, tags)
    crf.save(tmp_path)
    loaded = FeatureCRF.load(tmp_path, features=plain, joint_features=joint)
    assert loaded.predict_marginals(sentences) == crf.predict_marginals(sentences)
    with pytest.raises(ValueError, match=r"feature_cases\.joint.*joint_features=\.\.\."):
        Tagger.load(tmp_path, features=plain)
    with pytest.raises(ValueError, match="not trained with a function as other="):
        Tagger.load(tmp_path, features=plain, joint_features=joint, other=plain)


@pytest.mark.parametrize(("name", "value"), [("columns", 10**6), ("columns", -1), ("first", 10**9)])
def test_indices_out_of_range_are_refused(crf, tmp_path, name, value):
    crf.save(tmp_path)
    weights = safetensors.torch.load((tmp_path / "weights.safetensors").read_bytes())
    weights[f"tables.template.{name}"][3] = value
    safetensors.torch.save_file(weights, tmp_path / "weights.safetensors")
    with pytest.raises(ValueError, match="is damaged.*out of range"):
        Tagger.load(tmp_path)


def test_a_folder_of_format_1_keeps_its_posterior():
    saved = Path(__file__).parent / "saved"
    expected = json.loads((saved / "format1.json").read_text())
    tagger = Tagger.load(saved / "format1", features=plain, joint_features=joint)
    found = tagger.chain([expected["words"]]).marginals()[0]
    torch.testing.assert_close(found, torch.tensor(expected["marginals"]), atol=1e-5, rtol=0)


def test_the_underscore_of_a_file_is_no_label():
    X, y = [["Ada", "Byron", "left"]] * 2, [["B-X", "I-X", "O"], ["B-X", "_", "O"]]
    crf = FeatureCRF().fit(X, y)
    assert crf.classes_ == list(Tagger.build(X, y).labels) == ["B-X", "I-X", "O"]
    assert crf.score(X, y) == 1


def test_a_row_of_a_dataset_is_not_tagged_by_its_keys():
    with pytest.raises(ValueError, match="pass lists of words"):
        Tagger.build([["Ada"]], [["O"]]).predict([{"tokens": ["Ada"], "tags": ["O"]}])


def test_a_feature_that_is_huge_for_one_tag_alone_does_not_stall_the_fit():
    tags = np.random.default_rng(0).choice(list("OAB"), (100, 8)).tolist()
    items = [[{"x": 1e7 * (tag == "O") + 5, "w": tag} for tag in row] for row in tags]
    assert FeatureCRF().fit(items, tags).predict(items) == tags
