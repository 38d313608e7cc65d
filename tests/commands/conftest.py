import io
import sys

import pytest
import torch

from pmmtorch import Tagger
from pmmtorch.cli import main
from pmmtorch.data import load_sample


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder of small models. The neural ones have random weights, so that no probability is near 1."""
    folder, small = tmp_path_factory.mktemp("models"), {"hidden_size": 8, "embedding_size": 4}
    kinds = {
        "ner": ({}, "crf", {"name": "bilstm", **small}),
        "pos": ({"task": "pos"}, "crf", {"name": "window", "width": 1, "look_ahead": 1, **small}),
        "bioes": ({"convert_to": "BIOES", "lowercase": True}, "crf", {"name": "lstm", **small}),
        "pmm": ({}, {"name": "pmm", "hidden_size": 8}, None),
        "features": ({}, "feature_crf", None),
    }
    for name, (options, head, encoder) in kinds.items():
        torch.manual_seed(0)
        corpus = load_sample(sentences=60, **options)
        tagger = Tagger.build(*corpus.lists("train"), head, encoder, metadata=corpus.columns)
        if name == "features":
            tagger.fit(*corpus.lists("train"))
        else:
            for parameter in tagger.parameters():
                parameter.data += 0.5 * torch.randn_like(parameter)
        tagger.save(folder / name)
    Tagger.load(folder / "bioes").to_generative().save(folder / "converted")
    return folder


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs a command in an empty folder, and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        capsys.readouterr()
        main(list(map(str, arguments)))
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(run, capsys):
    """Runs a command that must fail, and returns its one line of explanation."""

    def refusal(*arguments, stdin=""):
        with pytest.raises(SystemExit) as caught:
            run(*arguments, stdin=stdin)
        [message] = capsys.readouterr().err.splitlines()
        assert caught.value.code == 1
        return message

    return refusal
