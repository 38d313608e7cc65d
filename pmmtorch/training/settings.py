"""Compose a job's settings from the shipped YAML, a user's YAML and overrides. Does not import torch."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

_PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_JOBS = ("train", "compare", "distill")
_GROUPS = ("head", "encoder", "objective", "data", "trainer")
_PATHS: tuple[str, ...] = ("output_dir", "teacher", "text", "data.train", "data.dev", "data.test")
_PATHS += ("data.path", "data.config", "data.revision", "encoder.model", "encoder.vectors", "data.unlabelled")

Config = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    """What the user asked for. A comparison resolves it once for each run, with a few more overrides.

    Attributes:
        job: "train", "compare" or "distill", the name of the shipped config.
        overrides: in Hydra's syntax. `experiment=NAME` names a shipped `file`.
        file: the user's own YAML. With a `defaults` list it is a primary Hydra config; without, each of its
            values is an override.
        folder: the user's own config groups, which come before the shipped ones.
    """

    job: str
    overrides: Sequence[str] = ()
    file: Path | None = None
    folder: Path | None = None

    def resolve(self, *more: str) -> Config:
        """The finished settings as plain containers."""
        primary, overrides = self._sources()
        chosen = {_key(override): override for override in map(_escape, [*overrides, *more])}
        config = _compose(self.folder, primary, list(chosen.values()))

        if unknown := sorted(set(config) - set(known := _compose(None, _store(self.job), [])), key=str):
            raise ValueError(f"unknown option {unknown[0]!r}; {self.job} takes {', '.join(map(str, known))}")
        if missing := sorted(OmegaConf.missing_keys(config)):
            raise ValueError(f"{missing[0]} is required: add {missing[0]}=...")
        if wrong := [group for group in _GROUPS if not isinstance(config.get(group), DictConfig)]:
            raise ValueError(f"{wrong[0]} is a config group: choose it in the `defaults` list")
        resolved: Any = OmegaConf.to_container(config, resolve=True)
        return resolved

    def overridden(self) -> set[str]:
        """The options that the user set by an override."""
        return set(map(_key, self._sources()[1]))

    def sweep(self) -> list["Settings"]:
        """One `Settings` for each combination in overrides such as `head=crf,pmm seed=range(3)`."""
        choices = []
        for text in self.overrides:
            override = OverridesParser.create().parse_override(_escape(text, sweeping=True))
            if override.is_sweep_override():
                key = override.get_key_element()
                choices.append([f"{key}={value}" for value in override.sweep_string_iterator()])
            else:
                choices.append([text])
        return [replace(self, overrides=chosen) for chosen in itertools.product(*choices)]

    def _sources(self) -> tuple[str, list[str]]:
        """The primary config's name, and every override."""
        if named := [override for override in self.overrides if _key(override) == "experiment"]:
            if self.file:
                raise ValueError("an experiment takes the place of a config file: give one of them")
            rest = [override for override in self.overrides if override not in named]
            return replace(self, overrides=rest, file=_experiment(named[-1].partition("=")[2]))._sources()
        content = _load(self.file) if self.file else {}
        if "heads" in content and self.job != "compare":
            raise ValueError(f"these settings list several heads: use compare, not {self.job}")
        if "defaults" in content:
            return _store("file", content), _choose_files(list(self.overrides), self.folder)
        replaced = {_key(override) for override in self.overrides} & set(_GROUPS)
        if isinstance(content.get("trainer"), dict) and "name" not in content["trainer"]:
            replaced -= {"trainer"}  # These values hold on any device.
        kept = {key: value for key, value in content.items() if key not in replaced}
        return _store(self.job), _choose_files([*_as_overrides(kept), *self.overrides], self.folder)


def _experiment(name: str) -> Path:
    """The file of a shipped experiment."""
    files = {path.stem: path for path in sorted((SHIPPED / "experiment").glob("*.yaml"))}
    if name not in files:
        raise ValueError(f"unknown experiment {name!r}: choose one of {', '.join(files)}")
    return files[name]


def _load(path: Path) -> Config:
    try:
        content: Any = OmegaConf.to_container(OmegaConf.create(path.read_text(encoding="utf-8-sig")))
    except (UnicodeDecodeError, YAMLError, AssertionError) as error:  # OmegaConf asserts on a bare number
        raise ValueError(f"{path} is not a YAML mapping in UTF-8: {error}") from error
    if not isinstance(content, dict) or not isinstance(content.get("defaults", []), list):
        raise ValueError(f"{path} must map options to values, and `defaults`, if it is there, to a list")
    return content


def _store(name: str, content: Config | None = None) -> str:
    """Register a primary config, by default a shipped job's, under a name that no file of the user's hides.

    So the user's file may itself be called train.yaml, and still build on `train`.
    """
    content = content or _load(SHIPPED / f"{name}.yaml")
    defaults = [_store(entry) if entry in _JOBS else entry for entry in content["defaults"]]
    ConfigStore.instance().store(f"pmmtorch_{name}", content | {"defaults": defaults})
    return f"pmmtorch_{name}"


def _compose(folder: Path | None, primary: str, overrides: list[str]) -> DictConfig:
    if folder is not None and not folder.is_dir():
        raise ValueError(f"there is no config folder {folder}")
    # The user's folder must be the primary one: as an extra search path it would lose to the shipped files.
    with initialize_config_dir(str((folder or SHIPPED).resolve()), version_base="1.3"):
        try:
            return compose(primary, [*overrides, f"hydra.searchpath=[{_literal(f'file://{SHIPPED}')}]"])
        except HydraException as error:
            raise ValueError(_explain(error)) from error


def _explain(error: HydraException) -> str:
    """Hydra's message without its advice to add the option, which only hides a misspelling."""
    if unknown := re.match(r"Could not override '(.+?)'\.\s+To append", str(error)):
        return f"unknown option {unknown[1]!r}; --show prints the options in force"
    return re.sub(r"^In '.+?': |\s*Config search path:.*", "", str(error), flags=re.DOTALL)


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _choose_files(overrides: list[str], folder: Path | None) -> list[str]:
    """`data=my.conll`, and `data.train=my.conll` alone, choose the config that reads such a file."""
    values = {_key(override): override.partition("=")[2] for override in overrides}
    if "data" not in values:
        return (
            [f"data={_reader(values['data.train'], values)}", *overrides]
            if "data.train" in values
            else overrides
        )
    name = values["data"]
    is_group = any((root / "data" / f"{name}.yaml").is_file() for root in (SHIPPED, folder or SHIPPED))
    if not set(name) & set("./\\") and (is_group or not name or not Path(name).exists()):
        return overrides
    return [*overrides, f"data={_reader(name, values)}", f"data.train={name}"]


def _reader(path: str, values: Mapping[str, str]) -> str:
    """The config for a user's file: "vectors" for numbers, "text" for words without tags, else "files"."""
    from pmmtorch.data import formats, signals

    if path.startswith(("'", '"')):
        path = str(OverridesParser.create().parse_override(f"path={path}").value())
    if {"data.feature_columns", "data.sequence_column"} & set(values):
        return "vectors"
    if "data.word_column" not in values and signals.is_vector_source(path):
        return "vectors"
    return "text" if values.get("num_tags", "null") != "null" and formats.is_untagged(path) else "files"


def _escape(override: str, sweeping: bool = False) -> str:
    """Quote a path, which may hold anything, and let through options that the model or trainer checks."""
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise ValueError(f"expected OPTION=VALUE, got {override!r}")
    if _key(override).startswith(("hydra.", "hydra/")):
        raise ValueError(f"Hydra's own settings, such as {key}, are not used; output_dir= names the folder")
    if key.startswith(("head.", "encoder.", "trainer.")) or key == "data.unlabelled":
        key = f"++{key}"
    if _key(key) not in _PATHS or value == "null" or value.startswith(("'", '"')):
        return f"{key}{equals}{value}"
    return f"{key}={','.join(map(_literal, value.split(',') if sweeping else [value]))}"


def _as_overrides(content: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    """`head: pmm` and `head: {name: pmm}` both choose from the group; everything else sets a value."""
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _as_overrides(value, f"{prefix}{key}.")
        elif prefix + str(key) in _GROUPS or (key == "name" and prefix[:-1] in _GROUPS):
            yield f"{prefix[:-1] or key}={value}"
        elif value is None or prefix + str(key) not in _PATHS:
            yield f"{prefix}{key}={_literal(value)}"
        else:
            yield f"{prefix}{key}={_literal(str(value))}"


def _literal(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else str(value)


def require_number(name: str, value: Any, least: float, whole: bool = False) -> None:
    """Refuse an option that is not a finite number of at least `least`."""
    if type(value) not in ((int,) if whole else (int, float)) or not least <= value < float("inf"):
        raise ValueError(f"{name} must be a {'whole ' * whole}number of at least {least}, got {value!r}")
