"""Find the files of a named corpus on disk, or download them once."""

import hashlib
import os
from pathlib import Path

import pooch

from pmmtorch.data.columns import read_bytes


def locate(folder: str, name: str, url: str, sha256: str) -> Path:
    """The file `$PMMTORCH_DATA/folder/name`, gzipped or not, else a cached download of `url/name`.

    Either way, its uncompressed content has the given SHA-256.
    """
    if root := os.environ.get("PMMTORCH_DATA"):
        for path in (Path(root, folder, name), Path(root, folder, f"{name}.gz")):
            if path.is_file():
                if hashlib.sha256(read_bytes(path)).hexdigest() != sha256:
                    raise ValueError(f"{path} is not the pinned release: its SHA-256 should be {sha256}")
                return path
    cache = pooch.os_cache("pmmtorch") / folder
    try:
        return Path(pooch.retrieve(f"{url}/{name}", f"sha256:{sha256}", fname=name, path=cache))
    except OSError as error:
        raise OSError(
            f"could not download {url}/{name} ({type(error).__name__}); "
            f"without a network, put the file at $PMMTORCH_DATA/{folder}/{name}"
        ) from error
