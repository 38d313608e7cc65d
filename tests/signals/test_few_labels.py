import json
import random
from itertools import product
from pathlib import Path

import pytest
import torch
from signal_cases import as_csv, recordings
from torch.testing import assert_close

import pmmtorch
from pmmtorch import Tagger
from pmmtorch.cli import main
from pmmtorch.data import load_files, load_sample

WORDS = [["Ada", "left", "Oslo"], ["Bo"]]
GIVEN = [[{"B-PER", "B-LOC"}, None, "O"], [frozenset({"O", "I-PER"})]]


@pytest.mark.parametrize("weight", [0, 0.3, 1])
@pytest.mark.parametrize("options", [{}, {"num_latent": 2}, {"max_duration": 2}])
def test_the_loss_on_sets_of_tags_agrees_with_enumeration(options, weight):
    torch.manual_seed(0)
    tagger = Tagger.build(WORDS, GIVEN, {"name": "hmm", **options}).eval()
    assert tagger.labels == ["B-LOC", "B-PER", "I-PER", "O"]
    expected = []
    for words, tags in zip(WORDS, GIVEN, strict=True):
        chain = tagger.chain([words])
        paths = product(*([tag] if isinstance(tag, str) else tag or tagger.labels for tag in tags))
        agreeing = torch.cat([chain.log_prob(tagger.labels.encode([path])) for path in paths])
        expected.append(-agreeing.logsumexp(0) - weight * chain.log_partition()[0])
    batch = tagger.encode(WORDS, GIVEN).batch([0, 1])
    assert_close(tagger.loss(batch, weight, "none"), torch.stack(expected), atol=1e-4, rtol=0)
    assert_close(tagger.loss(batch, weight), sum(expected) / 4, atol=1e-4, rtol=0)


def test_sets_in_a_file_train_and_are_not_scored(tmp_path):
    path = tmp_path / "a.conll"
    path.write_text("Ada {B-PER|B-LOC}\nleft _\n{ {O}\n")
    corpus = load_files(path, path, path)
    assert corpus.lists("train")[1] == [[{"B-PER", "B-LOC"}, None, "O"]]
    assert corpus.lists("dev")[1] == [[None, None, "O"]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a B-X\nb O\nc {I-X|I-Y}\nd B-Y\n", {}, "line 3: no sequence that is legal in IOB2"),
        ("a B-X\nb {O|}\n", {}, "line 2: a set of tags has an empty name"),
        ("a B-X\nb {O|I-X}\n", {"convert_to": "BIOES"}, "cannot be converted"),
    ],
)
def test_bad_sets_are_refused(text, options, message, tmp_path):
    (path := tmp_path / "a.conll").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_files(path, path, path, **options)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "Ada left, then.\n\nBo\n"),
        ("a.conll", "Ada\nleft\n,\nthen\n.\n\nBo\n"),
        ("a.jsonl", '{"text": "Ada left, then."}\n{"tokens": ["Bo"], "tags": ["X"]}\n'),
    ],
)
def test_unlabelled_text_in_any_format(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    corpus = load_sample(sentences=5, lowercase=True)
    corpus.add_unlabelled(tmp_path / name)
    assert corpus.unlabelled == [["ada", "left", ",", "then", "."], ["bo"]]


def train(corpus, folder, *options):
    tagger = pmmtorch.train(corpus, "head=hmm", f"output_dir={folder}", *options)
    return tagger, json.loads(Path(folder, "metrics.json").read_text())


def test_raw_text_teaches_new_words_and_its_hidden_tags_are_never_read(tmp_path):
    corpus = load_sample("pos", 300)
    options = "objective=generative", "train_size=15", "trainer.max_epochs=2", "trainer.learning_rate=0.03"
    alone = train(corpus, tmp_path / "alone", *options)[0]
    corpus.add_unlabelled("rest")
    tagger, row = train(corpus, tmp_path / "raw", *options)
    assert (row["train_size"], row["unlabelled_size"]) == (15, 285)
    sentences = corpus.lists("test")[0]
    assert tagger.surprise(sentences).sum() < 0.9 * alone.surprise(sentences).sum()

    kept = set(random.Random(0).sample(range(300), 300)[:15])
    corpus.splits["train"] = corpus.splits["train"].map(
        lambda row, at: {"tags": row["tags"] if at in kept else row["tags"][::-1]}, with_indices=True
    )
    assert_close(train(corpus, tmp_path / "scrambled", *options)[0].state_dict(), tagger.state_dict())


def test_em_on_labelled_words_gives_their_relative_frequencies(tmp_path):
    (path := tmp_path / "a.conll").write_text("a X\nb Y\na X\na Y\n\nb X\nb Y\nc Y\n")
    tagger, row = train(load_files(path, path, path), tmp_path / "run", "objective=em", "objective.prior=0")
    # "c" occurs once, so it stands for every unknown word. X opens, and is always followed by Y.
    assert tagger.surprise([["a", "new"]]).neg().exp() == pytest.approx(2 / 3 * 1 / 4 * 2 / 4)
    stream = tagger.stream()
    tags = [tag for word in "aba" for tag in stream.push(word).committed] + stream.finish()
    assert row["converged"] and [tags] == tagger.predict(["a b a"])


@pytest.mark.parametrize("objective", ["em", "generative"])
def test_unsupervised_states_find_the_regimes(objective, tmp_path):
    (path := tmp_path / "a.csv").write_text(as_csv(*recordings(30)))
    quick = ["trainer.max_epochs=12", "trainer.learning_rate=0.1", "trainer.batch_size=8"]
    options = [
        "num_tags=3",
        f"objective={objective}",
        *(["objective.restarts=2"] if objective == "em" else quick),
    ]
    tagger, row = train(path, tmp_path / "run", *options)
    assert sorted(tagger.labels) == ["rest", "run", "walk"] and row["test"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("head=pmm data.unlabelled=rest train_size=9", "discriminative objective learns nothing from"),
        ("head=pmm num_tags=3", "without tags, the discriminative objective"),
        ("head=pmm objective=generative data.unlabelled=rest", "set train_size"),
        ("head=pmm objective=generative data.unlabelled=absent.txt", "absent.txt: No such file"),
        ("head=pmm objective=em", "EM fits head=hmm or pmc"),
        ("head=hmm objective=em trainer.max_epochs=1", "no effect on EM"),
        ("head=hmm objective=em objective.restarts=0", "objective.restarts must be"),
        ("head=hmm objective=generative num_tags=1", "num_tags must be"),
        ("head=hmm head.gaussian.order=1", "these are words"),
        ("head=hmm objective=em data=bare.csv", "has no tags: set data.label_column, or num_tags="),
        ("head=feature_crf data=sets.conll", "sets of allowed tags"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("bare.csv").write_text("x,y\n" + "0.5,1.5\n" * 40)
    Path("sets.conll").write_text("a X\nb {X|Y}\n\n" * 5)
    with pytest.raises(SystemExit):
        main(["train", *options.split(), "output_dir=out"])
    assert message in capsys.readouterr().err and not Path("out").exists()
