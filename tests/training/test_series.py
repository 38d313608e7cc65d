"""A comparison grows, keeps its finished runs, and survives a failed one."""

import json
import re
import shlex
from pathlib import Path

import pytest
from long_runs import during_batch, kill, result

from pmmtorch.cli import main
from pmmtorch.data import load_sample

COMMAND = ["compare", "heads=[hmm]", "data=my.conll", "trainer.max_epochs=1", "output_dir=a"]  # a batch a run


def save(name, count):
    rows = zip(*load_sample(sentences=count).lists("train"), strict=True)
    Path(name).write_text("\n".join("".join(map("{} {}\n".format, *pair)) for pair in rows))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("my.conll", 20)


def failure(capsys, *arguments):
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code == 1
    return capsys.readouterr().err.partition("error: ")[2]


def out_of_memory():
    raise RuntimeError("out of memory")


def test_a_failed_run_costs_only_itself_and_is_tried_again(capsys):
    with during_batch(1, out_of_memory):
        message = failure(capsys, *COMMAND)
    assert (
        "1 of 2 runs failed" in message and "hmm-discriminative-seed0: RuntimeError: out of memory" in message
    )
    results = json.loads(Path("a/results.json").read_text())
    assert [run["objective"] for run in results["runs"]] == ["generative"] and len(results["failed"]) == 1
    assert "out of memory" in Path("a/report.html").read_text()

    with during_batch(2, kill):
        main(COMMAND)
    main([*COMMAND, "output_dir=b"])
    assert result("a") == result("b") and "out of memory" not in Path("a/report.html").read_text()

    Path("a/results.json").unlink()
    Path("a/runs/hmm-generative-seed0/report.json").unlink()
    with during_batch(1, kill):
        main(COMMAND)
    assert result("a")["results.json"] == result("b")["results.json"]


def test_a_comparison_grows_but_never_mixes_or_drops_runs(capsys):
    main([*COMMAND, "objectives=[generative]"])
    grown = [*COMMAND, "objectives=[generative,hybrid]", "generative_weight=[0.01,0.5]"]
    with during_batch(3, kill):
        main(grown)
    before = result("a")
    assert [run["generative_weight"] for run in before["results.json"]["runs"]] == [1, 0.01, 0.5]
    assert "Scores against λ" in Path("a/report.html").read_text("utf-8")

    assert "leaves out, hmm-hybrid-weight0.01-seed0" in failure(capsys, *COMMAND)
    assert "trainer.max_epochs is 1 there" in failure(capsys, *grown, "trainer.max_epochs=2")
    save("my.conll", 21)
    assert "data that has changed" in failure(capsys, *grown)
    assert result("a") == before


def test_the_users_own_config_is_not_taken_for_a_comparison(capsys):
    Path("a").mkdir()
    Path("a/config.yaml").write_text("heads: [hmm]  # mine\n")
    assert "already holds" in failure(capsys, *COMMAND)
    assert Path("a/config.yaml").read_text().endswith("mine\n")


def test_discriminative_runs_are_baselines_without_the_unlabelled_sentences():
    main([*COMMAND, "data.unlabelled=rest", "sizes=[10]", "self_training=0"])
    runs = json.loads(Path("a/results.json").read_text())["runs"]
    assert [(run["objective"], run["unlabelled_size"]) for run in runs] == [
        ("discriminative", 0),
        ("generative", 6),
    ]


def test_when_every_run_fails_there_is_no_report(capsys):
    message = failure(capsys, *COMMAND, "heads=[crf]", "trainer.learning_rate=1e30", "trainer.batch_size=2")
    assert "every run failed" in message and "NaN" in message
    assert not [path for path in Path("a").rglob("*") if path.is_file()]


def test_the_examples_on_the_reports_page_run():
    save("test.conll", 20)
    text = (Path(__file__).parents[2] / "docs" / "reports.md").read_text("utf-8")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "bash" else []:
            arguments = shlex.split(line, comments=True)[1:]
            main(arguments + ["trainer.max_epochs=1"] * (arguments[0] in ("train", "compare")))
    assert all(
        Path(name).stat().st_size
        for name in ("model.html", "tool.json", "mine.html", "runs/b/tables/scores.tex")
    )
