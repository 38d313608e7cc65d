import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from signal_cases import accuracy, as_csv, recordings

from pmmtorch import Tagger
from pmmtorch.cli import main


@pytest.mark.parametrize("page", ["signals.md", "few-labels.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```(\w+)\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text("utf-8"), re.S
    )
    for language, code in blocks:
        if language == "python":
            exec(code, {})
        elif "ewt_" not in code:
            for command in code.splitlines():
                main(shlex.split(command, comments=True)[1:])
    assert list(Path("runs").glob("*/report.html"))


def test_a_crf_trains_on_a_table_and_every_output_has_its_tags(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text(as_csv(*recordings(30)).replace("walk", "=walk"))
    sequences, gold = recordings(2, seed=1)
    Path("b.csv").write_text(as_csv(sequences, gold).replace("walk", "=walk"))
    np.save("b.npy", sequences)
    quick = "encoder.hidden_size=8 trainer.max_epochs=6 trainer.batch_size=4 trainer.learning_rate=0.03"
    main(f"train data=a.csv head=causal_crf {quick} output_dir=run".split())
    expected = Tagger.load("run/model").predict(sequences)
    right = accuracy(np.char.lstrip(expected, "="), gold)
    assert right > 0.85

    def run(command):
        capsys.readouterr()
        main(command.split())
        return capsys.readouterr().out

    flat = np.concatenate(expected).tolist()
    assert json.loads(run("evaluate run/model b.csv --json"))["accuracy"] == pytest.approx(right)
    assert [row.split("\t")[2] for row in run("tag run/model b.npy").splitlines()] == ["tag", *flat]
    objects = [json.loads(line) for line in run("tag run/model b.csv --k-best 2").splitlines()]
    assert [one["k_best"][0]["tags"] for one in objects] == expected
    assert [
        [s["label"] for s in one["segments"] for _ in range(s["start"], s["end"])] for one in objects
    ] == expected
    lines = run("tag run/model b.csv --stream").splitlines()
    assert [tag for line in lines for tag in json.loads(line)["committed"]] == flat

    run("tag run/model b.csv --keep-columns -o c.csv")
    rows = list(csv.DictReader(Path("c.csv").read_text().splitlines()))
    assert [row["predicted"] for row in rows] == [tag.replace("=", "'=") for tag in flat]
    assert [float(row["y"]) for row in rows] == np.concatenate(sequences)[:, 1].tolist()
