"""Read `datasets` objects: in memory, saved in a folder, or from the Hugging Face Hub."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets

from pmmtorch.data import objects
from pmmtorch.data.folders import SPLIT_NAMES
from pmmtorch.data.records import Columns, Tagged


def fetch(path: str, config: str | None, revision: str | None) -> Any:
    """A dataset by its Hub name, or from a folder that is laid out as on the Hub or by `save_to_disk`."""
    local = Path(path).expanduser()
    if path.startswith((".", "/", "~")) and not local.is_dir():
        raise ValueError(f"there is no dataset folder {path}")
    try:
        if (local / "dataset_dict.json").is_file() or (local / "state.json").is_file():
            return datasets.load_from_disk(str(local))
        return datasets.load_dataset(str(local) if local.exists() else path, config, revision=revision)
    except Exception as error:  # Those of the network, the Hub and Arrow share no narrower base.
        raise ValueError(f"could not load the dataset {path}: {error}") from error


def by_split(name: str, source: Any) -> dict[str, Any]:
    """The datasets under "train", "dev" and "test". One alone is for training."""
    if not isinstance(source, Mapping):
        return {"train": source}
    found = {
        split: source[key]
        for split, names in SPLIT_NAMES.items()
        for key in source
        if re.fullmatch(names, key)
    }
    if "train" not in found:
        raise ValueError(f"{name} has no split called train, only {', '.join(source)}")
    return found


def parse(name: str, dataset: Any, columns: Columns) -> Tagged:
    """A dataset's words and tags. Class numbers become the names that its features give them."""
    if not isinstance(dataset, datasets.Dataset):
        raise ValueError(f"expected a path or a datasets.Dataset, got {type(dataset).__name__}")
    columns = columns.recall("objects")
    classes = {
        key: feature.feature.names
        for key, feature in dataset.features.items()
        if isinstance(getattr(feature, "feature", None), datasets.ClassLabel)
    }
    key = columns.label_column or next((key for key in objects.TAG_KEYS if key in dataset.features), None)
    if key is None and len(classes) > 1:
        raise ValueError(
            f"{name}: set label_column, as several columns could hold the tags: {', '.join(classes)}"
        )
    if (key := key or next(iter(classes), None)) in classes:
        columns = replace(columns, label_column=key, label_names=classes[key])
    rows = (row for batch in dataset.with_format("arrow").iter(1000) for row in batch.to_pylist())
    return objects.parse(name, "row", enumerate(rows), columns)
