"""The feature CRF from the command line, in its manual and in its benchmark."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from feature_cases import plain

from pmmtorch import FeatureCRF, Tagger
from pmmtorch.cli import main
from pmmtorch.data import load_sample
from pmmtorch.evaluation.scores import score

ROOT = Path(__file__).parents[2]


def test_train_takes_a_function_from_yaml_and_its_config_repeats_the_run(tmp_path):
    config = tmp_path / "my.yaml"
    config.write_text("head: {name: feature_crf, features: feature_cases.plain, max_iterations: 9}\n")
    main(["train", "--config", str(config), "data.sentences=50", f"output_dir={tmp_path / 'a'}"])
    main(["train", "--config", str(tmp_path / "a/config.yaml"), f"output_dir={tmp_path / 'b'}"])
    first, second = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in "ab")
    assert first["iterations"] == 9 and first["test"] == second["test"]
    sentences, gold = load_sample(sentences=50).lists("test")
    predicted = Tagger.load(tmp_path / "a/model", features=plain).predict(sentences)
    assert score(gold, predicted, "IOB2")["f1"] == first["test"]["f1"] > 0


def test_tag_and_evaluate_read_its_folder(tmp_path, capsys):
    corpus = load_sample(sentences=50)
    crf = FeatureCRF(max_iterations=10).fit(*corpus.lists("train"))
    model, file = str(tmp_path / "model"), tmp_path / "test.conll"
    crf.save(model)
    sentences, gold = corpus.lists("dev")
    rows = ["".join(map("{}\t{}\n".format, *pair)) for pair in zip(sentences, gold, strict=True)]
    file.write_text("\n".join(rows), encoding="utf-8")

    main(["tag", model, str(file), "--format", "jsonl"])
    assert [json.loads(line)["tags"] for line in capsys.readouterr().out.splitlines()] == crf.predict(
        sentences
    )
    main(["evaluate", model, str(file)])
    assert f"{100 * crf.score(sentences, gold):.2f}%" in capsys.readouterr().out


def test_compare_gives_it_the_discriminative_objective_alone(tmp_path):
    quick = ["data.sentences=30", "trainer.max_epochs=1", f"output_dir={tmp_path}"]
    main(["compare", "heads=[feature_crf,hmm]", *quick])
    runs = json.loads((tmp_path / "results.json").read_text())["runs"]
    assert [run["objective"] for run in runs if run["head"] == "feature_crf"] == ["discriminative"]
    assert len(runs) == 3 and "Feature CRF" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("objective=generative", "only the discriminative objective"),
        ("encoder=bilstm", "takes no encoder"),
        ("trainer.max_epochs=3", "trainer.max_epochs has no effect"),
        ("head.l1=1", "no option 'l1'; it has: .*c1"),
        ("head.features=feature_cases.missing", "cannot import features=feature_cases.missing"),
    ],
)
def test_options_that_cannot_work_are_refused(override, message, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["train", "head=feature_crf", "data.sentences=5", override, f"output_dir={tmp_path / 'a'}"])
    assert re.search(message, capsys.readouterr().err) and not (tmp_path / "a").exists()


def test_it_is_refused_as_a_student(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["distill", "teacher=any", "data=sample", "head=feature_crf", f"output_dir={tmp_path}"])
    assert "not a student" in capsys.readouterr().err


def test_the_examples_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/features.md").read_text("utf-8"), re.DOTALL)
    names = {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        elif code.startswith("pmmtorch"):
            for command in code.splitlines():
                main(shlex.split(command, comments=True)[1:])
    assert names["crf"].score(names["X"], names["y"]) > 0.9
    assert Path("runs/f/model/model.json").is_file()


def test_the_benchmark_has_a_row_for_each_system(tmp_path, capsys):
    benchmark = runpy.run_path(str(ROOT / "scripts/benchmark_tagging.py"))
    corpus = load_sample(sentences=30)
    untrained = {"untrained": Tagger.build(*corpus.lists("train"), head="feature_crf")}
    benchmark["compare"](corpus, untrained, list(benchmark["TRAINERS"]), 1)
    rows = re.findall(r"^\| (.+?) \| ([\d.]+) \|.*×\) \|$", capsys.readouterr().out, re.MULTILINE)
    assert [name for name, _ in rows] == [*benchmark["TRAINERS"], "untrained"]
    assert float(rows[-1][1]) < min(float(f1) for _, f1 in rows[:-1])
