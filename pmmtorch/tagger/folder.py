"""The model folder: `model.json`, `vocabulary.json` and `weights.safetensors`. Nothing in it is code."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

import pmmtorch

FORMAT_VERSION = 1
DESCRIPTION, VOCABULARY, WEIGHTS = FILES = ("model.json", "vocabulary.json", "weights.safetensors")


def write(
    folder: Path,
    description: dict[str, Any],
    vocabulary: dict[str, Any],
    weights: dict[str, Tensor],
    overwrite: bool,
) -> None:
    """Write beside the folder and rename, so that it is never seen half written."""
    folder = folder.resolve()
    if folder.exists():
        if not folder.is_dir() or {path.name for path in folder.iterdir()} - set(FILES):
            raise ValueError(f"{folder} exists and holds something other than a model: choose another path")
        if any(folder.iterdir()) and not overwrite:
            raise ValueError(
                f"{folder} already holds a model: choose another path or, in Python, overwrite=True"
            )
    header = {"format_version": FORMAT_VERSION, "written_by": f"pmmtorch {pmmtorch.__version__}"}
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in weights.items()}
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as scratch:
        draft, old = Path(scratch, "new"), Path(scratch, "old")
        draft.mkdir()
        (draft / DESCRIPTION).write_text(json.dumps(header | description, indent=2) + "\n")
        (draft / VOCABULARY).write_text(json.dumps(vocabulary) + "\n")
        (draft / WEIGHTS).write_bytes(safetensors.torch.save(tensors))
        try:
            if folder.exists():
                folder.rename(old)
            draft.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)


def read(folder: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, Tensor]]:
    """The description, the vocabulary and the weights."""
    if not (folder / DESCRIPTION).is_file():
        hint = f"; did you mean {folder / 'model'}?" if (folder / "model" / DESCRIPTION).is_file() else ""
        raise ValueError(f"{folder} is not a model folder: it has no {DESCRIPTION}{hint}")
    description = _read_json(folder / DESCRIPTION)
    version = description.get("format_version")
    if not isinstance(version, int):
        raise ValueError(f"{folder / DESCRIPTION} is damaged: it has no format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{folder} has model format {version}, newer than the {FORMAT_VERSION} that pmmtorch "
            f"{pmmtorch.__version__} reads: upgrade pmmtorch"
        )
    try:
        weights = safetensors.torch.load((folder / WEIGHTS).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise ValueError(f"{folder / WEIGHTS} is missing or damaged: {error}") from None
    return description, _read_json(folder / VOCABULARY), weights


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"{path} is missing or damaged: {error}") from None
