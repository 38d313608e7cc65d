"""Run the examples in the pages on data, training and distillation."""

import re
import shlex
from pathlib import Path

import pytest

from pmmtorch.cli import main
from pmmtorch.data import load_sample

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["data.md", "training.md", "distillation.md"])
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sentences, tags = load_sample(sentences=40).lists("train")
    rows = ["".join(map("{}\t_\t{}\n".format, *pair)) for pair in zip(sentences, tags, strict=True)]
    for name in "abc":
        Path(f"{name}.conll").write_text("\n".join(rows))
    Path("sentences.txt").write_text("\n".join(map(" ".join, sentences)))

    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    for number, (language, code) in enumerate(blocks):
        if language == "python":
            exec(code, {})
        elif language == "yaml":
            Path(code.split()[1]).write_text(code)  # the first line is a comment with the file's name
        elif "ewt_" not in code:
            for line, command in enumerate(code.splitlines()):
                output = [] if "output_dir=" in command else [f"output_dir=out/{number}-{line}"]
                brief = ["trainer.max_epochs=1", *["data.sentences=100"] * (page == "training.md")]
                main([*shlex.split(command, comments=True)[1:], *output, *brief])
                assert ("seed: " if "--show" in command else "Report: ") in capsys.readouterr().out
