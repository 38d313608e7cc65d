import itertools
import json
import math
from pathlib import Path

import pytest
import torch
from tagger_cases import CASES, corpus, make_tagger, text, train
from torch.testing import assert_close

from pmmtorch import Tagger

every_tagger = pytest.mark.parametrize("case", CASES)


@every_tagger
def test_it_learns_the_toy_corpus(case, device):
    tagger = train(make_tagger(case, noise=0).to(device), *corpus())
    sentences, gold = corpus(40, seed=5)
    assert sum(a == b for a, b in zip(tagger.predict(sentences), gold, strict=True)) >= 38


@every_tagger
def test_a_sentence_is_tagged_as_it_would_be_alone(case, device):
    tagger = make_tagger(case).to(device, torch.float64)
    sentences = [text(6), [], text(1), ["\u200b", "\xa0", "", "İß", "x" * 5000], text(3, seed=2)]
    marginals = tagger.chain(sentences).marginals()
    assert not marginals.requires_grad
    for row, (sentence, tags) in enumerate(zip(sentences, tagger.predict(sentences), strict=True)):
        assert len(tags) == len(sentence)
        assert tags == tagger.labels.decode(tagger.chain([sentence]).viterbi())[0]
        assert_close(marginals[row, : len(sentence)], tagger.chain([sentence]).marginals()[0])
    assert tagger.predict([]) == []


@pytest.mark.parametrize("case", ["crf-bilstm", "crf-lstm", "crf-simple", "crf-window"])
def test_encoders_look_as_far_as_they_declare(case):
    tagger, words = make_tagger(case, noise=0.2).double(), text(9)
    expected = tagger.chain([words]).emissions[0, 4]
    changed = tagger.chain([words[:t] + ["zzz"] + words[t + 1 :] for t in range(9)]).emissions[:, 4]
    reach = [-tagger.encoder.look_back <= t - 4 <= tagger.encoder.look_ahead for t in range(9)]
    assert ((changed - expected).abs().amax(1) > 1e-12).tolist() == reach


def test_predict_turns_dropout_off_and_restores_the_mode():
    tagger = make_tagger("crf-bilstm")
    expected = tagger.chain([text(20)]).marginals()
    assert_close(tagger.train().chain([text(20)]).marginals(), expected)
    assert all(module.training for module in tagger.modules())


@every_tagger
def test_save_and_load(case, device, tmp_path):
    tagger = make_tagger(case, "BIOES").to(device)
    tagger.metadata["columns"] = [0, "xpos"]
    tagger.save(tmp_path / "model")
    loaded = Tagger.load(tmp_path / "model", device=device)
    assert (loaded.labels, loaded.config, loaded.metadata) == (tagger.labels, tagger.config, tagger.metadata)
    assert not loaded.training
    assert_close(loaded.chain([text(9)]).log_partition(), tagger.chain([text(9)]).log_partition())
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert Tagger.build(*corpus(), **loaded.config).config == tagger.config


@pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent / "saved").iterdir()), ids=lambda path: path.name
)
def test_folders_of_every_earlier_format_answer_as_they_did(folder):
    """Each folder's metadata holds what its model answered when it was saved. Add folders; never redo one."""
    tagger = Tagger.load(folder)
    found = tagger.chain([tagger.metadata["words"]]).log_partition().item()
    assert found == pytest.approx(tagger.metadata["log_partition"], rel=1e-5)


def test_save_never_destroys_anything(tmp_path, monkeypatch):
    first, second = make_tagger("hmm"), make_tagger("pmc")
    first.save(tmp_path / "model")
    with pytest.raises(ValueError, match="already holds a model"):
        second.save(tmp_path / "model")
    with pytest.raises(ValueError, match="other than a model"):
        second.save(tmp_path, overwrite=True)

    def fail(tensors):
        raise OSError("disk full")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr("safetensors.torch.save", fail)
        second.save(tmp_path / "model", overwrite=True)
    assert Tagger.load(tmp_path / "model").config == first.config
    second.save(tmp_path / "model", overwrite=True)
    assert Tagger.load(tmp_path / "model").config == second.config
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.json", lambda data: data[:20], "model.json is missing or damaged"),
        (
            "model.json",
            lambda data: json.dumps(json.loads(data) | {"format_version": 99}).encode(),
            "upgrade",
        ),
        ("model.json", lambda data: json.dumps(json.loads(data) | {"labels": ["O"]}).encode(), "do not fit"),
        ("vocabulary.json", lambda data: b"{}", "do not fit"),
        ("weights.safetensors", lambda data: data[:-9], "weights.safetensors is missing or damaged"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(name, damage, message, tmp_path):
    make_tagger("pmm").save(tmp_path / "model")
    path = tmp_path / "model" / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        Tagger.load(tmp_path / "model")
    with pytest.raises(ValueError, match="did you mean"):
        Tagger.load(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head": "svm"}, "unknown head 'svm'"),
        ({"encoder": "gru"}, "unknown encoder 'gru'"),
        ({"head": {"name": "pmm", "hiden_size": 3}}, "no option 'hiden_size'; it has: hidden_size"),
        ({"head": {"name": "pmm", "word_model": {"sufixes": 3}}}, "no option 'sufixes'"),
        ({"head": {"name": "pmm", "dropout": 1}}, "below 1"),
        ({"encoder": {"name": "window", "width": -1}}, "whole number from 0"),
        ({"encoder": {"name": "lstm", "num_layers": "two"}}, "whole number above 0"),
        ({"labels": ["O", "B-PER"]}, "'I-PER' is not among"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        Tagger.build(*corpus(), **options)


@pytest.mark.parametrize(
    ("sentences", "message"),
    [
        ([None], "pass lists of words"),
        ([["a"], ["a"] * 200_001], "sentence 1 has 200,001 words"),
        ([["Ada", 3]], "must be a string"),
        ([[["Ada"]]], "must be a string"),
        ([["x" * 100_001]], "longer than"),
    ],
)
def test_bad_sentences(sentences, message):
    with pytest.raises(ValueError, match=message):
        make_tagger("hmm").predict(sentences)


def test_tags_must_line_up():
    with pytest.raises(ValueError, match="sentence 1 has 2 words but 1 tags"):
        Tagger.build([["a"], ["b", "c"]], [["X"], ["X"]])


@pytest.mark.parametrize(
    ("case", "reason"), [("crf-bilstm", "future"), ("pmm-window", "future"), ("memm-lstm", "no law")]
)
def test_a_generative_objective_on_an_encoder_is_refused(case, reason):
    tagger = make_tagger(case)
    with pytest.raises(ValueError, match=reason):
        tagger.loss(tagger.encode(*corpus()).batch([0]), generative_weight=0.1)


def test_a_tag_that_training_never_saw_is_unknown():
    tagger = make_tagger("pmm")
    batch = tagger.encode([["Ada", "saw"]], [["B-LOC", "O"]]).batch([0])
    assert batch.tags.tolist() == [[-100, tagger.labels.ids["O"]]]
    assert math.isfinite(tagger.train().loss(batch, 1).item())


@pytest.mark.parametrize("case", ["hmm", "pmc", "pmm"])
@pytest.mark.parametrize("scheme", ["IOB2", "BIOES"])
def test_scoring_by_word_type_gives_the_head_s_chain(case, scheme, device):
    tagger, sentences = (
        make_tagger(case, scheme).to(device, torch.float64),
        [text(9), [], text(1), text(4, 2)],
    )
    y, mask = (tensor.to(device) for tensor in tagger.word_model.encode(sentences))
    fast, plain = tagger.chain(sentences), tagger.head(mask=mask, observations=y)
    assert_close(fast.log_partition(), plain.log_partition())
    assert_close(fast.filtered(), plain.filtered())
    many = [text(40 + seed % 7, seed) for seed in range(120)]  # Several batches share their types.
    y, mask = (tensor.to(device) for tensor in tagger.word_model.encode(many))
    assert_close(tagger.surprise(many), -tagger.head(mask=mask, observations=y).log_partition().float().cpu())


def test_raw_strings_are_tagged_as_their_words():
    tagger, words = make_tagger("pmm"), ["we", "met", "Ada", ",", "at", "9:30"]
    expected = tagger.predict([words])[0]
    assert tagger.predict(["we met  Ada, at 9:30", words, " "]) == [expected, expected, []]
    assert tagger.predict("we met Ada, at 9:30") == expected
    assert_close(tagger.surprise(["we met Ada, at 9:30"]), tagger.surprise([words]))


@pytest.mark.parametrize("case", ["crf-bilstm", "pmc", "pmm"])
def test_forced_tags_give_the_best_path_that_has_them(case, device):
    tagger, words = make_tagger(case).to(device), text(4)
    paths = list(itertools.product(tagger.labels, ["I-PER"], tagger.labels, ["O", "B-PER"]))
    scores = tagger.chain([words] * len(paths)).log_prob(tagger.labels.encode(paths).to(device))
    best = list(paths[scores.argmax()])
    forced = [[None, "I-PER", None, {"O", "B-PER"}], None, {1: "I-PER", 3: ["O", "B-PER"]}, []]
    assert tagger.predict([words, text(7), words, []], forced) == [best, *tagger.predict([text(7)]), best, []]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        (["O"], "one entry for each of its 2 words"),
        ({2: "O"}, "no word 2"),
        ({0: "B-LOC"}, "'B-LOC' is not among"),
        ({0: []}, "empty set"),
        (["O", "E-PER"], "legal in BIOES meets them at word 1"),
        ({1: "B-PER"}, "legal in BIOES ends"),
    ],
)
def test_impossible_forced_tags_name_their_sentence(choices, message):
    with pytest.raises(ValueError, match=f"sentence 1: .*{message}"):
        make_tagger("hmm", "BIOES").predict([text(5), text(2)], [None, choices])
