"""A synthetic English-like corpus from a small seeded grammar, for runs that need no network.

Its names are ambiguous on purpose, in three ways that separate the model families. The type of a name may be
given by the word just before it, by a word far back in the sentence, or only by the words after it.
"""

import random
from collections.abc import Iterator

# A rule expands to one of its alternatives. "word/UPOS" is a terminal; PER, ORG and LOC are entities.
_RULES = {
    "Sentence": ["Clause ./PUNCT", "Clause ./PUNCT", "Clause ,/PUNCT Conjunction Clause ./PUNCT"],
    "Conjunction": ["and/CCONJ", "but/CCONJ", "because/SCONJ", "after/SCONJ"],
    "Clause": [
        "CueBefore",
        "CueBefore",
        "CueFarBack",
        "CueFarBack",
        "CueAfter",
        "CueAfter",
        "Thing Adverb Verb Thing Tail",
    ],
    "CueBefore": [
        "Pronoun met/VERB PER Tail",
        "Pronoun thanked/VERB PER for/ADP Thing",
        "Pronoun joined/VERB ORG Tail",
        "Pronoun will/AUX work/VERB for/ADP ORG",
        "Pronoun will/AUX fly/VERB to/ADP LOC Tail",
    ],
    "CueFarBack": [
        "the/DET singer/NOUN Aside is/AUX PER",
        "the/DET firm/NOUN Aside is/AUX ORG",
        "the/DET town/NOUN Aside is/AUX LOC",
    ],
    "CueAfter": [
        "PER said/VERB that/SCONJ Pronoun Verb Thing",
        "ORG hired/VERB Number Adjective workers/NOUN",
        "LOC was/AUX flooded/VERB Tail",
    ],
    "Aside": ["", "Pronoun Verb", "that/PRON Pronoun Verb", "with/ADP Number Nouns"],
    "Tail": ["", "in/ADP LOC", "near/ADP LOC", "after/ADP Thing", "in/ADP May/PROPN", "on/ADP Monday/PROPN"],
    "Thing": ["Determiner Noun", "Determiner Adjective Noun", "Determiner Noun Noun", "Number Nouns"],
    "PER": ["Name", "Name", "Name Name"],
    "ORG": ["Name", "Name", "Name Name", "Name Bank/PROPN", "Bank/PROPN of/ADP Name"],
    "LOC": ["Name", "Name", "Name Name", "Lake/PROPN Name", "Name Hill/PROPN"],
}
_WORDS = {
    "Pronoun": ("PRON", "she he they we you"),
    "Determiner": ("DET", "the a that this every"),
    "Number": ("NUM", "two ten 12 40 300"),
    "Adverb": ("ADV", "then also quickly suddenly early last"),
    "Adjective": ("ADJ", "old new light early last open famous careful"),
    "Noun": ("NOUN", "work guide light cut set report fly bank market plan will"),
    "Nouns": ("NOUN", "plans reports lights towns guides markets"),
    "Verb": ("VERB", "cut set saw found liked opened planned visited reported"),
}
_COMMON_NAMES = ["Jordan", "Morgan", "Florence", "Chester", "Victoria", "Lincoln", "May", "Hill"]
_SYLLABLES = ["al", "ben", "cor", "da", "el", "fen", "ga", "lin", "mar", "no", "ra", "sa", "ton", "vi"]
_ENTITIES = ("PER", "ORG", "LOC")


def generate(count: int, seed: int) -> list[list[tuple[str, str, str]]]:
    """`count` sentences, each a list of (word, part of speech, IOB2 entity tag)."""
    rng = random.Random(seed)
    sentences = [list(_expand("Sentence", rng)) for _ in range(count)]
    return [[(word.capitalize(), pos, entity), *rest] for (word, pos, entity), *rest in sentences]


def _expand(symbol: str, rng: random.Random) -> Iterator[tuple[str, str, str]]:
    if symbol == "Name":
        invented = "".join(rng.choices(_SYLLABLES, k=rng.randint(2, 3))).capitalize()
        yield rng.choice([invented, rng.choice(_COMMON_NAMES)]), "PROPN", "O"
    elif symbol in _WORDS:
        pos, words = _WORDS[symbol]
        yield rng.choice(words.split()), pos, "O"
    elif symbol in _RULES:
        tokens = [token for part in rng.choice(_RULES[symbol]).split() for token in _expand(part, rng)]
        for index, (word, pos, entity) in enumerate(tokens):
            yield word, pos, f"{'I' if index else 'B'}-{symbol}" if symbol in _ENTITIES else entity
    else:
        word, pos = symbol.split("/")
        yield word, pos, "O"
