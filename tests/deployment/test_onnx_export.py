"""Each export takes seconds, so each case covers as much as it can at once."""

import itertools
import math
import subprocess
import sys

import onnxruntime
import pytest
import torch
from tiny_models import corpus

from pmmtorch import CRF, Chain, Tagger
from pmmtorch.cli import main
from pmmtorch.runtime import OnnxTagger
from pmmtorch.tagger import export as exporting
from pmmtorch.tagger.export import export

LABELS = ["O", "B-X", "I-X", "E-X", "S-X"]
SENTENCES = [*corpus(9, seed=5, longest=40)[0], [], ["Ada"], ["", "\u200b", "NEW", "x" * 99, "Curie"]]


class Decoders(torch.nn.Module):
    """A constrained head with shared transitions, and a bare chain with per-position ones."""

    def __init__(self):
        super().__init__()
        self.head = CRF(5, LABELS)

    def forward(self, scores, moves, mask):
        chain = Chain(scores, moves, mask=mask)
        return self.head(scores, mask).viterbi(), chain.viterbi()


def enumerated(scores, moves, mask):
    live, best = mask.nonzero()[:, 0].tolist(), torch.full(mask.shape, -100)

    def total(path):
        steps = zip(live[1:], itertools.pairwise(path), strict=True)
        return sum(scores[t, j] for t, j in zip(live, path, strict=True)) + sum(
            moves[t][ij] for t, ij in steps
        )

    best[live] = torch.tensor(
        max(itertools.product(range(5), repeat=len(live)), key=total), dtype=torch.int64
    )
    return best


def shake(module):
    with torch.no_grad():
        for weight in module.parameters():
            weight += 0.2 * torch.randn_like(weight)
    return module.eval()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_a_users_module_exports_with_its_decoder(tmp_path, dynamo):
    torch.manual_seed(0)
    module, names, axes = shake(Decoders()), ["scores", "moves", "mask"], {0: "batch", 1: "length"}

    def draw(batch, length):
        mask = (torch.rand(batch, length) < 0.7).long()
        mask[1::3] = 0
        scores, moves = torch.randn(batch, length, 5), torch.randn(batch, length, 5, 5)
        scores[mask == 0], moves[mask == 0] = math.nan, math.nan
        return scores, moves.masked_fill(torch.rand(moves.shape) < 0.1, -math.inf), mask

    dynamic = {"dynamic_shapes": (axes,) * 3} if dynamo else {"dynamic_axes": dict.fromkeys(names, axes)}
    torch.onnx.export(module, draw(2, 6), tmp_path / "m.onnx", input_names=names, dynamo=dynamo, **dynamic)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")

    def run(*inputs):
        return tuple(
            map(torch.tensor, session.run(None, {n: x.numpy() for n, x in zip(names, inputs, strict=True)}))
        )

    for batch, length in [(1, 1), (7, 2), (3, 33), (4, 1000)]:
        inputs = draw(batch, length)
        torch.testing.assert_close(run(*inputs), module(*inputs))
    inputs = draw(6, 4)
    assert torch.equal(run(*inputs)[1], torch.stack([enumerated(*row) for row in zip(*inputs, strict=True)]))

    # Where eager raises, the row is -1, and its neighbours keep their answers.
    scores, moves, mask = torch.zeros(4, 3, 5), torch.zeros(4, 3, 5, 5), torch.ones(4, 3, dtype=torch.int64)
    scores[0, 1], scores[1, 1, 2], moves[2, 2, 3, 1] = -math.inf, math.nan, math.nan
    assert run(scores, moves, mask)[1].tolist() == [[-1] * 3] * 3 + [[0] * 3]


@pytest.mark.parametrize(
    ("head", "encoder"),
    [
        ("crf", {"name": "bilstm", "vectors": True}),
        ("memm", "window"),
        ("hmm", None),
        ("pmm", None),
        ("pmc", {"name": "pretrained", "model": "bert"}),
        ({"name": "pmc", "word_model": {}}, {"name": "pretrained", "model": "gpt2"}),
    ],
)
def test_an_exported_tagger_gives_the_same_tags(tmp_path, tiny, vectors, head, encoder):
    if isinstance(encoder, dict):
        encoder = encoder | (
            {"vectors": vectors} if "vectors" in encoder else {"model": tiny(encoder["model"])}
        )
    torch.manual_seed(0)
    tagger = shake(Tagger.build(*corpus(60), head=head, encoder=encoder))
    tagger.save(tmp_path / "model")
    main(["export", str(tmp_path / "model"), str(tmp_path / "m.onnx")])
    expected = tagger.predict(SENTENCES)
    assert len(set(sum(expected, []))) > 1
    exported, text = OnnxTagger(tmp_path / "m.onnx"), "Ada saw a near-river, well-known Hopper."
    assert exported.predict(SENTENCES) == expected
    assert exported.session.get_outputs()[0].shape == ["batch", "length"]
    assert exported.tokenize(text) == tagger.tokenize(text) and exported.predict(text) == tagger.predict(text)
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()

    script = "import sys; sys.modules['torch'] = None; from pmmtorch.runtime import OnnxTagger;"
    script += f"print(OnnxTagger(sys.argv[1]).predict({SENTENCES[:1]}))"
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.onnx"], text=True)
    assert printed == f"{expected[:1]}\n"


def test_a_graph_that_disagrees_is_not_written(tmp_path, monkeypatch):
    torch.manual_seed(0)
    tagger = shake(Tagger.build(*corpus(20), encoder="window"))
    monkeypatch.setattr(
        exporting._Decoder, "forward", lambda self, words, mask: (words[..., 0] * 0 + 2).where(mask, -100)
    )
    with pytest.raises(ValueError, match="disagrees with the tagger"):
        export(tagger, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_refusals(tmp_path, monkeypatch, capsys):
    tagger = Tagger.build(*corpus(20), encoder="lstm")
    tagger.save(tmp_path / "model")
    (tmp_path / "old.onnx").write_text("kept")
    with pytest.raises(ValueError, match="already exists"):
        export(tagger, tmp_path / "old.onnx")
    with pytest.raises(ValueError, match="ends in .onnx"):
        export(tagger, tmp_path / "model" / "weights.safetensors", overwrite=True)
    with pytest.raises(ValueError, match="same tags as its source"):
        export(tagger.to_generative(), tmp_path / "m.onnx")
    with pytest.raises(ValueError, match="computed in Python"):
        export(Tagger.build(*corpus(20), head="feature_crf"), tmp_path / "m.onnx")
    with pytest.raises(ValueError, match="cannot open"):
        OnnxTagger(tmp_path / "old.onnx")
    assert (tmp_path / "old.onnx").read_text() == "kept"

    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(SystemExit):
        main(["export", str(tmp_path / "model"), str(tmp_path / "m.onnx")])
    assert "pip install '.[onnx]'" in capsys.readouterr().err
