import gzip
import os
import random
import re
from pathlib import Path

import pytest

from pmmtorch.data import read, read_text, records

TOKENS = [["Ada", "Byron", "lived", "here"], ["#hashtag", "#", "12"]]
TAGS = [["B-PER", "I-PER", "O", "O"], ["B-TOPIC", "O", "O"]]
CLEAN = "Ada\tB-PER\nByron\tI-PER\nlived\tO\nhere\tO\n\n#hashtag\tB-TOPIC\n#\tO\n12\tO\n"
CONLLU = """\
# sent_id = 1
# text = a b c d e f g
1-2\tdon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tdo\tdo\tAUX\tVBP\t_\t0\troot\t_\t_
2\tn't\tnot\tPART\tRB\t_\t1\tadvmod\t_\t_
2.1\tgo\tgo\tVERB\tVB\t_\t_\t_\t_\t_
3\t#\t#\tSYM\tNN\t_\t1\tobj\t_\t_
4\t_\t_\tSYM\tNFP\t_\t1\tpunct\t_\t_
"""


@pytest.fixture
def write(tmp_path):
    def write(content, name="corpus.conll"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\t", " "),
        CLEAN.replace("\t", "    "),
        CLEAN.replace("\t", " \t "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\t\n"),
        CLEAN.replace("\n\n", "\n \n\n\n"),
        CLEAN.replace("\n\n", "\n-DOCSTART- -X- -X- O\n"),
        CLEAN.replace("\n\n", "\n\n# id = 2\n# a remark\n"),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN + "\n\n",
        "Word\tTag\n" + CLEAN,
        re.sub(r"(\S+)", r'"\1"', CLEAN),
        re.sub(r"(\S+)\t(\S+)", r"\2\t\1", CLEAN),
    ],
)
def test_ways_of_saving_a_file_read_alike(write, content):
    assert read(write(content))[:] == {"tokens": TOKENS, "tags": TAGS}


def test_quotes_are_words_unless_a_spreadsheet_added_them(write):
    assert read(write('""""\tP\n","\tP\na\tX\n'))[0]["tokens"] == ['"', ",", "a"]
    assert read(write('"\tP\n","\tP\na\tX\n'))[0]["tokens"] == ['"', '","', "a"]
    assert read(write('"so"\tP\na\tX\n'))[0]["tokens"] == ['"so"', "a"]


def test_gzip(write):
    packed = gzip.compress(CLEAN.encode())
    assert read(write(packed, "a.conll.gz"))[:] == {"tokens": TOKENS, "tags": TAGS}
    with pytest.raises(ValueError, match="b.conll.gz is not a whole gzip file"):
        read(write(packed[:-9], "b.conll.gz"))


def test_any_word_survives_a_tab_separated_file(write):
    rng = random.Random(0)
    words = [
        "",
        " ",
        "\u200b",
        "\xa0",
        "a\u2028b",
        "\x85",
        "New York",
        "#",
        "# x",
        "#a=b",
        "_",
        '"',
        "1-2",
        "NA",
    ]
    tokens = [rng.choices(words, k=rng.randint(1, 6)) for _ in range(200)]
    tags = [rng.choices(["NOUN", "#", "O"], k=len(row)) for row in tokens]
    rows = ["".join(map("{}\t{}\n".format, *pair)) for pair in zip(tokens, tags, strict=True)]
    assert read(write("\n".join(rows)))[:] == {"tokens": tokens, "tags": tags}


def test_conllu_skips_ranges_and_empty_nodes_and_names_its_columns(write):
    path = write(CONLLU, "no-telling-suffix.txt")
    assert read(path)[0] == {"tokens": ["do", "n't", "#", "_"], "tags": ["AUX", "PART", "SYM", "SYM"]}
    assert read(path, "XPOS")[0]["tags"] == read(path, 4)[0]["tags"] == ["VBP", "RB", "NN", "NFP"]
    assert read(path, word_column="lemma")[0]["tokens"] == ["do", "not", "#", "_"]
    with pytest.raises(ValueError, match="column 5 holds no tags"):
        read(path, "feats")


def test_a_numbered_file_whose_tags_are_not_last(write):
    path = write("1\tin\tO\t-\t-\n2\tOslo\tB-LOC\t-\tx\n")
    assert read(path)[0] == read(path, 2)[0] == {"tokens": ["in", "Oslo"], "tags": ["O", "B-LOC"]}


def test_two_span_columns_are_for_the_user_to_choose_between(write):
    path = write("EU NNP B-NP B-ORG\nwon VBD B-VP O\n")
    with pytest.raises(ValueError, match=r"set label_column.*: 2 \(B-NP, B-VP.*3 \(B-ORG, O"):
        read(path)
    assert read(path, 3)[0]["tags"] == ["B-ORG", "O"]


def test_a_span_that_opens_with_inside_is_counted(write, caplog):
    corpus = read(write("a I-X\nb I-X\nc I-Y\nd B-Y\n\ne I-Y\n"))
    assert corpus[:]["tags"] == [["B-X", "I-X", "B-Y", "B-Y"], ["B-Y"]]
    assert "conlleval does: 3" in caplog.text


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a\tO\nb\nc\tO\n", {}, "line 2: expected 2 tab-separated columns"),
        ("a\nb\tO\nc\tO\n", {}, "line 1: expected 2"),
        ("a\tO\nNew York\nc\tO\n", {}, "line 2: expected 2"),
        ("a\tO\n\n#hashtag\nc\tO\n", {}, "line 3: expected 2"),
        ("a O\nb c O\nd O\n", {}, "line 2: expected 2 space-separated"),
        ("a\tO\tx\nb\t\tx\n", {"label_column": 1}, "line 2: the tag in column 1 is empty"),
        ("a\nb\n", {}, "a word and its tag"),
        ("\n\n", {}, "no sentences"),
        ("a O\ncafé O\n".encode("latin-1"), {}, "line 2: the file is not UTF-8"),
        ("a O\n".encode("utf-16"), {}, "not UTF-8"),
        ("a DT DET\nb NN NOUN\n", {}, r"set label_column.*1 \(DT, NN.*2 \(DET, NOUN"),
        (CLEAN, {"label_column": 2}, "label_column=2 is not a column"),
        (CLEAN, {"label_column": 0}, "holds the words"),
        ("a S-X\n\nb B-X\nc E-X\n\nd B-X\ne O\n", {}, "line 7: O cannot follow B-X in BIOES"),
        ("a U-X\n\nb U-X\nc B-X\n\nd U-X\n", {}, "line 4: B-X cannot end a sentence in BILOU"),
        ("a B-X\nb I-X\n\nc B-X\n\nd B-X\ne E-X\n", {}, "line 7: 'E-X' is no tag of IOB2"),
        ("a B-X\nb I-X\nc 0\n", {}, "line 3: '0' is no tag of IOB2"),
        ("a S-X\n\nb S-X\n\nc U-X\n", {}, "line 5: 'U-X' is no tag of BIOES"),
        pytest.param("a O\n" * (records.MAX_SENTENCE_LENGTH + 1), {}, "past the limit", id="long"),
        pytest.param("".join(f"a{n} t{n}\n" for n in range(2001)), {}, "is label_column right", id="many"),
        pytest.param("".join(f"NOUN w{n}\n" for n in range(20)), {}, "may hold the words", id="swapped"),
    ],
)
def test_bad_files_are_refused_with_the_cause(write, content, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(write(content), **options)
    assert "corpus.conll" in str(caught.value)


def test_no_scheme_takes_tags_as_they_are(write):
    assert read(write("a I-X\nb B-X\nc 0\n"), scheme=None)[0]["tags"] == ["I-X", "B-X", "0"]


def test_raw_text(write):
    assert read_text(write("\ufeffAda  lived\r\n\r\n#1 here\n")) == [["Ada", "lived"], ["#1", "here"]]


@pytest.mark.skipif("PMMTORCH_DATA" not in os.environ, reason="needs PMMTORCH_DATA")
@pytest.mark.parametrize(
    ("name", "sentences", "words", "tags"),
    [
        ("ud-english-ewt/en_ewt-ud-test.conllu", 2077, 25094, 17),
        ("uner-english-ewt/en_ewt-ud-test.iob2", 2077, 25097, 7),
        ("wnut17/wnut17train.conll", 3394, 62730, 13),
        ("conll2000/test.txt", 2012, 47377, 19),
        ("broad-twitter/btc.test", 2001, 35428, 7),
        ("wikigold/wikigold.conll.txt", 1696, 39007, 5),
        ("ncbi-disease/test.tsv", 940, 24497, 3),
    ],
)
def test_published_corpora_read_to_their_counts(name, sentences, words, tags):
    paths = list(Path(os.environ["PMMTORCH_DATA"]).glob(f"{name}*"))
    if not paths:
        pytest.skip(f"{name} is not under PMMTORCH_DATA")
    rows = read(paths[0])[:]
    assert (len(rows["tokens"]), sum(map(len, rows["tokens"]))) == (sentences, words)
    assert len({tag for row in rows["tags"] for tag in row}) == tags
