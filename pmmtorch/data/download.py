"""Find the files of a named corpus on disk, or download them once."""

import hashlib
import os
import zipfile
from pathlib import Path

import pooch

from pmmtorch.data.lines import unpacked


def locate(folder: str, name: str, url: str, sha256: str) -> Path:
    """The file `$PMMTORCH_DATA/folder/name`, gzipped or not, else a cached download of `url/name`.

    A `url` that ends in `.zip` is an archive that holds `folder/name`. Either way, the file's uncompressed
    content has the given SHA-256.
    """
    if root := os.environ.get("PMMTORCH_DATA"):
        for path in (Path(root, folder, name), Path(root, folder, f"{name}.gz")):
            if path.is_file():
                return _checked(path, sha256)
    cache, is_archive = pooch.os_cache("pmmtorch") / folder, url.endswith(".zip")
    address = url if is_archive else f"{url}/{name}"
    try:
        if not is_archive:
            return Path(pooch.retrieve(address, f"sha256:{sha256}", fname=name, path=cache))
        member = pooch.Unzip([f"{folder}/{name}"])
        return _checked(Path(pooch.retrieve(url, None, Path(url).name, cache, member)[0]), sha256)
    except (OSError, zipfile.BadZipFile, KeyError) as error:
        raise OSError(
            f"could not download {address} ({type(error).__name__}); "
            f"without a network, put the file at $PMMTORCH_DATA/{folder}/{name}"
        ) from error


def _checked(path: Path, sha256: str) -> Path:
    digest = hashlib.sha256()
    for content in unpacked(path):
        digest.update(content)
    if digest.hexdigest() != sha256:
        raise ValueError(f"{path} is not the pinned release: its SHA-256 should be {sha256}")
    return path
