"""Find the training, development and test files in a folder."""

import re
from pathlib import Path

from pmmtorch.data.lines import suffix_of

SPLIT_NAMES = {
    "train": "train|training",
    "dev": "dev|devel|development|val|valid|validation|testa",
    "test": "test|testing|testb",
}
_NOT_DATA = re.compile(
    r"[.~].*|.*~|(readme|licen[cs]e|changelog).*|.*\.(md|py|sh|ya?ml|bak|log|pdf|zip)", re.I
)


def data_files(folder: Path, subfolders: bool = False) -> list[Path]:
    """What a folder holds, in order, but for hidden files, notes, scripts and the like."""
    paths = (path for path in folder.iterdir() if path.is_file() or (subfolders and path.is_dir()))
    return sorted(path for path in paths if not _NOT_DATA.fullmatch(path.name))


def has_splits(folder: Path) -> bool:
    """Whether something in a folder is named as a training split."""
    return any(_is_named(path, "train") for path in data_files(folder, subfolders=True))


def _is_named(path: Path, split: str) -> bool:
    return bool(re.search(f"(?<![a-z])({SPLIT_NAMES[split]})(?![a-z])", path.name.lower()))


def find_splits(folder: Path, subfolders: bool = False) -> dict[str, Path]:
    """The file of each split that is there. A folder's only file is for training, whatever its name."""
    files = data_files(folder, subfolders)
    # A treebank ships each split's raw text beside its CoNLL-U.
    files = [path for path in files if suffix_of(path) == ".conllu"] or files
    if len(files) == 1:
        return {"train": files[0]}
    splits: dict[str, Path] = {}
    for split in SPLIT_NAMES:
        found = [path for path in files if _is_named(path, split)]
        if len(found) > 1 or not set(found).isdisjoint(splits.values()):
            raise ValueError(
                f"{folder}: cannot tell the {split} file among {', '.join(path.name for path in found)}; "
                "name the files with data.train=, data.dev= and data.test="
            )
        splits |= dict.fromkeys([split], found[0]) if found else {}
    if "train" not in splits:
        raise ValueError(f"{folder} is a folder without a file that has 'train' in its name; set data.train=")
    return splits
