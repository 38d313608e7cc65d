import json
import math
import runpy
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch
from seqeval.metrics import f1_score

from pmmtorch import Tagger
from pmmtorch.cli import main
from pmmtorch.data import load_sample

QUICK = ["data.sentences=60", "trainer.max_epochs=1"]


class Page(HTMLParser):
    """A report's element names, attribute names and text."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.attributes, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def run(output, *arguments):
    main([*arguments, f"output_dir={output}"])
    name = "results.json" if arguments[0] == "compare" else "metrics.json"
    return json.loads((output / name).read_text(encoding="utf-8"))


def refusal(capsys, *arguments):
    capsys.readouterr()
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code == 1
    message = capsys.readouterr().err
    assert "epoch 1  loss" not in message
    return message[message.index("error: ") :]


def same_weights(first, second):
    first, second = (Tagger.load(path / "model").state_dict() for path in (first, second))
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    output = tmp_path_factory.mktemp("runs") / "lr=1 (é)"
    run(output, "train")
    return output


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    output = tmp_path_factory.mktemp("comparison")
    return output, run(output, "compare", *QUICK)


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "pmmtorch", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--multirun" in done.stdout
    assert "argparse" in imported and "torch" not in imported


def test_metrics_are_those_of_the_saved_model(teacher):
    metrics = json.loads((teacher / "metrics.json").read_text())
    sentences, gold = load_sample().lists("test")
    predicted = Tagger.load(teacher / "model").predict(sentences)
    assert metrics["test"]["f1"] == pytest.approx(f1_score(gold, predicted))
    assert metrics["test"]["f1"] > 0.8
    assert metrics["dev"]["f1"] == max(row["dev_score"] for row in metrics["history"])
    assert f"{100 * metrics['test']['f1']:.2f}" in Page(teacher / "report.html").text


def test_the_resolved_config_repeats_the_run_and_another_seed_does_not(tmp_path):
    metrics = run(tmp_path / "a", "train", "head=pmm", "objective=hybrid", "data.task=pos", *QUICK)
    assert "f1" not in metrics["test"]
    run(tmp_path / "b", "train", "--config", str(tmp_path / "a" / "config.yaml"))
    run(tmp_path / "c", "train", "--config", str(tmp_path / "a" / "config.yaml"), "seed=1")
    assert same_weights(tmp_path / "a", tmp_path / "b")
    assert not same_weights(tmp_path / "a", tmp_path / "c")


def test_a_run_takes_one_thread_whatever_torch_started_with(tmp_path):
    torch.set_num_threads(2)
    run(tmp_path, "train", "head=hmm", *QUICK)
    assert torch.get_num_threads() == 1


def test_multirun(tmp_path):
    main(["train", "head=hmm,memm", "--multirun", *QUICK, f"output_dir={tmp_path}"])
    assert [json.loads((tmp_path / n / "metrics.json").read_text())["head"] for n in "01"] == ["hmm", "memm"]


def test_own_files_and_their_text_stays_text(tmp_path):
    kind = "<script>alert(1)</script>"
    train, test = tmp_path / "<b>a=(é)[x].conll", tmp_path / "test.conll"
    train.write_text(f"in\tADP\tO\nOslo\tPROPN\tB-{kind}\n\n" * 20 + f"Oslo\tPROPN\tI-{kind}\n", "utf-8")
    test.write_text("Oslo\tPROPN\tB-<img>\n")
    metrics = run(tmp_path / "a", "train", "data=files", f"data.train={train}", f"data.test={test}", QUICK[1])
    assert metrics["test"]["accuracy"] == 0
    assert Tagger.load(tmp_path / "a" / "model").metadata["label_column"] == 2
    page = Page(tmp_path / "a" / "report.html")
    assert not {"script", "img"} & set(page.elements)
    assert all(text in page.text for text in (train.name, kind, "B-<img> (1)", "conlleval does: 1"))
    assert "synthetic" not in page.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train data=files", "data.train is required"),
        ("train data=files data.train=absent.conll", "absent.conll: No such file"),
        ("train data=files data.train=ragged.conll", "ragged.conll, line 2"),
        ("train data=files data.train=broken.conll", "broken.conll, line 3"),
        ("train --config absent.yaml", "absent.yaml"),
        ("train epochs=3", "unknown option 'epochs'"),
        ("train +epochs=3", "unknown option 'epochs'"),
        ("train trainer.lr=3", "unknown option 'trainer.lr'"),
        ("train trainer.betas=[0.9,2.0]", "trainer.betas must be"),
        ("train hydra.run.dir=a", "output_dir="),
        ("train data=./..", "is a folder"),
        ("train head=pmm encoder.hidden_size=5", "no encoder"),
        ("train head.size=3", "size"),
        ("train head=lstm", "causal_crf"),
        ("train head=crf,pmm", "--multirun"),
        ("train pmm", "OPTION=VALUE"),
        ("train trainer.batch_size=0", "trainer.batch_size must be"),
        ("train trainer.max_epochs=many", "trainer.max_epochs must be"),
        ("train trainer.accelerator=abacus", "abacus"),
        ("train trainer.num_nodes=2", "MASTER_ADDR"),
        ("train -m trainer.devices=1,2", "the same devices"),
        ("train trainer.strategy=fsdp", "auto or ddp"),
        ("train trainer.precision=bf16-true", "bf16-mixed"),
        ("train trainer.accumulate_grad_batches=0", "trainer.accumulate_grad_batches must be"),
        ("train trainer.enable_checkpointing=true", "cannot be set"),
        ("train trainer.logger=cvs", "csv, tensorboard"),
        ("train trainer.logger._target_=os.getcwd", "not a subclass"),
        ("train trainer.logger={_target_:pytorch_lightning.loggers.CSVLogger,nme:a}", "nme"),
        ("train objective=hybrid generative_weight=-1", "generative_weight must be"),
        ("train generative_weight=0.5", "objective=hybrid"),
        ("train head=pmm objective=generative encoder=bilstm", "ahead|future"),
        ("train -m head=pmm,crf objective=generative", "generative"),
        ("compare heads=[crf] objectives=[generative]", "generative"),
        ("compare heads=[crf,typo]", "typo"),
        ("compare heads=[crf,pmm] head.transitions=neural", "transitions"),
        ("compare head=pmm", "heads="),
        ("compare sizes=[null,60] data.sentences=60", "twice"),
        ("compare objectives=[hybrid] generative_weight=[0.1,x]", "generative_weight must be"),
        ("compare seeds=0", "seeds must be"),
        ("compare sizes=[10,9999]", "9,999 sentences"),
        ("distill", "teacher is required"),
        ("distill teacher=absent", "text=FILE"),
        ("distill teacher=absent data=sample", "absent"),
        ("convert absent out", "absent"),
    ],
)
def test_bad_input_gets_one_message_before_training(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ragged.conll").write_text("a O\nb\nc O\n")
    (tmp_path / "broken.conll").write_text("a S-X\n\nb B-X\n\nc S-X\n")
    printed = refusal(capsys, *arguments.split())
    assert any(part in printed for part in message.split("|")), printed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.conll", "ragged.conll"]


@pytest.mark.parametrize("command", ["train", "compare"])
def test_another_run_is_never_overwritten(teacher, capsys, command):
    before = {path: path.read_bytes() for path in teacher.rglob("*") if path.is_file()}
    assert "already holds a run" in refusal(capsys, command, *QUICK, f"output_dir={teacher}")
    assert before == {path: path.read_bytes() for path in teacher.rglob("*") if path.is_file()}


def test_a_diverging_run_stops_and_frees_its_folder(tmp_path, capsys):
    arguments = ["train", "trainer.learning_rate=1e30", f"output_dir={tmp_path}"]
    assert "NaN" in refusal(capsys, *arguments)
    assert not any(tmp_path.iterdir())


def test_compare_trains_what_makes_sense_and_converts_the_causal_crf(comparison):
    output, results = comparison
    rows = {(row["head"], row["objective"]): row for row in results["runs"]}
    assert results["format_version"] == 1
    assert set(rows) == {
        *((head, "discriminative") for head in ("crf", "causal_crf", "memm", "hmm", "pmc", "pmm")),
        *((head, "generative") for head in ("hmm", "pmc", "pmm")),
        ("pmm", "converted"),
    }
    twin = rows["pmm", "converted"]
    assert twin["posterior_difference"] < 1e-5
    assert twin["test"]["accuracy"] == rows["causal_crf", "discriminative"]["test"]["accuracy"]
    assert Tagger.load(output / twin["folder"] / "converted").is_generative
    assert rows["pmm", "generative"]["parameters"] == rows["pmm", "discriminative"]["parameters"]


def test_word_likelihood_is_that_of_the_saved_model(comparison):
    output, results = comparison
    row = next(row for row in results["runs"] if row["objective"] == "generative")
    sentences = load_sample().lists("test")[0]
    total = Tagger.load(output / row["folder"] / "model").chain(sentences).log_partition().sum().item()
    assert row["test"]["word_nll"] == pytest.approx(-total / sum(map(len, sentences)), rel=1e-4)


def test_the_comparison_report_is_self_contained_and_complete(comparison):
    output, results = comparison
    page = Page(output / "report.html")
    assert page.elements.count("svg") >= 6 + 5  # the learning curves; λ, calibration and speed
    assert all(value.startswith("#") for name, value in page.attributes if name.endswith(("src", "href")))
    assert "synthetic" in page.text
    for row in results["runs"]:
        assert f"{100 * row['test']['accuracy']:.2f}" in page.text
        assert f"{row['tag_words_per_second']:,.0f}" in page.text
        assert "word_nll" not in row["test"] or f"{row['test']['word_nll']:.3f}" in page.text
        assert "posterior_difference" not in row or f"{row['posterior_difference']:.1e}" in page.text


def test_seeds_and_sizes_and_a_run_repeats_under_train(tmp_path):
    choice = ["heads=[hmm]", "objectives=[hybrid]", "generative_weight=0.3", "seeds=2", "sizes=[20,40]"]
    rows = run(tmp_path / "a", "compare", *choice, *QUICK)["runs"]
    assert [(row["train_size"], row["seed"]) for row in rows] == [(20, 0), (20, 1), (40, 0), (40, 1)]
    assert {row["generative_weight"] for row in rows} == {0.3}
    mean = (rows[0]["test"]["accuracy"] + rows[1]["test"]["accuracy"]) / 2
    assert f"{100 * mean:.2f}" in Page(tmp_path / "a" / "report.html").text
    last = tmp_path / "a" / rows[-1]["folder"]
    run(tmp_path / "b", "train", "--config", str(last / "config.yaml"))
    assert same_weights(last, tmp_path / "b")


def test_a_comparison_repeats_from_its_config(comparison, tmp_path):
    output, _ = comparison
    again = run(tmp_path, "compare", "--config", str(output / "config.yaml"), "heads=[memm,hmm]")
    assert len(again["runs"]) == 3
    assert all(same_weights(output / row["folder"], tmp_path / row["folder"]) for row in again["runs"])


def test_convert(comparison, teacher, tmp_path, capsys):
    source = comparison[0] / "runs" / "memm-discriminative-seed0" / "model"
    main(["convert", str(source), str(tmp_path / "twin")])
    sentences = load_sample().lists("dev")[0]
    twin = Tagger.load(tmp_path / "twin")
    assert twin.is_generative
    expected = Tagger.load(source).chain(sentences).marginals()
    torch.testing.assert_close(twin.chain(sentences).marginals(), expected, atol=1e-5, rtol=0)
    assert "twin" in refusal(capsys, "convert", str(source), str(tmp_path / "twin"))
    assert "distil" in refusal(capsys, "convert", str(teacher / "model"), str(tmp_path / "other"))


def test_distillation_lowers_the_kl_that_it_reports(teacher, tmp_path, monkeypatch, capsys):
    arguments = ["distill", f"teacher={teacher / 'model'}", "data=sample"]
    untrained = run(tmp_path / "a", *arguments, "trainer.max_epochs=1", "trainer.learning_rate=0")
    trained = run(tmp_path / "b", *arguments, "trainer.max_epochs=3")
    assert 0 < trained["test"]["kl"] < untrained["test"]["kl"] / 2
    assert f"{trained['test']['kl']:.4f}" in Page(tmp_path / "b" / "report.html").text

    sentences = load_sample().lists("test")[0]
    student = Tagger.load(tmp_path / "b" / "model")
    assert student.is_generative and student.look_ahead == 0
    total = Tagger.load(teacher / "model").chain(sentences).kl(student.chain(sentences)).sum().item()
    assert trained["test"]["kl"] == pytest.approx(total / sum(map(len, sentences)), rel=1e-3)

    monkeypatch.setattr(sys, "argv", ["plot_delay.py", str(tmp_path / "b"), f"--output={tmp_path / 'a.svg'}"])
    runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "plot_delay.py"), run_name="__main__")
    assert f"whole sentence: {100 * trained['test']['f1']:.2f}" in capsys.readouterr().out
    assert "delay, words" in (tmp_path / "a.svg").read_text("utf-8")


def test_distillation_on_raw_text_from_yaml(teacher, tmp_path, capsys):
    text = tmp_path / "raw.txt"
    text.write_text("\n".join(" ".join(words) for words in load_sample(seed=1).lists("dev")[0]))
    (tmp_path / "job.yaml").write_text(json.dumps({"teacher": str(teacher / "model"), "text": str(text)}))
    job = ["distill", "--config", str(tmp_path / "job.yaml"), "trainer.max_epochs=1"]

    alone = run(tmp_path / "a", *job)
    assert (alone["train_size"], alone["teacher"]["test"]["accuracy"]) == (160, 1)
    assert math.isfinite(alone["test"]["kl"])
    assert "agreement with the teacher" in Page(tmp_path / "a" / "report.html").text
    assert run(tmp_path / "b", *job, "data=sample", "data.sentences=30")["train_size"] == 230
    assert "text=" in refusal(capsys, *job, "data=sample", "data.task=pos", f"output_dir={tmp_path / 'c'}")
