"""Taggers with latent states or durations, against the enumeration of their tag sequences."""

import itertools
import json

import numpy as np
import pytest
import torch
from tagger_cases import CASES, corpus, text, train
from torch.testing import assert_close

from pmmtorch import Tagger
from pmmtorch.cli import main
from pmmtorch.labels import find_break, find_spans
from pmmtorch.tagger.annotation import annotate
from pmmtorch.tagger.latent_online import LatentDecoder

LATENT, DURATIONS = {"num_latent": 2}, {"max_duration": 2}
both_options = pytest.mark.parametrize("options", [LATENT, DURATIONS], ids=["latent", "durations"])


def build(case, options, scheme="IOB2", noise=0.5):
    torch.manual_seed(0)
    head, encoder = CASES[case]
    head = {"name": head} if isinstance(head, str) else head
    tagger = Tagger.build(*corpus(scheme=scheme), head | options, encoder)
    with torch.no_grad():
        for parameter in tagger.parameters():
            parameter += noise * torch.randn_like(parameter)
    return tagger.eval()


def tag_law(tagger, words):
    paths = list(itertools.product(tagger.labels, repeat=len(words)))
    probs = tagger.chain([words] * len(paths)).log_prob(tagger.labels.encode(paths)).exp()
    return dict(zip(paths, probs.tolist(), strict=True))


@both_options
@pytest.mark.parametrize("case", ["crf-simple", "hmm", "pmc", "pmm"])
def test_it_learns_and_survives_saving(case, options, tmp_path):
    sentences, tag_lists = corpus()
    tagger = train(build(case, options, noise=0), sentences, tag_lists, steps=30)
    tagger.save(tmp_path / "model")
    loaded = Tagger.load(tmp_path / "model")
    assert loaded.predict(sentences) == tag_lists
    assert_close(loaded.chain(sentences).marginals(), tagger.chain(sentences).marginals())
    assert loaded.predict([["we", "met", "at"]], forced=[{2: "I-PER"}])[0][1:] in (
        ["B-PER", "I-PER"],
        ["I-PER", "I-PER"],
    )


@pytest.mark.parametrize("case", ["hmm", "pmc", "pmm"])
def test_the_states_of_a_tag_start_with_different_laws_of_words(case):
    tagger = build(case, LATENT, noise=0)
    model, context = tagger.word_model, tagger.head.context(None)
    emitted = model.log_prob(model.prepare(model.encode([["met"]])[0]), context)
    assert (emitted[..., ::2] - emitted[..., 1::2]).abs().mean() > 0.1


@pytest.mark.parametrize(
    "options", [LATENT, DURATIONS, {"max_duration": 1}, DURATIONS | {"stop": False}], ids=str
)
def test_a_pmc_gives_one_law_by_word_type_and_by_position(options):
    tagger, sentences = build("pmc", options), [text(6), text(2, seed=2)]
    observations, mask = tagger.word_model.encode(sentences)
    by_position = tagger.head(mask=mask, observations=observations)
    assert_close(tagger.chain(sentences).log_partition(), by_position.log_partition())


@pytest.mark.parametrize(
    "case, options, scheme",
    [
        ("crf-lstm", LATENT, "IOB2"),
        ("crf-simple", LATENT, "BIOES"),
        ("crf-lstm", DURATIONS, "IOB2"),
        ("crf-simple", {"max_duration": 1}, "BIOES"),
        ("hmm", DURATIONS | {"stop": False}, "IOB2"),
    ],
    ids=str,
)
def test_annotations_are_exact(case, options, scheme):
    tagger, spans = build(case, options, scheme), 0
    sentences = [
        ["Ada", "Boric", "Cy", "met"],
        [],
        ["Ada"],
        ["we", "Cy", "Bo"],
        *[text(4, s) for s in range(3)],
    ]
    found = annotate(tagger, sentences, k_best=3)
    assert [note.tags for note in found] == tagger.predict(sentences)
    for words, note in zip(sentences, found, strict=True):
        law = tag_law(tagger, words)
        for span, probability in note.spans:
            exact = sum(p for tags, p in law.items() if span in find_spans(tags))
            assert probability == pytest.approx(exact, abs=1e-4)
            spans += 1
        best = [p for p in sorted(law.values(), reverse=True)[:3] if p]
        assert [p for _, p in note.paths if p] == pytest.approx(best, abs=1e-4)
        assert [law[tuple(tags)] for tags, p in note.paths if p] == pytest.approx(best, abs=1e-4)
        assert note.certified is (True if options is LATENT else None)
    assert spans


def test_each_decoding_gives_its_own_best_legal_tags(tmp_path):
    tagger, answers = build("crf-simple", LATENT, "BIOES", noise=0.2), set()
    sentences = [text(4, seed) for seed in range(8)]
    chain = tagger.chain(sentences)
    likeliest = [list(max(law, key=law.get)) for law in (tag_law(tagger, words) for words in sentences)]
    joint = tagger.labels.decode(chain.chain.viterbi() // 2)
    assert tagger.decoding == "marginals"
    for decoding, expected in {
        "marginals": tagger.labels.decode(chain.decode()),
        "search": likeliest,
        "joint": joint,
    }.items():
        tagger.decoding = decoding
        assert tagger.predict(sentences) == expected
        assert not any(find_break(tags, "BIOES") for tags in expected)
        answers.add(str(expected))
    assert len(answers) == 3
    tagger.save(tmp_path / "model")
    assert Tagger.load(tmp_path / "model").decoding == "joint"


@both_options
@pytest.mark.parametrize("case", ["crf-lstm", "crf-window", "hmm", "pmm"])
def test_a_stream_follows_the_batch(case, options):
    tagger, words = build(case, options, "BIOES"), text(25)
    chain, stream = tagger.chain([words]), tagger.stream(lag=2)
    steps = [stream.push(word) for word in words]
    tags = [tag for step in steps for tag in step.committed]
    assert tags and tags + stream.finish() == tagger.labels.decode(chain.viterbi())[0]
    probs = torch.stack([step.probs for step in steps if step.probs is not None])
    assert_close(probs, chain.filtered()[0, : len(probs)], atol=1e-4, rtol=0)
    assert_close(stream.last.smoothed, chain.marginals()[0, -3:], atol=1e-4, rtol=0)
    entropy = chain.joint_entropy() if options is LATENT else chain.entropy()
    assert stream.last.entropy == pytest.approx(entropy.item(), abs=1e-3)

    hurried, tags = tagger.stream(max_delay=3), []
    for count, word in enumerate(words, 1):
        tags += hurried.push(word).committed
        assert len(tags) >= count - 3
    tags += hurried.finish()
    assert len(tags) == len(words) and not find_break(tags, "BIOES")


def test_a_tag_is_committed_though_the_latent_values_never_meet():
    decoder, states = LatentDecoder(2, None), np.arange(4)
    keeps_u = np.where(states[:, None] % 2 == states % 2, 0, -np.inf)
    committed = decoder.push(np.zeros((1, 4)) + 5 * (states // 2 == 1))
    for tag in (0, 0, 1):
        committed += decoder.push(keeps_u + 5 * (states // 2 == tag))
    assert committed == [1, 0, 0] and decoder.close(np.zeros((4, 1))) == [1]


@both_options
@pytest.mark.parametrize("case", ["hmm", "pmm"])
def test_forecasts_multiply_to_the_probability_of_a_sentence(case, options):
    tagger, words, total = build(case, options), ["we", "met", "at", "at", "Ada"], 0.0
    for position, word in enumerate(words):
        forecast = tagger.forecast(words[:position])
        assert forecast.tags.shape == (3,) and forecast.tags.sum() + forecast.stop == pytest.approx(1)
        total -= forecast.word_probs[forecast.words.index(word)].log().item()
    assert total - np.log(tagger.forecast(words).stop) == pytest.approx(
        tagger.surprise([words]).item(), abs=1e-3
    )


@both_options
def test_samples_follow_the_law_of_tag_sequences(options):
    tagger = build("hmm", options, noise=1.0)
    head, drawn = tagger.head, [tuple(sample.tags) for sample in tagger.sample(600, max_length=4, seed=0)]
    moves = head.moves()
    for length in (1, 2, 3):
        paths = list(itertools.product(tagger.labels, repeat=length))
        silent = torch.zeros(len(paths), length, head.num_states)
        chain = head.assemble(silent, moves[:-1, :-1], moves[-1, :-1], moves[:-1, -1], None)
        probs = (chain.log_prob(tagger.labels.encode(paths)) + chain.log_partition()).exp().tolist()
        for path, p in zip(paths, probs, strict=True):  # Five deviations.
            assert abs(drawn.count(path) - 600 * p) <= 5 * (600 * p) ** 0.5 + 2 * (p > 0)


@pytest.mark.parametrize("case, family", [("crf-simple", "hmm"), ("crf-lstm", "pmm"), ("crf-window", "pmm")])
def test_a_hidden_crf_converts(case, family, tmp_path):
    source, sentences = build(case, LATENT | {"decoding": "joint"}), [text(7), text(3, seed=2)]
    source.to_generative().save(tmp_path / "twin")
    twin = Tagger.load(tmp_path / "twin")
    assert (twin.config["head"]["name"], twin.head.num_latent, twin.decoding) == (family, 2, "joint")
    assert_close(twin.chain(sentences).pair_marginals(), source.chain(sentences).pair_marginals())
    assert (twin.surprise(sentences) > 0).all()
    stream = twin.stream()
    tags = [tag for word in sentences[0] for tag in stream.push(word).committed] + stream.finish()
    assert tags == source.predict(sentences)[0]


def test_a_converted_triplet_hmm_forecasts_and_samples():
    twin = build("crf-simple", LATENT).to_generative(known_words_only=True)
    first = twin.forecast([])
    total = first.word_probs[first.words.index("Ada")].item() * twin.forecast(["Ada"]).stop
    assert first.tags.shape == (3,) and -np.log(total) == pytest.approx(
        twin.surprise([["Ada"]]).item(), abs=1e-4
    )
    assert not any(find_break(sample.tags, "IOB2") for sample in twin.sample(20, seed=0))


@pytest.mark.parametrize("case, decoding", [("pmc", "marginals"), ("crf-simple", "joint")])
def test_export(case, decoding, tmp_path):
    pytest.importorskip("onnxscript")
    from pmmtorch.runtime import OnnxTagger
    from pmmtorch.tagger.export import export

    tagger, sentences = build(case, LATENT | {"decoding": decoding}, "BIOES"), [text(30), [], text(1)]
    export(tagger, tmp_path / "model.onnx")
    assert OnnxTagger(tmp_path / "model.onnx").predict(sentences) == tagger.predict(sentences)


def test_what_is_not_offered_is_refused(tmp_path):
    from pmmtorch.tagger.export import export

    for problem, call in {
        "decoding must be one of": lambda: build("hmm", LATENT | {"decoding": "best"}),
        "decoding needs num_latent": lambda: build("hmm", {"decoding": "search"}),
        "must be one of marginals": lambda: setattr(build("hmm", LATENT), "decoding", "viterbi"),
        "num_latent of the head hmm must be a whole number": lambda: build("hmm", {"num_latent": 1.5}),
        "max_duration of the head hmm must be a whole number": lambda: build("hmm", {"max_duration": 0}),
        "is not converted": lambda: build("crf-lstm", DURATIONS).to_generative(),
        "max_duration cannot be exported": lambda: export(build("hmm", DURATIONS), tmp_path / "a.onnx"),
        "search cannot be exported": lambda: export(
            build("hmm", LATENT | {"decoding": "search"}), tmp_path / "a.onnx"
        ),
    }.items():
        with pytest.raises(ValueError, match=problem):
            call()


@pytest.mark.parametrize("head", ["triplet", "hidden_crf", "semi_hmm", "semi_crf"])
def test_from_the_command_line(head, tmp_path, capsys):
    pytest.importorskip("hydra")
    small, is_latent = ["data.sentences=60", "trainer.max_epochs=1"], not head.startswith("semi")
    assert not main(["train", f"head={head}", *small, f"output_dir={tmp_path / 'run'}"])
    model, words = str(tmp_path / "run" / "model"), tmp_path / "words.txt"
    words.write_text("Ada lived in Paris .\n")
    assert ("states a tag" if is_latent else "durations to 8") in (
        tmp_path / "run" / "report.html"
    ).read_text()
    capsys.readouterr()
    assert not main(["tag", model, str(words), "--format", "jsonl", "--k-best", "2"])
    answer = json.loads(capsys.readouterr().out)
    assert len(answer["k_best"]) == 2 and answer.get("k_best_certified") == (is_latent or None)
    searching = ["tag", model, str(words), "--format", "jsonl", "--decoding", "search"]
    if is_latent:
        main(searching)
        assert json.loads(capsys.readouterr().out)["tags"] == answer["k_best"][0]["tags"]
    else:
        with pytest.raises(SystemExit):
            main(searching)
        assert "decoding needs num_latent" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["distill", f"teacher={model}", "data=sample", f"output_dir={tmp_path / 'student'}"])
    assert "the teacher has num_latent or max_duration" in capsys.readouterr().err


def test_a_generative_tagger_starts_its_durations_from_the_runs():
    tags = [list("aabbbbb")] * 200 + [["a", None, "b", "b", "b", "b", "b"]] * 200
    tagger = Tagger.build([["x"] * 7] * 400, tags, {"name": "hmm", "max_duration": 3})
    lengths, tail = (scores.detach().exp() for scores in tagger.head.durations.scores())
    torch.testing.assert_close(lengths, torch.tensor([[0.0, 1, 0], [0, 0, 1]]), atol=0.01, rtol=0)
    assert tail[1].tolist() == pytest.approx([2 / 3, 1 / 3], abs=0.01)  # stays twice, then leaves
