"""A run's output folder, which is never shared with another run. Only rank 0 touches it.

While a run is unfinished, its folder holds a marker with the digest of its data, and perhaps a checkpoint.
The same settings on the same data may then take the folder again, unless a live process has its lock.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import yaml
from omegaconf import OmegaConf

from pmmtorch.training.settings import SHIPPED, Config

FORMAT_VERSION = 1
"""Of metrics.json and results.json. Later versions may add keys, but none changes its meaning."""

CHECKPOINT = "checkpoint.pt"
_CONFIG, _UNFINISHED, _LOCK = "config.yaml", ".unfinished", ".lock"
_WORK: tuple[str, ...] = (CHECKPOINT, "model", "metrics.json", "results.json", "report.html")
_WORK += ("report.json", "tables", "runs/*/config.yaml")
_MAY_CHANGE = ("output_dir", "trainer.checkpoint_seconds", "trainer.logger", "trainer.log_every_n_steps")


def assign(configs: list[Config]) -> None:
    """Give each job its `output_dir`. Jobs of a sweep that would share one get `0`, `1`, ... under it."""
    default = time.strftime("runs/%Y-%m-%d_%H-%M-%S")
    names = [default if one["output_dir"] is None else one["output_dir"] for one in configs]
    if "" in names:
        raise ValueError("output_dir must name a folder")
    folders = [Path(str(name)).expanduser() for name in names]
    for number, (config, folder) in enumerate(zip(configs, folders, strict=True)):
        if folder.exists() and not folder.is_dir():
            raise FileExistsError(f"output_dir {folder} is a file, not a folder")
        if folders.count(folder) > 1 and (folder / _CONFIG).exists():
            raise _taken(folder, f"a run ({_CONFIG} is there)")
        config["output_dir"] = str(folder / str(number) if folders.count(folder) > 1 else folder)


def is_finished(config: Config, digest: str) -> bool:
    """Whether `output_dir` holds this very run, done. Raises if it holds any other."""
    folder = Path(config["output_dir"])
    if not (folder / _CONFIG).exists():
        if found := _work(folder):
            raise _taken(folder, f"a run ({found[0].relative_to(folder)} is there)")
        return False
    is_unfinished = (folder / _UNFINISHED).exists()
    kind = "an unfinished run" if is_unfinished else "a run"
    try:
        saved: Any = OmegaConf.to_container(OmegaConf.load(folder / _CONFIG))
    except (OSError, ValueError, yaml.YAMLError):
        saved = None
    if not isinstance(saved, dict) or not (is_unfinished or _work(folder)):
        raise _taken(folder, f"a run ({_CONFIG} is there)")
    if difference := next(_differences(saved, config), None):
        raise _taken(folder, f"{kind} with other settings ({difference})")
    if is_unfinished and (folder / _UNFINISHED).read_text(encoding="utf-8") != digest:
        raise _taken(folder, f"{kind} on data that has changed since")
    return not is_unfinished


def already_done(config: Config) -> FileExistsError:
    return _taken(Path(config["output_dir"]), "a run with these settings, and it is finished")


@contextmanager
def claim(config: Config, digest: str, reopen: bool = False) -> Iterator[None]:
    """Hold `output_dir` for a new or resumed run. One that fails with nothing to show gives it back.

    With `reopen`, the caller has checked what the folder holds, and may add to it even if it is finished.
    """
    folder = Path(config["output_dir"])
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        if not reopen and is_finished(config, digest):
            raise already_done(config)
        write(folder / _UNFINISHED, digest.encode())
        write(folder / _CONFIG, OmegaConf.to_yaml(config).encode())
        try:
            yield
        except Exception:
            if not _work(folder):
                (folder / _CONFIG).unlink()
                (folder / _UNFINISHED).unlink()
            raise
        (folder / _UNFINISHED).unlink()
        for path in (folder / CHECKPOINT, _draft(folder / CHECKPOINT)):
            path.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when its process dies, however that happens."""
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise _taken(folder, "a run that is still going") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows keeps an open file, and filelock then removes it.
            (folder / _LOCK).unlink()
        lock.release()


def _work(folder: Path) -> list[Path]:
    return [path for pattern in _WORK for path in folder.glob(pattern)]


def _taken(folder: Path, content: str) -> FileExistsError:
    return FileExistsError(f"{folder} already holds {content}; choose another output_dir")


def _differences(saved: Config, config: Config, prefix: str = "") -> Iterator[str]:
    """An option that `saved` lacks came with a later release, unless the user added it for Lightning."""
    added = []
    if prefix == "trainer.":
        shipped = OmegaConf.load(SHIPPED / "trainer" / "default.yaml")
        added = [key for key in config if key not in shipped]
    for key in [*saved, *added]:
        there, here = saved.get(key), config.get(key)
        if isinstance(there, dict) and isinstance(here, dict) and f"{prefix}{key}" not in _MAY_CHANGE:
            yield from _differences(there, here, f"{prefix}{key}.")
        elif there != here and f"{prefix}{key}" not in _MAY_CHANGE:
            yield f"{prefix}{key} is {json.dumps(there)} there, and {json.dumps(here)} here"


def write(path: Path, content: bytes | memoryview) -> None:
    """Replace a file in one move, so that neither a reader nor a crash ever finds half of it."""
    try:
        with open(_draft(path), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _draft(path).replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        _draft(path).unlink(missing_ok=True)


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write results with their format version."""
    text = json.dumps({"format_version": FORMAT_VERSION} | content, indent=1, ensure_ascii=False)
    write(path, f"{text}\n".encode())
