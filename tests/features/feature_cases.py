"""Small corpora and feature functions that the tests of the feature CRF share."""

import random

from pmmtorch.data.sample import generate


def sample(count, task="ner", seed=0):
    rows = generate(count, seed)
    column = 2 if task == "ner" else 1
    return [[item[0] for item in row] for row in rows], [[item[column] for item in row] for row in rows]


def tiny(seed, tags=("B-X", "I-X", "O")):
    """Legal IOB2 on a few short sentences, with some tags unknown."""
    rng = random.Random(seed)
    sentences, tag_lists = [["a", "Bb", "7"]], [list(tags)]
    for _ in range(8):
        sentences.append(rng.choices(["a", "Bb", "bb", "7", "", "c=d"], k=rng.randrange(5)))
        row = []
        for _ in sentences[-1]:
            row.append(rng.choice(tags if row and row[-1] != tags[2] else tags[::2]))
        tag_lists.append([None if rng.random() < 0.15 else tag for tag in row])
    return sentences, tag_lists


def plain(words, position):
    word = words[position]
    return {
        "word": word,
        "size": len(word) - 1.5,
        "transitions": {"title": word.istitle(), "at": position / 2},
    }


def joint(previous, tag, words, position):
    return {
        "same": previous == tag,
        "opens": previous is None and tag != "O",
        "long O": len(words[position]) * (tag == "O"),
    }
