import itertools
import re
import subprocess
import sys

import pytest
import torch

from pmmtorch.labels import Labels, Span, detect_scheme, find_break, find_spans, repair

GRAMMARS = {
    "IOB2": "B{0}(I{0})*",
    "BIOES": "S{0}|B{0}(I{0})*E{0}",
    "BILOU": "U{0}|B{0}(I{0})*L{0}",
    "BMES": "S{0}|B{0}(M{0})*E{0}",
}


@pytest.mark.parametrize("scheme", GRAMMARS)
def test_legal_moves_and_breaks_follow_the_grammar(scheme):
    prefixes = sorted(set(re.findall("[A-Z]", GRAMMARS[scheme])))
    labels = Labels(["O"] + [f"{prefix}-{kind}" for kind in "xy" for prefix in prefixes])
    assert labels.scheme == scheme
    assert labels.has_end_rules == (scheme != "IOB2")
    legal, edge = labels.legal_moves(), len(labels)
    grammar = f"(O|{GRAMMARS[scheme].format('x')}|{GRAMMARS[scheme].format('y')})*"
    for path in itertools.product(range(edge), repeat=3):
        tags = [labels[tag] for tag in path]
        expected = bool(re.fullmatch(grammar, "".join(tags).replace("-", "")))
        assert all(legal[a][b] for a, b in itertools.pairwise([edge, *path, edge])) == expected
        assert (find_break(tags, scheme) is None) == expected


@pytest.mark.parametrize(
    ("names", "scheme"),
    [
        ("NOUN VERB -LRB- NP-TL", None),
        ("A B C", None),
        ("B M", None),
        ("O", None),
        ("O I-PER I-LOC", "IOB2"),
        ("B I O", "IOB2"),
        ("B M E S", "BMES"),
        ("<pad> O B-creative-work I-creative-work", "IOB2"),
        ("U-X O", "BILOU"),
    ],
)
def test_detect_scheme(names, scheme):
    assert detect_scheme(names.split()) == scheme


def test_auto_constrains_only_spans_that_can_be_opened():
    assert Labels(["O", "I-X"]).legal_moves() is None
    assert Labels(["O", "B-X", "I-X", "I-Y"]).legal_moves()[0] == [True, True, False, True, True]
    assert Labels(["O", "B-X", "I-X"], scheme=None).legal_moves() is None
    assert Labels(Labels(["O", "B-X", "I-X"], scheme=None)).legal_moves() is None


def test_repair_and_spans_read_a_stray_inside_tag_as_conlleval_does():
    tags = ["I-X", "I-X", "I-Y", "O", "B-X", "B-X", "I-X"]
    assert repair(tags, "IOB2") == (["B-X", "I-X", "B-Y", "O", "B-X", "B-X", "I-X"], 2)
    assert find_spans(tags) == [("X", 0, 2), ("Y", 2, 3), ("X", 4, 5), ("X", 5, 7)]
    assert find_spans(["U-X", "U-X", "B-X", "L-X"]) == [("X", 0, 1), ("X", 1, 2), ("X", 2, 4)]
    assert find_break(["O", "B-X"], "BIOES") == (1, "B-X cannot end a sentence in BIOES")


def test_inside_after_an_unknown_tag_is_legal():
    assert find_break([None, "I-X"], "IOB2") is None
    assert repair([None, "I-X"], "IOB2") == ([None, "I-X"], 0)


def test_encode_and_decode():
    labels = Labels(["O", "B-X", "I-X"])
    assert labels.encode([["B-X", None], ["O"], []]).tolist() == [[1, -100], [0, -100], [-100, -100]]
    ids = torch.tensor([[-100, 1, -100, 2, 0]])
    assert labels.decode(ids) == [["B-X", "I-X", "O"]]
    assert labels.spans(ids) == [[Span("X", 0, 2)]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Labels(0), "between 1 and"),
        (lambda: Labels("ABC"), "count or a list"),
        (lambda: Labels(["A", "A"]), "'A' is listed twice"),
        (lambda: Labels(3, "BIO"), "scheme must be"),
        (lambda: Labels(3, "IOB2"), "do not follow"),
        (lambda: Labels(["B-X", "L-X"], "BIOES"), "do not follow"),
        (lambda: Labels(["B-X", "I-X"], "BIOES"), "never be opened or closed"),
        (lambda: Labels(["A"]).encode([["B"]]), "'B' is not among"),
        (lambda: Labels(["A"]).decode(torch.tensor([[-1]])), "out of range"),
        (lambda: Labels(["NOUN"]).spans([["NOUN"]]), "do not mark spans"),
    ],
)
def test_bad_labels(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_package_and_its_labels_load_without_torch():
    code = "import sys, pmmtorch; pmmtorch.Labels(3); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
