"""Where `tag` writes: standard output, or a file that appears whole or not at all. Never over an input."""

import gzip
import io
import os
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from pmmtorch.data.lines import STANDARD_INPUT


def check(path: Path | None, inputs: Iterable[str | Path], overwrite: bool) -> None:
    """Refuse an output that is one of the inputs, also through a link or the shell's redirection."""
    target = _status(sys.stdout if path is None else path)
    if target is not None and stat.S_ISREG(target.st_mode):
        for source in inputs:
            status = _status(sys.stdin if source == STANDARD_INPUT else source)
            if status is not None and os.path.samestat(target, status):
                raise ValueError(f"{path or 'standard output'} is also an input: choose another output")
    if path is not None and target is not None:
        if not stat.S_ISREG(target.st_mode):
            raise ValueError(f"{path} is not a plain file; without --output, tags go to standard output")
        if not overwrite:
            raise ValueError(f"{path} already exists: choose another path, or add --overwrite")


def _status(file: Any) -> os.stat_result | None:
    with suppress(OSError):
        return Path(file).expanduser().stat() if isinstance(file, str | Path) else os.fstat(file.fileno())
    return None


@contextmanager
def opened(path: Path | None) -> Iterator[TextIO]:
    """UTF-8 with LF line ends, gzipped if the name ends in `.gz`."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
        yield sys.stdout
        return
    path = path.expanduser().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tag-") as scratch:
        draft = Path(scratch, path.name)
        with opener(draft, "wt", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            yield file
        draft.replace(path)
