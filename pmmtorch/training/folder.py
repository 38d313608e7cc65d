"""A run's output folder, which is never shared with another run."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from pmmtorch.training.settings import Config

FORMAT_VERSION = 1
"""Of metrics.json and results.json. Later versions may add keys, but none changes its meaning."""

_WRITTEN = ("config.yaml", "model", "metrics.json", "results.json", "report.html", "runs")


def check_free(output_dir: object) -> Path:
    """The folder, if a run can write there without replacing anything."""
    if output_dir == "":
        raise ValueError("output_dir must name a folder")
    folder = Path(str(output_dir)).expanduser()
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"output_dir {folder} is a file, not a folder")
    for name in _WRITTEN:
        if (folder / name).exists():
            raise FileExistsError(
                f"{folder} already holds a run ({name} is there); choose another output_dir"
            )
    return folder


def assign(configs: list[Config]) -> None:
    """Give each job a free `output_dir`. Jobs of a sweep that would share one get `0`, `1`, ... under it."""
    default = time.strftime("runs/%Y-%m-%d_%H-%M-%S")
    folders = [check_free(default if one["output_dir"] is None else one["output_dir"]) for one in configs]
    for number, (config, folder) in enumerate(zip(configs, folders, strict=True)):
        config["output_dir"] = str(check_free(folder / str(number)) if folders.count(folder) > 1 else folder)


@contextmanager
def claim(config: Config) -> Iterator[Path]:
    """Take `output_dir` by writing the config there. A run that fails with nothing to show gives it back."""
    folder = check_free(config["output_dir"])
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "config.yaml", "x", encoding="utf-8") as file:
        file.write(OmegaConf.to_yaml(config))
    try:
        yield folder
    except BaseException:
        if not any(folder.glob("model/*")) and not (folder / "results.json").exists():
            (folder / "config.yaml").unlink()
        raise


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write results with their format version. A reader never sees half a file."""
    partial = path.with_name(f".{path.name}.partial")
    text = json.dumps({"format_version": FORMAT_VERSION} | content, indent=1, ensure_ascii=False)
    partial.write_text(text + "\n", encoding="utf-8")
    partial.replace(path)
