import json
import shutil
import sys
from pathlib import Path

import pytest
import tiny_models
import torch
import transformers
from tiny_models import corpus

from pmmtorch import Tagger, check_causal
from pmmtorch.cli import main
from pmmtorch.nets import transformer
from pmmtorch.tagger import push_all

KINDS = ["bert", "roberta", "gpt2", "t5"]
GENERATIVE = {"name": "pmm", "hidden_size": 8, "word_model": {}}
ODD_WORDS = ["", "\u200b", "\u00a0", " ", "two words", "[SEP]", "\ud800", "xq" * 500, "日本語"]


def build(folder, head="crf", **options):
    torch.manual_seed(0)
    encoder = {"name": "pretrained", "model": folder, **options}
    return Tagger.build(*corpus(40), head=head, encoder=encoder).eval()


def long_sentence(length, seed=1):
    return [word for words in corpus(length, seed)[0] for word in words][:length]


@torch.no_grad()
def features(tagger, sentences):
    batch = tagger.encode(sentences).batch(range(len(sentences)))
    return tagger.encoder(batch.rows[batch.types], batch.mask)


@torch.no_grad()
def plain_features(folder, kind, words, size):
    """With the library's own tokenizer and model, one word and one window at a time."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder).eval()
    model = model.encoder if kind == "t5" else model
    encoded = tokenizer(words, is_split_into_words=True, add_special_tokens=False)
    ids, owners = encoded["input_ids"], encoded.word_ids()
    starts = [0]
    while starts[-1] + size < len(ids):
        starts.append(starts[-1] + size // 2)
    prefix, suffix = {"gpt2": ([], []), "t5": ([], [2])}.get(kind, ([0], [2]))
    found = []
    for word in range(len(words)):
        places = [place for place, owner in enumerate(owners) if owner == word]
        place = places[-1] if kind == "gpt2" else places[0]
        holding = [start for start in starts if start <= place < start + size]
        central = min(
            reversed(holding), key=lambda start: abs(place - start - (size // 4 + (size // 2 - 1) / 2))
        )
        start = holding[0] if kind == "gpt2" else central
        window = torch.tensor([prefix + ids[start : start + size] + suffix])
        found.append(model(input_ids=window)[0][0, len(prefix) + place - start])
    return torch.stack(found)


@pytest.mark.parametrize("kind", KINDS)
def test_features_are_the_models_own_at_any_length_and_in_any_batch(tiny, kind, monkeypatch):
    monkeypatch.setattr(transformer, "_PIECES_AT_ONCE", 50)
    monkeypatch.setattr(transformer, "_PADDING_WORTH_A_CALL", 4)
    tagger = build(tiny(kind), window=16)
    assert (tagger.look_ahead == 0) == (kind == "gpt2")
    sentences = [long_sentence(length, seed=length) for length in (2, 30, 1, 9)]
    for words, found in zip(sentences, features(tagger, sentences), strict=True):
        expected = plain_features(tiny(kind), kind, words, tagger.encoder.vocabulary.size)
        torch.testing.assert_close(found[: len(words)], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_every_word_gets_one_tag(tiny, kind):
    tagger = build(tiny(kind))
    sentences = [ODD_WORDS, [], long_sentence(600), [""]]
    assert list(map(len, tagger.predict(sentences))) == list(map(len, sentences))
    assert tagger.predict([[]]) == [[]]
    assert tagger.describe(["[SEP]"]).ne(2).all()


def test_all_gold_of_a_long_sentence_is_scored(tiny):
    tagger, words = build(tiny("bert")), [*long_sentence(599), "river"]
    tags = tiny_models.tag(words)
    losses = tagger.loss(tagger.encode([words] * 2, [tags, [*tags[:-1], "B-PER"]]).batch([0, 1]), 0, "none")
    assert losses.isfinite().all() and abs(losses[0] - losses[1]) > 1e-2


@pytest.mark.parametrize("head", ["crf", GENERATIVE])
def test_a_causal_model_streams_across_windows(tiny, head):
    tagger = build(tiny("gpt2"), head)
    sentences = [long_sentence(25, 1) + ODD_WORDS, ODD_WORDS + long_sentence(25, 2)]
    streams = [tagger.stream(), tagger.stream()]
    steps = list(zip(*[push_all(streams, words) for words in zip(*sentences, strict=True)], strict=True))
    filtered = tagger.chain(sentences).filtered()
    for row, tags in enumerate(tagger.predict(sentences)):
        found = torch.stack([step.probs for step in steps[row]])
        torch.testing.assert_close(found, filtered[row], atol=2e-3, rtol=0)
        assert [tag for step in steps[row] for tag in step.committed] + streams[row].finish() == tags


def test_a_generative_head_reads_only_the_language_models_past(tiny):
    tagger = build(tiny("gpt2"), GENERATIVE)
    pieces = tagger.encoder.describe(long_sentence(20))[None]
    assert check_causal(lambda rows: tagger.encoder(rows, torch.ones(1, 20, dtype=torch.bool)), pieces)

    # q(Ada saw WORD, stop) factors into forecasts, each made before its word was known.
    words, expected = ["Ada", "saw", "river"], 1.0
    for place, word in enumerate(words):
        forecast = tagger.forecast(words[:place])
        expected *= float(forecast.word_probs[forecast.words.index(word)])
    expected *= tagger.forecast(words).stop
    assert float((-tagger.surprise([words])).exp()) == pytest.approx(expected, rel=1e-3)

    before = tagger.sample(20, max_length=8, seed=0)
    with torch.no_grad():
        tagger.head.projection.weight.mul_(100)
    assert tagger.eval().sample(20, max_length=8, seed=0) != before


def test_a_causal_crf_converts_exactly(tiny):
    tagger, sentences = build(tiny("gpt2")), corpus(4, seed=3)[0]
    expected = tagger.chain(sentences).marginals()
    found = tagger.to_generative().chain(sentences).marginals()
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0, check_dtype=False)


@pytest.mark.parametrize(("kind", "head"), [*[(kind, "crf") for kind in KINDS], ("gpt2", GENERATIVE)])
def test_a_saved_model_needs_nothing_else(tiny, tmp_path, kind, head):
    source = shutil.copytree(tiny(kind), tmp_path / "source")
    tagger, sentences = build(source, head), [long_sentence(20), ODD_WORDS]
    tagger.save(tmp_path / "model")
    shutil.rmtree(source)
    loaded = Tagger.load(tmp_path / "model")
    assert torch.equal(loaded.chain(sentences).marginals(), tagger.chain(sentences).marginals())


def test_no_code_from_a_folder_is_run(tiny, tmp_path):
    source = shutil.copytree(tiny("bert"), tmp_path / "source")
    (source / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | code | {"model_type": "own"}))
    with pytest.raises(ValueError, match="cannot load the pretrained model"):
        build(source)

    (source / "config.json").write_text(json.dumps(config | code | {"attn_implementation": "no_such_kernel"}))
    build(source).save(tmp_path / "model")
    file = tmp_path / "model" / "vocabulary.json"
    saved = json.loads(file.read_text())
    saved["config"] |= code | {"_name_or_path": str(source), "attn_implementation": "no_such_kernel"}
    file.write_text(json.dumps(saved))
    assert Tagger.load(tmp_path / "model").encoder.network.config._attn_implementation == "sdpa"
    saved["config"]["model_type"] = "own"
    file.write_text(json.dumps(saved))
    with pytest.raises(ValueError, match="damaged"):
        Tagger.load(tmp_path / "model")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("frozen", [False, True])
def test_the_head_learns_at_its_own_rate(tiny, tmp_path, frozen):
    main(
        [
            *("train", "encoder=pretrained", f"encoder.model={tiny('bert')}", f"encoder.frozen={frozen}"),
            *("encoder.learning_rate=2e-5", "data.sentences=64", "trainer.max_epochs=1"),
            f"output_dir={tmp_path / 'run'}",
        ]
    )
    tagger = Tagger.load(tmp_path / "run" / "model").train()
    original = transformers.AutoModel.from_pretrained(tiny("bert")).state_dict()
    moved = max((w - original[name]).abs().max() for name, w in tagger.encoder.network.state_dict().items())
    assert moved == 0 if frozen else 1e-5 < moved < 2e-4  # Adam moves a weight by about the rate, each step.
    assert tagger.head.transitions.weight.abs().max() > 2e-3
    assert tagger.encoder.network.training != frozen


def test_the_generative_objective_from_yaml(tiny, tmp_path):
    settings = {
        "head": {"name": "pmm", "hidden_size": 8},
        "objective": "generative",
        "encoder": {"name": "pretrained", "model": tiny("gpt2"), "frozen": True},
        "data": {"sentences": 32},
        "trainer": {"max_epochs": 1},
    }
    (tmp_path / "my.yaml").write_text(json.dumps(settings))
    main(["train", "--config", str(tmp_path / "my.yaml"), f"output_dir={tmp_path / 'run'}"])
    assert Tagger.load(tmp_path / "run" / "model").surprise([["Ada"]]) > 0


def test_refusals(tiny, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="bidirectional: it sees the future"):
        build(tiny("bert"), GENERATIVE)
    with pytest.raises(ValueError, match="bidirectional model cannot stream"):
        build(tiny("bert")).stream()
    with pytest.raises(ValueError, match="encoder.model="):
        build("")
    with pytest.raises(ValueError, match="at least 8 pieces"):
        build(tiny("bert"), window=4)
    with pytest.raises(ValueError, match="true or false"):
        build(tiny("bert"), frozen="yes")
    with pytest.raises(ValueError, match="cannot load the pretrained model"):
        build(tmp_path)
    with pytest.raises(ValueError, match="no such folder"):
        build("./nowhere")
    shutil.copytree(tiny("bert"), tmp_path / "bare", ignore=shutil.ignore_patterns("token*"))
    with pytest.raises(ValueError, match="tokenizer"):
        build(tmp_path / "bare")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"\.\[transformers\]"):
        build(tiny("bert"))


@pytest.mark.parametrize("name", ["generative", "vectors"])
def test_folders_of_the_first_release_give_the_same_answers(name):
    saved = Path(__file__).parent / "saved"
    expected = json.loads((saved / "expected.json").read_text())
    marginals = Tagger.load(saved / name).chain([expected["words"]]).marginals()[0]
    torch.testing.assert_close(marginals, torch.tensor(expected[name]), atol=1e-4, rtol=0)
