"""The pages that scripts write are up to date, and the study runs."""

import json
import re
from pathlib import Path

import publish_study
import pytest
import study
import write_reference

from pmmtorch.cli import main
from pmmtorch.data import load_sample
from pmmtorch.training import compare
from pmmtorch.training.settings import SHIPPED, Settings

ROOT = Path(__file__).parents[1]


def test_the_reference_is_that_of_the_docstrings():
    assert write_reference.PAGE.read_text("utf-8") == write_reference.page(), "run scripts/write_reference.py"


def test_the_studys_tables_are_those_of_its_results():
    assert (ROOT / "docs/study.md").read_text("utf-8") == publish_study.page(publish_study.load())


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_the_study_trains_every_head():
    heads = set()
    for name in study.ON_EWT:
        settings = Settings("compare", ["output_dir=unused", f"experiment=study_{name}"])
        heads |= {head for head, _ in compare.plan(settings, settings.resolve())}
    assert heads == {path.stem for path in SHIPPED.glob("head/*.yaml")}


def test_an_experiment_is_chosen_by_name_and_the_command_line_wins(capsys):
    main(["train", "experiment=roberta", "trainer=gpu", "trainer.batch_size=7", "--show"])
    shown = capsys.readouterr().out
    assert all(
        part in shown for part in ("roberta-base", "batch_size: 7", "max_epochs: 2", "accelerator: gpu")
    )
    with pytest.raises(SystemExit):
        main(["train", "experiment=../train"])
    assert "choose one of roberta, study_" in capsys.readouterr().err
    with pytest.raises(ValueError, match="use compare, not train"):
        Settings("train", ["experiment=study_once"]).resolve()


def test_the_study_pairs_each_run_with_crfsuite_on_the_same_sentences(tmp_path):
    sentences, tags = load_sample(sentences=400).lists("train")
    rows = ["".join(map("{}\t{}\n".format, *pair)) for pair in zip(sentences, tags, strict=True)]
    (data := tmp_path / "a.conll").write_text("\n".join(rows))
    options = ["heads=[pmm]", "objectives=[generative]", "sizes=[20]", "trainer.max_epochs=1"]
    main(["compare", f"data={data}", f"output_dir={tmp_path / 'one'}", *options])

    found = study.gather(str(data), tmp_path)
    ours, theirs = (model["runs"][0] for model in found["models"])
    [run] = json.loads((tmp_path / "one/results.json").read_bytes())["runs"]
    assert (ours["test"], theirs["head"], theirs["train_size"]) == (run["test"]["f1"], "crfsuite", 20)
    assert [test["difference"] for test in found["tests"]] == pytest.approx([ours["test"] - theirs["test"]])
