"""Line up gold tags with the predictions in a file, or check a gold file against a tagger."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from pmmtorch import labels, schemes
from pmmtorch.data import columns as column_files
from pmmtorch.data import formats, gold
from pmmtorch.data.dialect import Dialect
from pmmtorch.data.lines import STANDARD_INPUT, TextFile
from pmmtorch.data.records import Column, Columns, Tagged
from pmmtorch.evaluation.analysis import Predictions

if TYPE_CHECKING:
    from pmmtorch.tagger import Tagger

log = logging.getLogger(__name__)


def from_file(
    path: str | Path,
    columns: Columns,
    predicted_column: Column,
    confidence_column: Column,
    scheme: str | None,
) -> Predictions:
    """Read a column file whose gold and predicted tags are, by default, its last two columns."""
    file = TextFile(path)
    if formats.is_json(file):
        raise ValueError(f"{file.name} is JSON: give the gold and the predicted tags as two files")
    dialect = Dialect(file, columns)
    if dialect.is_conllu and None in (columns.label_column, predicted_column):
        raise ValueError(f"{file.name} is CoNLL-U: give two files, or set label_column and predicted_column")
    sentences = list(column_files.sentences(dialect))
    if dialect.width < 2:
        raise ValueError(f"{file.name}: expected a gold and a predicted tag on each line")
    sure = None if confidence_column is None else dialect.index("confidence_column", confidence_column)
    last = (
        [at for at in range(-dialect.width, 0) if at + dialect.width != sure]
        if dialect.width > 2
        else [-2, -1]
    )
    chosen = [
        dialect.index("label_column", last[-2] if columns.label_column is None else columns.label_column),
        dialect.index("predicted_column", last[-1] if predicted_column is None else predicted_column),
    ]
    if chosen[0] == chosen[1]:
        raise ValueError(f"{file.name}: the gold and the predicted tags are both set to column {chosen[0]}")

    def column(at: int | str) -> Tagged:
        tagged = (replace(one, tags=column_files.tags_in(file.name, one, at)) for one in sentences)
        return Tagged.gather(file.name, tagged, {}, "line")

    truth, guess = map(column, chosen)
    if dialect.width == 2 and len(truth.tag_names()) > 2 * len(guess.tag_names()) + 2:
        raise ValueError(f"{file.name} seems to hold words and one column of tags: give GOLD and PREDICTED")
    words = None if column_files.word_column(dialect) in chosen else truth.tokens
    confidences = None if sure is None else _probabilities(column(sure))
    return replace(_compare(truth, guess, scheme), words=words, confidences=confidences)


def from_files(
    gold_path: str | Path,
    path: str | Path,
    columns: Columns,
    predicted_column: Column,
    confidence_column: Column,
    scheme: str | None,
) -> Predictions:
    """Read one file's tags beside another's. Their formats may differ, but not their sentences."""
    truth = formats.parse(gold_path, columns)
    # `tag` keeps an object's own keys, so the key of the gold tags would find them again.
    like_gold = {} if truth.columns["layout"] == "objects" else truth.columns
    try:
        guess = formats.parse(path, Columns(predicted_column, remembered=like_gold))
    except ValueError as error:  # The reader knows this file's option by another name.
        raise ValueError(str(error).replace("label_column", "predicted_column")) from error
    _check_alignment(truth, guess)
    confidences = None
    if confidence_column is not None:
        if guess.columns["layout"] == "objects" or path == STANDARD_INPUT:
            raise ValueError(
                "confidence_column needs the predictions in a column file, not in JSON or a pipe"
            )
        confidences = _probabilities(
            formats.parse(path, Columns(confidence_column, remembered=guess.columns))
        )
    return replace(_compare(truth, guess, scheme), words=truth.tokens, confidences=confidences)


def _probabilities(column: Tagged) -> list[list[float]]:
    def number(sentence: int, word: int) -> float:
        cell = column.tags[sentence][word] or "_"
        with suppress(ValueError):
            if 0 <= float(cell) <= 1:
                return float(cell)
        raise ValueError(f"{column.place(sentence, word)}: a confidence is from 0 to 1, got {cell!r:.40}")

    return [[number(row, at) for at in range(len(cells))] for row, cells in enumerate(column.tags)]


def gold_for(
    tagger: Tagger, path: str | Path, columns: Columns, scheme: str | None
) -> tuple[Tagged, str | None]:
    """A gold file, read as for training, and its scheme, in which the tagger is to be scored."""
    truth = tagger.read_gold(path, columns)
    own = tagger.metadata.get("answer_scheme") or tagger.labels.scheme
    if scheme == "auto":
        only_outside = truth.tag_names() == {"O"}
        scheme = own if only_outside or own is None else gold.choose_scheme(truth, scheme)
    for note in gold.check_gold(truth, gold.choose_scheme(truth, scheme)):
        log.warning(note)

    known = set(tagger.labels)
    if scheme is not None and (scheme != tagger.labels.scheme or not any(tag[0] == "B" for tag in known)):
        known |= {prefix + tag[1:] for tag in known if schemes.role(tag) != "O" for prefix in schemes.ROLES}
    if known.isdisjoint(names := truth.tag_names()):
        raise ValueError(
            f"{truth.name} has the tags {', '.join(sorted(names)[:5])}, ... but the model's are "
            f"{', '.join(tagger.labels[:5])}, ...; is label_column right?"
        )
    for note in gold.unseen_tags(known, truth.tags, truth.name):
        log.warning(note)
    return truth, scheme


def _compare(truth: Tagged, guess: Tagged, scheme: str | None) -> Predictions:
    """Tags count as written, as conlleval takes them."""
    names, guessed = truth.tag_names(), guess.tag_names()
    if not names:
        raise ValueError(f"{truth.name} holds no gold tags, only '_'")
    if names.isdisjoint(guessed):
        log.warning("No predicted tag occurs among the gold tags; are the columns right?")
    scheme = gold.choose_scheme(guess if names == {"O"} else truth, scheme)
    other = labels.detect_scheme(guessed)
    if (
        scheme
        and other
        and other != "IOB2"
        and not {tag[0] for tag in guessed} <= {"O", *schemes.PREFIXES[scheme], "B"}
    ):
        log.warning("The predictions are in %s, so the gold tags are converted to it from %s.", other, scheme)
        return Predictions([schemes.convert(tags, other, scheme) for tags in truth.tags], guess.tags, other)
    return Predictions(truth.tags, guess.tags, scheme)


def _check_alignment(truth: Tagged, guess: Tagged) -> None:
    for number, (words, others) in enumerate(zip_longest(truth.tokens, guess.tokens)):
        if words is None or others is None:
            longer, shorter = (guess, truth) if words is None else (truth, guess)
            raise ValueError(
                f"the files do not line up: {shorter.name} ends after {number:,} sentences, but another "
                f"starts at {longer.place(number)}"
            )
        here = [at for at, pair in enumerate(zip(words, others, strict=False)) if pair[0] != pair[1]]
        if len(words) != len(others):
            at = min([*here, len(words) - 1, len(others) - 1])
            raise ValueError(
                f"the files do not line up: sentence {number + 1:,} has {len(words)} words at "
                f"{truth.place(number, at)}, but {len(others)} at {guess.place(number, at)}"
            )
        for at in here:
            raise ValueError(
                f"the files do not line up: {truth.place(number, at)} has the word {words[at]!r:.60}, "
                f"but {guess.place(number, at)} has {others[at]!r:.60}"
            )
