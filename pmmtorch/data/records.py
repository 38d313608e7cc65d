"""What every reader takes and gives, and the limits that it keeps to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pmmtorch.labels import tag_names
from pmmtorch.vocabulary import MAX_WORD_LENGTH

MAX_SENTENCE_LENGTH = 20_000
MAX_TEXT_LENGTH = 1_000_000
UNLABELLED = "_"

Column = int | str | None
Row = tuple[str, ...]
Tags = list[str | None]


@dataclass(frozen=True)
class Columns:
    """Where the user says that the tags, the words and the sentence ids are. None is for the reader to find.

    Attributes:
        label_names: the names of tags that are stored as numbers.
        remembered: the columns and the "layout" of an earlier file, such as a model's training file.
    """

    label_column: Column = None
    word_column: Column = None
    sentence_column: Column = None
    label_names: Sequence[str] | None = None
    remembered: Mapping[str, Any] = field(default_factory=dict)

    def recall(self, layout: object) -> Self:
        """With the remembered columns filled in, if the earlier file had this layout too."""
        if self.remembered.get("layout") != layout:
            return self
        options = ("label_column", "word_column", "sentence_column", "label_names")
        unset: Any = {key: self.remembered.get(key) for key in options if getattr(self, key) is None}
        return replace(self, **unset)


@dataclass(slots=True)
class Sentence:
    """Words, the line of each, and whatever else the input says about them."""

    words: list[str]
    lines: list[int]
    tags: Tags = field(default_factory=list)
    rows: list[Row] | None = None  # all the columns of each word
    record: dict[str, Any] = field(default_factory=dict)  # the JSON object
    text: str | None = None
    offsets: list[tuple[int, int]] | None = None  # of each word in `text`


@dataclass
class Tagged:
    """The words and tags of one file or dataset as written, None for `_`, and where each came from.

    Attributes:
        choices: the sets of allowed tags, by sentence and word. `tags` has None in their place.
    """

    name: str
    tokens: list[list[str]]
    tags: list[Tags]
    lines: list[list[int]]
    columns: dict[str, Any]
    unit: str = "line"
    choices: dict[int, dict[int, frozenset[str]]] = field(default_factory=dict)

    @classmethod
    def gather(cls, name: str, sentences: Iterable[Sentence], columns: dict[str, Any], unit: str) -> Self:
        tagged = cls(name, [], [], [], columns, unit)
        for sentence in sentences:
            if sentence.words:
                tagged.tokens.append(sentence.words)
                tagged.tags.append(sentence.tags)
                tagged.lines.append(sentence.lines)
        if not tagged.tokens:
            raise ValueError(f"{name} holds no sentences")
        tagged.set_choices_aside()
        return tagged

    def set_choices_aside(self) -> None:
        """Move each set of allowed tags, as `{A|B}` or a frozenset, from `tags` to `choices`."""
        meant = {tag: as_choice(tag) for tag in set().union(*self.tags)}
        special = {tag for tag, meaning in meant.items() if meaning != tag or isinstance(tag, frozenset)}
        for number, tags in enumerate(self.tags if special else ()):
            for at in [at for at, tag in enumerate(tags) if tag in special]:
                if isinstance(meaning := meant[tags[at]], frozenset):
                    if not meaning or any(name in (None, "", UNLABELLED) for name in meaning):
                        raise ValueError(f"{self.place(number, at)}: a set of tags has an empty name")
                    self.choices.setdefault(number, {})[at], meaning = meaning, None
                tags[at] = meaning

    def with_choices(self) -> list[list[Any]]:
        """The tags, with the sets of allowed tags in their places."""
        rows: list[list[Any]] = list(self.tags)
        for number, choices in self.choices.items():
            rows[number] = [choices.get(at, tag) for at, tag in enumerate(rows[number])]
        return rows

    def place(self, sentence: int, word: int = 0) -> str:
        return f"{self.name}, {self.unit} {self.lines[sentence][word]}"

    def tag_names(self) -> set[str]:
        return tag_names([set().union(*self.tags), *(row.values() for row in self.choices.values())])


def as_choice(tag: Any) -> Any:
    """`{A|B}` as a frozenset, but a set of one as its tag. Anything else stays as it is."""
    if isinstance(tag, str) and len(tag) > 2 and tag[0] + tag[-1] == "{}":
        tag = frozenset(name.strip() for name in tag[1:-1].split("|"))
    return next(iter(tag)) if isinstance(tag, frozenset) and len(tag) == 1 else tag


def as_cell(tag: Any) -> str:
    """A tag, a set of allowed tags or None, as a file spells it."""
    if isinstance(tag, set | frozenset):
        return "{" + "|".join(sorted(tag)) + "}"
    return UNLABELLED if tag is None else tag


def check_length(length: int) -> None:
    if length > MAX_SENTENCE_LENGTH:
        raise ValueError(
            f"the sentence is past the limit of {MAX_SENTENCE_LENGTH:,} words; are the breaks between "
            "sentences missing?"
        )


def check_words(words: Sequence[str]) -> None:
    check_length(len(words))
    if len(longest := max(words, key=len, default="")) > MAX_WORD_LENGTH:
        raise ValueError(f"the word {longest[:20]!r}... is past the limit of {MAX_WORD_LENGTH:,} characters")


def check_text(text: str) -> None:
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(
            f"the text is past the limit of {MAX_TEXT_LENGTH:,} characters; split it into sentences"
        )


def with_unknowns(tag_lists: Iterable[Iterable[Any]]) -> list[list[Any]]:
    """Tag lists with None for each `_` and a set for each `{A|B}`, which is how `read` spells them."""
    return [[None if tag == UNLABELLED else as_choice(tag) for tag in tags] for tags in tag_lists]
