import itertools
import random

import pytest

from pmmtorch.data import load_files, read
from pmmtorch.schemes import Speller, convert

EXAMPLE = {
    "IOB1": "I-X I-X I-X B-X I-Y O I-X",
    "IOB2": "B-X I-X I-X B-X B-Y O B-X",
    "BIOES": "B-X I-X E-X S-X S-Y O S-X",
    "BILOU": "B-X I-X L-X U-X U-Y O U-X",
    "BMES": "B-X M-X E-X S-X S-Y O S-X",
}


def save(folder, scheme):
    path = folder / "a.conll"
    path.write_text(("".join(f"Word {tag}\n" for tag in EXAMPLE[scheme].split()) + "\n") * 10)
    return path


@pytest.mark.parametrize("source", EXAMPLE)
def test_every_scheme_is_recognised_and_converts_to_every_other(tmp_path, source):
    path = save(tmp_path, source)
    assert load_files(path).scheme == source
    for target, tags in EXAMPLE.items():
        assert read(path, convert_to=target)[0]["tags"] == tags.split()


@pytest.mark.parametrize(("source", "chosen", "learnt"), [("IOB1", None, "IOB2"), ("IOB2", "BILOU", "BILOU")])
def test_only_the_training_split_is_converted(tmp_path, source, chosen, learnt):
    corpus = load_files(save(tmp_path, source), convert_to=chosen, lowercase=True)
    assert corpus.splits["train"][0] == {"tokens": ["word"] * 7, "tags": EXAMPLE[learnt].split()}
    assert corpus.splits["test"][0] == {"tokens": ["word"] * 7, "tags": EXAMPLE[source].split()}
    assert (corpus.columns["answer_scheme"], corpus.columns["lowercase"]) == (source, True)


def test_parts_of_speech_are_not_converted(tmp_path):
    (tmp_path / "a").write_text("a NOUN\n")
    with pytest.raises(ValueError, match="needs tags that mark spans"):
        read(tmp_path / "a", convert_to="BIOES")


def test_a_partial_sentence_never_gains_a_tag_that_a_completion_contradicts():
    for source, target in itertools.permutations(EXAMPLE, 2):
        for tags in itertools.product(["O", "B-X", "I-X", "B-Y"], repeat=3):
            whole, expected = convert(tags, source), convert(tags, target)
            for hidden in range(3):
                found = convert([*whole[:hidden], None, *whole[hidden + 1 :]], target, source)
                assert all(tag in (None, true) for tag, true in zip(found, expected, strict=True))
    assert convert(["B-X", "I-X", None, "O"], "BIOES", "IOB2") == ["B-X", None, None, "O"]


def test_tags_that_arrive_in_pieces_convert_as_a_whole():
    rng = random.Random(0)
    for source, target in itertools.product(EXAMPLE, repeat=2):
        for _ in range(20):
            rest, speller, found = EXAMPLE[source].split(), Speller(target), []
            while rest:
                size = rng.randint(0, 3)
                (speller, ready), rest = speller.push(rest[:size]), rest[size:]
                found += ready
            assert found + speller.push([], is_last=True)[1] == EXAMPLE[target].split()
