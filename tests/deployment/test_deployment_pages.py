"""The examples of the two pages, run on tiny local models in place of the named ones."""

import re
from pathlib import Path

import pytest
import torch
from tiny_models import corpus

from pmmtorch import Tagger
from pmmtorch.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def run(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)

    def run(page):
        text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
        code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
        code = code.replace('"google-bert/bert-base-cased"', repr(tiny("bert")))
        code = code.replace("num_train_epochs=3", "num_train_epochs=200")  # Random weights learn slowly.
        names = {"__name__": __name__}
        exec(code.replace('"distilbert/distilgpt2"', repr(tiny("gpt2"))), names)
        return names

    return run


def test_the_pretrained_page(run, vectors):
    assert "curie" in run("pretrained.md")["tagger"].encoder.vocabulary.vector_words


def test_the_deployment_page(run):
    sentences, tags = corpus(100)
    tagger = Tagger.build(sentences, tags, encoder={"name": "lstm", "hidden_size": 16, "embedding_size": 8})
    batch = tagger.encode(sentences, tags).batch(range(100))
    optimizer = torch.optim.Adam(tagger.parameters(), 0.03)
    for _ in range(40):
        optimizer.zero_grad()
        tagger.loss(batch).backward()
        optimizer.step()
    tagger.save("runs/a/model")
    main(["export", "runs/a/model", "model.onnx"])

    names = run("deployment.md")
    assert names["predicted"] == [["B-PER", "I-PER", "O"], ["O", "O"]]
    docs = names["nlp"].pipe(["the  river met Ada Turing. Grace wrote.", "", "\n", "a river saw Hopper"])
    found = [[(entity.text, entity.label_) for entity in doc.ents] for doc in docs]
    assert found == [[("Ada Turing", "PER"), ("Grace", "PER")], [], [], [("Hopper", "PER")]]
