import itertools
import json
import select
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch

from pmmtorch import Tagger
from pmmtorch.data import lines, read
from pmmtorch.labels import find_spans
from pmmtorch.runtime import OnnxTagger
from pmmtorch.schemes import convert
from pmmtorch.tagger.annotation import annotate

TEXT = "We met Jordan, in Lake Chester.\n\n#tag São\n"
WORDS = [["We", "met", "Jordan", ",", "in", "Lake", "Chester", "."], ["#tag", "São"]]
CONLLU = """\
# text = don't go
1-2\tdon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tdo\tdo\t{}\tVBP\t_\t0\troot\t_\t{}
2\tn't\tnot\t{}\tRB\t_\t1\tadvmod\t_\tSpaceAfter=No{}
2.1\tgo\tgo\tVERB\tVB\t_\t_\t_\t_\t_


# sent_id = 2
1\t"\t_\t{}\t_\t_\t0\troot\t_\t{}

# the end
"""


def objects(output):
    return [json.loads(line) for line in output.splitlines()]


def rows(template, separator="\n"):
    return separator.join(
        "".join(template.format(w, at, n) for at, w in enumerate(s, 1)) for n, s in enumerate(WORDS)
    )


INPUTS = {
    "raw.txt": TEXT,
    "words": rows("{0}\n"),
    "words.tsv": rows("{0}\n"),
    "tabs.txt": rows("{0}\t_\n"),
    "spaces.txt": "-DOCSTART- -X- O\n\n" + rows("{0} NN O\r\n"),
    "numbered.iob2": rows("{1}\t{0}\tO\t-\n"),
    "table.csv": "sentence_id,word\n" + rows('{2},"{0}"\n', ""),
    "tokens.jsonl": "".join(json.dumps({"tokens": words}) + "\n" for words in WORDS),
    "texts.json": json.dumps([{"text": line} for line in TEXT.splitlines()]),
}


@pytest.mark.parametrize("name", INPUTS)
def test_every_input_gets_the_tags_of_predict(run, models, name):
    Path(name).write_bytes(INPUTS[name].encode())
    tags = Tagger.load(models / "ner").predict(WORDS)
    expected = "".join(
        "".join(map("{}\t{}\n".format, *pair)) + "\n" for pair in zip(WORDS, tags, strict=True)
    )
    assert run("tag", models / "ner", "-f", "columns", name) == expected
    assert run("tag", models / "ner", "-f", "columns", stdin=INPUTS[name]) == expected


def test_text_in_lines_of_equal_length_is_still_text(run, models):
    found = objects(run("tag", models / "pos", "-f", "jsonl", stdin="I saw Ada .\nWe met Bo .\n" * 20))
    assert [len(one["tokens"]) for one in found] == [4] * 40
    [one] = objects(run("tag", models / "pos", "-f", "jsonl", "--input-format", "words", stdin="a,b c."))
    assert one["tokens"] == ["a,b", "c."] and "spans" not in one


@pytest.mark.parametrize("model", ["ner", "pos", "bioes", "pmm", "features", "converted"])
def test_every_output_can_be_trained_on_and_evaluated(run, models, model):
    tags = Tagger.load(models / model).predict(WORDS)
    for name in ("out.conll", "out.conllu", "out.jsonl.gz"):
        assert run("tag", models / model, "-o", name, stdin=TEXT) == ""
        assert read(name)[:] == {"tokens": WORDS, "tags": tags}
        assert json.loads(run("evaluate", models / model, name, "--json"))["accuracy"] == 1


@pytest.mark.parametrize("piece", [200, 2**18])
def test_conllu_keeps_all_but_the_tags(run, models, monkeypatch, piece):
    monkeypatch.setattr(lines, "_PIECE_BYTES", piece)
    source, words = CONLLU.format("X", "_", "X", "", "X", "NER=old"), [["do", "n't"], ['"']]
    (a, b), (c,) = Tagger.load(models / "pos").predict(words)
    assert run("tag", models / "pos", stdin=source) == CONLLU.format(a, "_", b, "", c, "NER=old")
    (a, b), (c,) = Tagger.load(models / "ner").predict(words)
    assert run("tag", models / "ner", stdin=source) == CONLLU.format(
        "X", f"NER={a}", "X", f"|NER={b}", "X", f"NER={c}"
    )


def test_kept_columns_score_as_evaluate_does(run, models):
    Path("gold").write_text(rows("{0} NN B-PER\n"), encoding="utf-8")
    tagged = run("tag", models / "ner", "gold", "--keep-columns")
    assert tagged.startswith("We\tNN\tB-PER\t")
    assert run("score", "-", stdin=tagged) == run("evaluate", models / "ner", "gold")


def test_jsonl_keeps_its_keys_and_points_into_the_text(run, models):
    text = "  😀 We met\tJordan Hill, São"
    source = json.dumps({"id": 7, "text": text}) + '\n{"text": ""}\n{"tokens": ["", "\u200b", "\xa0"]}'
    first, empty, odd = objects(run("tag", models / "pmm", "--k-best", 2, stdin=source))
    assert first["id"] == 7 and first["spans"]
    assert [text[start:end] for start, end in first["offsets"]] == first["tokens"]
    for span, (label, start, end) in zip(first["spans"], find_spans(first["tags"]), strict=True):
        assert text[span["start"] : span["end"]].split() == span["text"].split()
        assert (span["label"], "".join(span["text"].split())) == (label, "".join(first["tokens"][start:end]))
    assert first["k_best"][0]["tags"] == first["tags"]
    assert (empty["tags"], len(odd["tags"])) == ([], 3)


@pytest.mark.parametrize("labels", ["O B-X I-X B-Y I-Y", "O B-X I-X E-X S-X", "O I-X I-Y", "O B-X I-X I-Y"])
def test_probabilities_equal_sums_over_all_paths(labels):
    torch.manual_seed(0)
    sentences, names = [list("abca"), list("b"), list("ccb")], labels.split()
    tagger = Tagger.build([["a"]], [["O"]], {"name": "crf", "transitions": "neural"}, "window", labels=names)
    for parameter in tagger.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    annotations = annotate(tagger, sentences, k_best=6)
    assert any(found.spans for found in annotations)
    for words, found in zip(sentences, annotations, strict=True):
        paths = [list(path) for path in itertools.product(names, repeat=len(words))]
        shares = tagger.chain([words] * len(paths)).log_prob(tagger.labels.encode(paths)).exp().tolist()
        mass = Counter()
        for path, share in zip(paths, shares, strict=True):
            mass.update(dict.fromkeys([*find_spans(path), *enumerate(path), tuple(path)], share))
        assert found.confidences == pytest.approx([mass[item] for item in enumerate(found.tags)], abs=1e-5)
        assert dict(found.spans) == pytest.approx(
            {span: mass[span] for span in find_spans(found.tags)}, abs=1e-5
        )
        best = sorted(filter(None, shares), reverse=True)[:6]
        assert [share for _, share in found.paths] == pytest.approx(best, abs=1e-5)
        assert [mass[tuple(path)] for path, _ in found.paths] == pytest.approx(best, abs=1e-5)


def test_a_model_reads_and_answers_as_its_training_file_did(run, models):
    tagger = Tagger.load(models / "bioes")
    inner = tagger.labels.decode(
        tagger.chain([[word.lower() for word in words] for words in WORDS]).viterbi()
    )
    assert tagger.labels.scheme == "BIOES" and any(tag[0] in "ES" for tag in inner[0])
    assert tagger.predict([[word.upper() for word in words] for words in WORDS]) == [
        convert(t, "IOB2") for t in inner
    ]
    run("export", models / "bioes", "model.onnx")
    assert OnnxTagger("model.onnx").predict(WORDS) == tagger.predict(WORDS)
    found = objects(run("tag", models / "bioes", "-f", "jsonl", "--scheme", "bioes", stdin=TEXT))
    assert [(one["tokens"], one["tags"]) for one in found] == list(zip(WORDS, inner, strict=True))


@pytest.mark.parametrize(
    ("model", "options"), [("pos", []), ("bioes", []), ("converted", []), ("pmm", ["--scheme", "BILOU"])]
)
def test_a_stream_commits_the_tags_of_whole_sentences(run, models, monkeypatch, model, options):
    whole = objects(run("tag", models / model, "-f", "jsonl", *options, stdin=TEXT))
    monkeypatch.setattr(lines, "_PIECE_BYTES", 2)
    steps = objects(run("tag", models / model, "--stream", *options, stdin=TEXT.rstrip()))
    for number, sentence in enumerate(whole):
        *pushed, end = own = [step for step in steps if step["utterance"] == number]
        assert end["end"] and [step["word"] for step in pushed] == sentence["tokens"]
        assert [tag for step in own for tag in step["committed"]] == sentence["tags"]
        assert [word for step in own for word in step["committed_words"]] == sentence["tokens"]
        assert sum(pushed[-1]["probs"].values()) == pytest.approx(1, abs=1e-4)


def test_only_a_stream_has_no_length_limit(run, refusal, models, monkeypatch):
    monkeypatch.setattr("pmmtorch.data.records.MAX_SENTENCE_LENGTH", 5)
    assert "line 2: the sentence is past the limit" in refusal(
        "tag", models / "pmm", stdin="a b\n" + "a " * 6
    )
    steps = objects(run("tag", models / "pmm", "--stream", "--max-delay", 0, stdin="a " * 6))
    assert [len(step["committed"]) for step in steps] == [1] * 6 + [0]


def test_the_input_is_held_a_piece_at_a_time(run, models, monkeypatch):
    sizes, predict = [], Tagger.predict
    monkeypatch.setattr(lines, "_PIECE_BYTES", 100)
    monkeypatch.setattr(Tagger, "predict", lambda self, rows: sizes.append(len(rows)) or predict(self, rows))
    assert run("tag", models / "ner", stdin="We saw it\n" * 100).count("\n") == 400
    assert sizes == [10] * 10


@pytest.mark.skipif(sys.platform == "win32", reason="selects on a pipe")
@pytest.mark.parametrize(("options", "sent"), [(["-f", "jsonl"], b"Ada lived\n"), (["--stream"], b"Ada ")])
def test_answers_come_while_the_input_is_open_and_need_no_training_library(models, options, sent):
    code = "import sys; from pmmtorch.cli import main; main(); print(*sys.modules, file=sys.stderr)"
    command = [sys.executable, "-c", code, "tag", models / "pmm", *options]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, bufsize=0) as process:
        process.stdin.write(sent)
        assert select.select([process.stdout], [], [], 120)[0]
        assert b'"Ada"' in process.stdout.readline()
        loaded = set(process.communicate()[1].decode().split())
    assert "torch" in loaded and not loaded & {"pytorch_lightning", "datasets", "hydra", "seqeval"}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pmmtorch", "tag", "--help"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "pmmtorch.cli" in loaded and not {"torch", "numpy", "hydra"} & set(loaded)


def test_no_file_is_lost(run, refusal, models):
    Path("in.txt").write_text("We left\n")
    Path("link.txt").symlink_to("in.txt")
    Path("old").write_text("kept")
    for target in ("in.txt", "link.txt", models / "ner" / "model.json"):
        assert "also an input" in refusal("tag", models / "ner", "in.txt", "-o", target, "--overwrite")
    assert "already exists" in refusal("tag", models / "ner", "in.txt", "-o", "old")
    assert "line 2" in refusal("tag", models / "ner", "-o", "old", "--overwrite", stdin='{"text": "a"}\n{')
    assert {path.name: path.read_text() for path in Path().iterdir()} == {
        "in.txt": "We left\n",
        "link.txt": "We left\n",
        "old": "kept",
    }
    run("tag", models / "ner", "in.txt", "-o", "old", "--overwrite")
    assert Path("old").read_text().startswith("We\t")


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ("ner absent.txt", "", "absent.txt: No such file"),
        ("absent", "", "not a model folder"),
        ("ner --stream", "", "bidirectional"),
        ("features --stream", "", "cannot stream"),
        ("pmm a.conllu --stream", "", "running text"),
        ("ner --k-best 2 -f conllu", "", "JSONL only"),
        ("ner --k-best 1001", "", "between 1 and 1,000"),
        ("ner --max-delay 2", "", "needs --stream"),
        ("pos --scheme BIOES", "", "mark spans"),
        ("ner --scheme XYZ", "", "must be one of"),
        ("ner --device nowhere", "", "cannot use --device"),
        ("pos -f conllu --label-column form", "a b", "cannot take tags"),
        ("ner -f columns", '{"tokens": ["a\\tb"]}', "line 1: a word holds a tab"),
        pytest.param("ner", "a b\n" + "a" * 100_001, "line 2: the word", id="long word"),
        pytest.param("pmm --stream", "\n" + "a" * 100_001, "line 2: the word", id="long streamed word"),
    ],
)
def test_bad_input_gets_one_message(refusal, models, arguments, stdin, message):
    model, *rest = arguments.split()
    assert message in refusal("tag", models / model, *rest, stdin=stdin)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("model.json", '{"format_version": 99}', "newer"), ("weights.safetensors", "cut", "damaged")],
)
def test_a_damaged_or_newer_model_is_named(refusal, models, name, content, message):
    Path(shutil.copytree(models / "ner", "copy"), name).write_text(content)
    assert message in refusal("tag", "copy") and message in refusal("evaluate", "copy", "-", stdin="a O")


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", 'id,text\n1,We met Jordan.\n2,"Ada, who left"\n'), ("a.txt", "1\tWe met Jordan.\n")],
)
def test_a_table_of_texts_is_not_taken_for_words(refusal, models, name, content):
    Path(name).write_text(content)
    assert "a text in each row" in refusal("tag", models / "ner", name)


def test_corrected_spans_are_not_ignored_in_training(run, models):
    [answer] = objects(run("tag", models / "ner", "--format", "jsonl", stdin="Ada left"))
    answer["spans"] = [{"start": 0, "end": 3, "label": "NEW"}]
    Path("a.jsonl").write_text(json.dumps(answer))
    with pytest.raises(ValueError, match="line 1: its tags and its spans disagree"):
        read("a.jsonl")
    assert read("a.jsonl", label_column="spans")[0]["tags"] == ["B-NEW", "O"]
