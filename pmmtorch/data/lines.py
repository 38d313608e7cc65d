"""UTF-8 text from a file or from standard input, a piece at a time."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

MAX_LINE_LENGTH = 100_000_000
STANDARD_INPUT = "-"

_PIECE_BYTES = 2**18


def name_of(path: str | Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def suffix_of(path: str | Path) -> str:
    """The extension that tells the format, such as ".csv" for `a.CSV.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def unpacked(path: str | Path) -> Iterator[bytes]:
    """The content as soon as it arrives, uncompressed if the name ends in `.gz`. The last piece is empty."""
    is_packed = Path(path).suffix.lower() == ".gz"
    opener: Any = gzip.open if is_packed else open
    source: Any = (
        nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else opener(Path(path).expanduser(), "rb")
    )
    with source as stream:
        try:
            while content := (stream.read if is_packed else stream.read1)(_PIECE_BYTES):
                yield content
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is not a whole gzip file: {error}") from error
    yield b""


def pieces(path: str | Path) -> Iterator[str]:
    """The text as soon as it arrives, with every kind of line end as "\\n"."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
    line = 1
    for content in unpacked(path):
        try:
            text = decoder.decode(content, final=not content)
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise ValueError(
                f"{name_of(path)}, line {line}: the file is not UTF-8; save it as UTF-8"
            ) from error
        if "\0" in text:  # UTF-16 without a byte-order mark is valid UTF-8, with one of these in each letter
            line += text.count("\n", 0, text.index("\0"))
            raise ValueError(f"{name_of(path)}, line {line}: a NUL character; save the file as UTF-8 text")
        line += text.count("\n")
        yield text


class TextFile:
    """The lines of a file, to be read once. Those that arrive first are in `head`, to tell the format by.

    Attributes:
        before_read: called whenever all lines so far have been handed out, and the next may take a while.
        on_lines: called with each run of lines before it is handed out.
    """

    def __init__(self, path: str | Path) -> None:
        self.name, self.suffix = name_of(path), suffix_of(path)
        self.before_read: Callable[[], None] = lambda: None
        self.on_lines: Callable[[list[str]], None] = lambda lines: None
        self.head: list[str] = []
        self._blocks = self._read(path)
        for block in self._blocks:
            self.head += block
            if any(line.strip() and not (line.startswith("# ") and "=" in line) for line in block):
                break

    def __iter__(self) -> Iterator[str]:
        self.on_lines(self.head)
        return chain(self.head, chain.from_iterable(self._blocks))

    def load(self) -> None:
        """Read all that is left into `head`."""
        self.head += chain.from_iterable(self._blocks)

    def _read(self, path: str | Path) -> Iterator[list[str]]:
        started: list[str] = []  # The pieces of a line that has not ended yet.
        count = length = 0
        for text in pieces(path):
            # str.splitlines would also cut at U+2028 and its kin, which occur inside words.
            *lines, rest = text.split("\n")
            if lines:
                lines[0], started, length = "".join([*started, lines[0]]), [], 0
                count += len(lines)
                self.on_lines(lines)
                yield lines
                self.before_read()
            started.append(rest)
            if (length := length + len(rest)) > MAX_LINE_LENGTH:
                raise ValueError(
                    f"{self.name}, line {count + 1}: the line is past the limit of "
                    f"{MAX_LINE_LENGTH:,} characters"
                )
        if length:
            self.on_lines(lines := ["".join(started)])
            yield lines
