"""`tag --stream`: a JSON line for each word as soon as it is whole, and one for each utterance's end."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

from pmmtorch.commands.writers import json_line, rounded
from pmmtorch.data import lines
from pmmtorch.data.objects import Tokenizer
from pmmtorch.data.records import check_words
from pmmtorch.tagger import Tagger


def run(tagger: Tagger, path: str, tokenize: Tokenizer, max_delay: int | None, output: TextIO) -> None:
    fresh = tagger.stream(max_delay)
    stream, utterance, count = fresh.copy(), 0, 0
    waiting: deque[str] = deque()
    for word in _words(path, tokenize):
        content: dict[str, Any]
        if word is not None:
            waiting.append(word)
            step = stream.push(word)
            probs = (
                None
                if step.probs is None
                else dict(zip(tagger.labels, map(rounded, step.probs.tolist()), strict=True))
            )
            content = {
                "utterance": utterance,
                "index": count,
                "word": word,
                "position": step.position,
                "probs": probs,
            }
            tags, count = step.committed, count + 1
        elif count:
            content, tags = {"utterance": utterance, "end": True}, stream.finish()
            stream, utterance, count = fresh.copy(), utterance + 1, 0
        else:
            continue
        output.write(
            json_line(content | {"committed": tags, "committed_words": [waiting.popleft() for _ in tags]})
        )
        output.flush()


def _words(path: str, tokenize: Tokenizer) -> Iterator[str | None]:
    """Each word once white space has followed it, and None at each line's end."""
    rest, line = "", 1
    for piece in chain(lines.pieces(path), "\n"):
        *ended, rest = re.split(r"(\s)", rest + piece)
        for chunk, space in [*zip(ended[::2], ended[1::2], strict=True), (rest, "")]:
            try:
                check_words([chunk])
            except ValueError as error:
                raise ValueError(f"{lines.name_of(path)}, line {line}: {error}") from None
            if space == "\n":
                yield from (*(token.text for token in tokenize(chunk)), None)
                line += 1
            elif space:  # More may follow, so the full stop of `Mr.` is not the text's last.
                yield from (token.text for token in tokenize(f"{chunk} more") if token.start < len(chunk))
