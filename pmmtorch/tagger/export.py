"""A tagger as one ONNX file: networks, decoder, labels and vocabulary."""

from __future__ import annotations

import copy
import dataclasses
import json
import logging
import random
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pmmtorch import runtime
from pmmtorch.extras import require
from pmmtorch.heads.base import AnyChain
from pmmtorch.labels import UNKNOWN
from pmmtorch.tagger.batches import Batch
from pmmtorch.tagger.decoding import best_tags
from pmmtorch.tagger.informed import InformedTagger
from pmmtorch.tagger.tagger import Tagger

MAX_BYTES = 2**31 - 2**27  # A protocol buffer holds 2 GiB, here less room for the graph and the vocabulary.
_CHECKED_LENGTHS = ([1], [37, 0, 1, 12, 2], [600])


class _Decoder(nn.Module):
    def __init__(self, tagger: Tagger) -> None:
        super().__init__()
        self.tagger = tagger

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        types = torch.arange(mask.numel()).reshape(mask.shape)
        chain = self.tagger(Batch(words.flatten(0, 1), types, mask, torch.full_like(types, UNKNOWN)))
        return best_tags(chain, self.tagger.decoding)


def export(tagger: Tagger, path: str | Path, overwrite: bool = False) -> None:
    """Write the ONNX file that `pmmtorch.runtime.OnnxTagger` reads. `overwrite` replaces an earlier one.

    It is written only once onnxruntime has given the tagger's own answers, at sizes other than the traced.
    """
    path = Path(path)
    _check(tagger, path, overwrite)
    for library in ("onnx", "onnxscript", "onnxruntime"):
        require(library, "onnx")
    if tagger.device.type != "cpu" or tagger.training:
        tagger = copy.deepcopy(tagger).cpu().eval()
    vocabularies = [] if tagger.encoder is None else [tagger.encoder.vocabulary]
    if "word_model" in tagger.config["head"]:
        vocabularies.insert(0, tagger.word_model.lexicon)
    known = vocabularies[0].words

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as scratch:
        program = _trace(tagger, _sentences(known, [5, 3, 4]))
        program.model.metadata_props.update(
            pmmtorch_format=str(runtime.FORMAT_VERSION),
            labels=json.dumps(tagger.labels.names),
            lowercase=json.dumps(tagger.metadata.get("lowercase", False)),
            answer_scheme=json.dumps(tagger.metadata.get("answer_scheme")),
            vocabularies=json.dumps([[type(v).__name__, dataclasses.asdict(v)] for v in vocabularies]),
        )
        draft = Path(scratch, "draft.onnx")
        program.save(draft, external_data=False)
        _verify(tagger, runtime.OnnxTagger(draft), known)
        draft.replace(path)


def _check(tagger: Tagger, path: Path, overwrite: bool) -> None:
    if path.suffix != ".onnx" or path.is_dir():
        raise ValueError(f"the output must be a file whose name ends in .onnx, got {path}")
    if path.exists() and not overwrite:
        raise ValueError(f"{path} already exists: choose another path, or ask to overwrite it")
    if tagger.reads_vectors or "table" in tagger.config["head"]:
        raise ValueError(f"a {type(tagger).__name__} cannot be exported: the ONNX runtime reads word models")
    if "source" in tagger.config["head"]:
        raise ValueError("a converted model gives the same tags as its source: export that one")
    if type(tagger) not in (Tagger, InformedTagger):
        raise ValueError(f"a {type(tagger).__name__} cannot be exported: its features are computed in Python")
    if tagger.head.max_duration is not None:
        raise ValueError("a head with max_duration cannot be exported: its decoder has no ONNX form")
    if tagger.decoding == "search":
        raise ValueError("decoding by search cannot be exported: choose the decoding marginals or joint")
    if (size := sum(tensor.nbytes for tensor in tagger.state_dict().values())) > MAX_BYTES:
        raise ValueError(f"the weights take {size / 2**30:.1f} GiB, too much for one ONNX file")


def _sentences(known: list[str], lengths: list[int]) -> list[list[str]]:
    """Mostly known words, and a few that no corpus is likely to hold."""
    rng, words = random.Random(0), [*known[:200], "", "Zyxwv-42", "\u00c6sculapianising" * 5]
    return [rng.choices(words, k=length) for length in lengths]


def _trace(tagger: Tagger, sentences: list[list[str]]) -> Any:
    batch = tagger.encode(sentences).batch(range(len(sentences)))
    try:
        with _quiet(), torch.no_grad():
            program: Any = torch.onnx.export(
                _Decoder(tagger).eval(),
                (batch.rows[batch.types], batch.mask),
                input_names=["words", "mask"],
                output_names=["tags"],
                dynamic_shapes=({0: "batch", 1: "length"},) * 2,
                custom_translation_table={torch.ops.aten.logaddexp.default: _logaddexp},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ValueError(f"PyTorch cannot export this tagger's networks to ONNX: {reason}") from error
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    return program


def _logaddexp(one, other):  # type: ignore[no-untyped-def]  # The exporter reads annotations as ONNX types.
    """The stock translation exponentiates first, so a long unseen word would get probability 0."""
    op = require("onnxscript", "onnx").opset18
    top = op.Max(one, other)
    return op.Add(top, op.Softplus(op.Sub(op.Min(one, other), top)))


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, on which a user cannot act."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        log.setLevel(level)


def _worth(chain: AnyChain, paths: Tensor, decoding: str | None) -> Tensor:
    """What the decoder maximises, `[B]`."""
    if decoding is None:
        return chain.log_prob(paths)
    chosen = paths[..., None] == torch.arange(chain.num_tags)
    if decoding == "marginals":
        return (chain.marginals() * chosen).sum((1, 2))
    return chain.chain.log_prob(chain.restrict(chosen).chain.viterbi())


def _verify(tagger: Tagger, exported: runtime.OnnxTagger, known: list[str]) -> None:
    """Rounding may break a tie another way, so this compares what the two answers are worth."""
    for lengths in _CHECKED_LENGTHS:
        sentences = _sentences(known, lengths)
        chain = tagger.chain(sentences)
        paths = torch.from_numpy(exported.session.run(["tags"], exported.inputs(sentences))[0])
        is_valid = paths.shape == chain.mask.shape and torch.equal(paths >= 0, chain.mask)
        expected = _worth(chain, best_tags(chain, tagger.decoding), tagger.decoding)
        if not is_valid or not torch.allclose(_worth(chain, paths, tagger.decoding), expected, atol=1e-3):
            raise ValueError(
                f"the exported graph disagrees with the tagger on sentences of lengths {lengths}"
            )
