import re
import shlex
from pathlib import Path

from pmmtorch.data import load_sample

PAGE = Path(__file__).parents[2] / "docs" / "tagging.md"


def test_the_examples_run(run):
    pairs = zip(*load_sample().lists("dev"), strict=True)
    Path("test.conll").write_text("\n".join("".join(map("{} {}\n".format, *pair)) for pair in pairs))
    outputs = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            echo, _, command = line.rpartition("| ")
            arguments = shlex.split(command)[1:]
            quick = ["trainer.max_epochs=1", "data.sentences=100"] * (arguments[0] == "train")
            outputs[arguments[0]] = run(*arguments, *quick, stdin=" ".join(shlex.split(echo)[1:]))
    assert "strict IOB2" in outputs["score"] and outputs["score"] == outputs["evaluate"]
