import gzip
import json
import os
from pathlib import Path

import pytest

import pmmtorch
from pmmtorch.data import load_files, load_sample
from pmmtorch.schemes import convert

# What the Perl conlleval prints for team UH-RiTUAL's entry to the WNUT-17 shared task.
UH_RITUAL = """\
processed 23394 tokens with 1079 phrases; found: 617 phrases; correct: 355.
accuracy:  94.18%; precision:  57.54%; recall:  32.90%; FB1:  41.86
      corporation: precision:  31.91%; recall:  22.73%; FB1:  26.55  47
    creative-work: precision:  36.67%; recall:   7.75%; FB1:  12.79  30
            group: precision:  41.79%; recall:  16.97%; FB1:  24.14  67
         location: precision:  56.92%; recall:  49.33%; FB1:  52.86  130
           person: precision:  70.72%; recall:  50.12%; FB1:  58.66  304
          product: precision:  30.77%; recall:   9.45%; FB1:  14.46  39
"""


def test_score_prints_what_conlleval_prints(run):
    root = Path(os.environ.get("PMMTORCH_DATA", "missing"))
    if not (reference := root / "scorer-reference").is_dir():
        pytest.skip("needs the reference outputs under PMMTORCH_DATA")
    with gzip.open(reference / "result.txt.gz", "rt") as file:
        assert run("score", reference / "output.txt.gz").startswith(file.read())
    gold = root / "wnut17" / "emerging.test.annotated.gz"
    assert run("score", gold, reference / "uh_ritual.gz").startswith(UH_RITUAL)


def test_each_kind_of_f1_is_named(run):
    assert run("score", "-", stdin="a B-X I-X\nb I-X I-X\n").splitlines()[-2:] == [
        "  conlleval-style: precision: 100.00%; recall: 100.00%; F1: 100.00",
        "      strict IOB2: precision:   0.00%; recall:   0.00%; F1:   0.00",
    ]
    assert "with 2 phrases; found: 2 phrases; correct: 2" in run("score", "-", stdin="a U-X U-X\nb U-X U-X\n")


def test_parts_of_speech_get_accuracy_alone(run):
    output = run("score", "-", stdin="went VBD RBD\n")
    assert "accuracy:   0.00%" in output and "F1" not in output and "FB1" not in output


def test_two_files_may_differ_in_format_and_scheme(run):
    Path("gold.jsonl").write_text('{"text": "New York is big", "spans": [[0, 8, "LOC"]]}')
    Path("guess").write_text("New B-LOC\nYork L-LOC\nis O\nbig U-LOC\n")
    scores = json.loads(run("score", "gold.jsonl", "--json", "guess"))
    assert (scores["accuracy"], scores["strict"]["precision"], scores["recall"]) == (0.75, 0.5, 1)


def test_gold_tags_that_tag_kept_are_not_taken_for_predictions(run, models):
    Path("gold.jsonl").write_text('{"tokens": ["We", "left"], "ner": ["B-NEW", "O"]}')
    run("tag", models / "features", "gold.jsonl", "-o", "guess.jsonl")
    scores = json.loads(run("score", "gold.jsonl", "guess.jsonl", "--label-column", "ner", "--json"))
    assert scores["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        ("a O\n\nb O\n\nc O\n", "sentence 1 has 2 words at gold, line 1, but 1 at guess, line 1"),
        ("a O\nb O\n", "guess ends after 1 sentences, but another starts at gold, line 4"),
        ("a O\nb O\n\nc O\n\nd O\n", "gold ends after 2 sentences, but another starts at guess, line 6"),
        ("a O\nb O\n\n\nx O\n", "gold, line 4 has the word 'c', but guess, line 5 has 'x'"),
    ],
)
def test_files_that_do_not_line_up(refusal, predicted, message):
    Path("gold").write_text("a B-X\nb O\n\nc O\n")
    Path("guess").write_text(predicted)
    assert message in refusal("score", "gold", "guess")


def test_one_file_needs_two_columns_of_tags(refusal):
    assert "give GOLD and PREDICTED" in refusal(
        "score", "-", stdin="".join(f"{word} O\n" for word in "abcde")
    )
    assert "is JSON" in refusal("score", "-", stdin='{"tokens": ["a"], "tags": ["O"]}')


def test_evaluate_reports_unseen_tags_and_refuses_another_task(run, refusal, models, caplog):
    scores = json.loads(run("evaluate", models / "features", "-", "--json", stdin="We O\nsaw B-NEW\n"))
    assert (scores["accuracy"], scores["recall"]) == (0.5, 0)
    assert "never saw count as errors: B-NEW (1)" in caplog.text
    assert "is label_column right" in refusal("evaluate", models / "ner", "-", stdin="We PRON\n")


def save(path, sentences, tag_lists, row):
    pairs = zip(sentences, tag_lists, strict=True)
    Path(path).write_text("\n".join("".join(map(row.format, *pair)) for pair in pairs))


def test_a_trained_model_remembers_its_file(run):
    """The folder is in IOB1, partly unlabelled, and has its words and tags in unusual columns."""
    corpus, folder = load_sample(sentences=80), Path("mine")
    folder.mkdir()
    for split in ("train", "dev", "test"):
        sentences, tags = corpus.lists(split)
        tags = [convert(row, "IOB1") for row in tags]
        tags[0][0], tags[1] = "_", ["I-PER", "B-PER", *tags[1][2:]]
        save(folder / f"{split}.txt", sentences, tags, "x {1} {0} B-NP\n")
    options = "data.word_column=2", "data.label_column=1", "data.lowercase=true", "head=feature_crf"
    run("train", "data=mine", *options, "output_dir=out")
    reported = json.loads(Path("out/metrics.json").read_text())["test"]
    assert (
        json.loads(run("evaluate", "out/model", "mine/test.txt", "--json")) == {"scheme": "IOB1"} | reported
    )
    assert reported["f1"] > 0.4
    assert "Jordan\tI-PER" in run("tag", "out/model", stdin="We met Jordan")

    save("iob2.conll", *corpus.lists("test"), "{}\t{}\n")
    other = json.loads(run("evaluate", "out/model", "iob2.conll", "--json"))
    assert other["scheme"] == "IOB2" and other["strict"]["f1"] == pytest.approx(reported["f1"], abs=0.01)
    assert "NP:" in run("score", "mine/test.txt", "--label-column", 3, "--predicted-column", 1)


def test_training_on_a_dataset_in_memory(run):
    rows = load_sample(sentences=40).splits["train"].map(lambda row: {"tags": ["_", *row["tags"][1:]]})
    corpus = load_files(rows, convert_to="BIOES", lowercase=True)
    tagger = pmmtorch.train(
        corpus, "head=hmm", "objective=generative", "trainer.max_epochs=1", "output_dir=a"
    )
    assert "S-PER" in tagger.labels and "_" not in tagger.labels
    assert {tag[0] for tags in tagger.predict(corpus.lists("test")[0]) for tag in tags} <= set("BIO")
    Path("text").write_text("\n".join(map(" ".join, rows["tokens"])))
    run("distill", "teacher=a/model", "text=text", "trainer.max_epochs=1", "output_dir=b")
    student = pmmtorch.Tagger.load("b/model")
    assert (student.metadata["answer_scheme"], student.metadata["lowercase"]) == ("IOB2", True)


def test_predictions_of_o_alone_are_not_passed_over_for_the_gold_column(run, refusal):
    Path("gold").write_text("a\tB-X\nb\tO\n")
    Path("both").write_text("a\tB-X\tO\nb\tO\tO\n")
    assert "set predicted_column" in refusal("score", "gold", "both")
    assert "found: 0 phrases" in run("score", "gold", "both", "--predicted-column", "2")
