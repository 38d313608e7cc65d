"""Every notebook runs from top to bottom, and so do the examples on the pages about heads and streams."""

import re
from pathlib import Path

import pytest

import pmmtorch

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbclient.NotebookClient(nbformat.read(path, 4), timeout=600).execute(cwd=str(tmp_path))
    assert any(cell.get("outputs") for cell in notebook.cells)


def run_examples(page):
    examples = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL
    )
    assert examples
    exec(compile("\n".join(examples), page, "exec"), {"__name__": "examples"})


def test_heads_page():
    run_examples("heads.md")


def test_triplet_page():
    run_examples("triplet.md")


def test_semi_markov_page():
    run_examples("semi-markov.md")


def test_migration_page():
    pytest.importorskip("torchcrf")
    run_examples("migration.md")


def test_streaming_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tagger = pmmtorch.Tagger.build([["Ada", "lived", "in", "Paris"]], [["B-PER", "O", "O", "B-LOC"]], "pmm")
    tagger.save("runs/pmm/model")
    run_examples("streaming.md")
