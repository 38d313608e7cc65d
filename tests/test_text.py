import random

import pytest

from pmmtorch.text import tokenize

KNOWN = {"n't", "'s", "l'", "dr.", "no.", "u.s.", "e-mail", "-", "e", "mail", "well", "known"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Hi, (you)... ok?!", "Hi , ( you ) ... ok ? !"),
        ("Dr. Li left the U.S.", "Dr. Li left the U.S."),
        ("I said no.", "I said no ."),
        ("don't Ada’s l'eau O'Neil", "do n't Ada ’s l' eau O'Neil"),
        ("well-known e-mail Jean-Luc", "well - known e-mail Jean-Luc"),
        ("$1,200.50 at 9:30.", "$ 1,200.50 at 9:30 ."),
        (
            "see https://example.org/a?b=1, a.b@example.org. #tag",
            "see https://example.org/a?b=1 , a.b@example.org . #tag",
        ),
        ("हिन्दी, cafe\u0301!", "हिन्दी , cafe\u0301 !"),
    ],
)
def test_words(text, words):
    assert [token.text for token in tokenize(text, KNOWN)] == words.split()


def test_offsets_cover_all_but_white_space_once():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices([*"aZ1 .'-,@#_\n’İ\u0301\xa0", *KNOWN], k=rng.randint(0, 12)))
        tokens = tokenize(text, KNOWN)
        assert all(token.text and token.text == text[token.start : token.end] for token in tokens)
        covered = [place for token in tokens for place in range(token.start, token.end)]
        assert covered == [place for place, character in enumerate(text) if not character.isspace()]
