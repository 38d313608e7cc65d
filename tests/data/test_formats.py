import csv
import gzip
import io
import json
import random

import datasets
import pytest

from pmmtorch.data import lines, load_files, load_hub, read, records

TOKENS = [["Ada", "Byron", "said", ",", '"', "NA"], ["São", "Paulo"], ["12"]]
TAGS = [["B-PER", "I-PER", "O", "O", "O", "O"], ["B-LOC", "I-LOC"], ["O"]]
CORPUS = {"tokens": TOKENS, "tags": TAGS}
ROWS = [(n, *pair) for n in range(3) for pair in zip(TOKENS[n], TAGS[n], strict=True)]
NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


@pytest.fixture
def write(tmp_path):
    def write(content, name):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())
        return path

    return write


def table(rows, heading=("sentence_id", "word", "tag"), **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows([*[heading] * bool(heading), *rows])
    return text.getvalue()


def jsonl(*objects):
    return "".join(json.dumps(one) + "\n" for one in objects)


TABLES = {
    "plain.csv": table(ROWS),
    "packed.csv.gz": table(ROWS),
    "no-suffix": table(ROWS),
    "semicolons.csv": "\ufeffsep=;\r\n" + table(ROWS, delimiter=";"),
    "tabs.tsv": table(ROWS, delimiter="\t"),
    "quoted.csv": table(ROWS, quoting=csv.QUOTE_ALL),
    "quoted.tsv": table(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "title.csv": "Exported on Monday,,\n,,\n" + table(ROWS),
    "empty-rows.csv": table([*ROWS[:2], ("", "", ""), (), *ROWS[2:]]),
    "joined.csv": table(ROWS[:6]) + table(ROWS[6:]),
    "no-heading.csv": table(ROWS, None),
    "two-numbers.tsv": table([(n, at, *rest) for at, (n, *rest) in enumerate(ROWS)], None, delimiter="\t"),
    "reordered.csv": table([row[::-1] for row in ROWS], ("Labels", "Words", "Sentence ID")),
    "other-name.csv": table(ROWS, ("sentence_id", "mot", "tag")),
    "id.csv": table(ROWS, ("id", "token", "label")),
    "dotted-ids.csv": table([(f"1.{n}", *rest) for n, *rest in ROWS]),
    "pandas.csv": table([(at, *row) for at, row in enumerate(ROWS)], ("", "sentence_id", "word", "tag")),
    "documents.csv": table([(n, 0, *rest) for n, *rest in ROWS], ("doc_id", "sent_id", "word", "tag")),
    "id-once.csv": table(
        [(f"Sentence: {n}" if word == TOKENS[n][0] else "", word, word[0], tag) for n, word, tag in ROWS],
        ("Sentence #", "Word", "POS", "Tag"),
    ),
    "lines.jsonl.gz": jsonl(*({"id": n, "tokens": TOKENS[n], "tags": TAGS[n]} for n in range(3))),
    "lines.txt": jsonl(*({"words": TOKENS[n], "ner": TAGS[n]} for n in range(3)), {"words": [], "ner": []}),
    "array.json": json.dumps([{"tokens": TOKENS[n], "labels": TAGS[n]} for n in range(3)], indent=1),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_format_reads_alike(write, name):
    assert read(write(TABLES[name], name))[:] == CORPUS


def test_pieces_may_end_anywhere(write, monkeypatch):
    monkeypatch.setattr(lines, "_PIECE_BYTES", 3)
    assert read(write("\ufeff" + TABLES["plain.csv"], "a.csv"))[:] == CORPUS
    (path := write("", "b.conll")).write_bytes(b"a O\r\nb O\r\n\xe9 O\r\n")
    with pytest.raises(ValueError, match="line 3: the file is not UTF-8"):
        read(path)


def test_columns_go_by_the_users_own_names(write):
    path = write(table(ROWS, ("phrase", "mot", "étiquette")), "a.csv")
    assert read(path, "étiquette", "mot", sentence_column="phrase")[:] == CORPUS


def test_a_sentence_id_that_comes_back_is_reported(write, caplog):
    assert len(read(write(table([*ROWS[1:], ROWS[0]]), "a.csv"))) == 4
    assert "line 10: the sentence id '0' comes back" in caplog.text


TEXT = "Zoë's Oslo-based firm, 😀 New York."
SPANS = [[0, 3, "PER"], [6, 10, "LOC"], [24, 33, "LOC"]]
VALUES = [
    {"start": start, "end": end, "text": TEXT[start:end], "labels": [kind]} for start, end, kind in SPANS
]


@pytest.mark.parametrize(
    "record",
    [
        {"text": TEXT, "spans": [{"start": start, "end": end, "label": kind} for start, end, kind in SPANS]},
        {"text": TEXT, "label": SPANS[::-1], "Comments": []},
        {"data": TEXT, "label": SPANS + SPANS[:1]},
        {"text": TEXT, "entities": [{"start_offset": s, "end_offset": e, "label": k} for s, e, k in SPANS]},
        {"text": TEXT, "label": VALUES, "annotator": 1},
        {
            "data": {"text": TEXT},
            "annotations": [
                {"result": [], "was_cancelled": True},
                {"result": [*({"value": value} for value in VALUES), {"type": "relation"}]},
            ],
        },
    ],
    ids=["spans", "doccano", "old doccano", "doccano relations", "label studio min", "label studio"],
)
def test_character_offsets_become_tags(write, record):
    rows = read(write(jsonl(record, {"text": "No names", "spans": []}, {"text": "Not done"}), "a.jsonl"))[:]
    assert rows["tokens"][0] == ["Zoë", "'s", "Oslo", "-", "based", "firm", ",", "😀", "New", "York", "."]
    assert rows["tags"][0] == ["B-PER", "O", "B-LOC", "O", "O", "O", "O", "O", "B-LOC", "I-LOC", "O"]
    assert rows["tags"][1:] == [["O", "O"], ["_", "_"]]


def spans(*found):
    return jsonl({"text": "ok", "spans": []}, {"text": "Ada in London", "spans": found})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.jsonl",
            spans([7, 11, "LOC"]),
            r"line 2: the span \[7, 11, 'LOC'\] \('Lond'\) cuts the word 'London'",
        ),
        ("a.jsonl", spans([0, 6, "A"], [4, 13, "B"]), "line 2: .* overlaps another"),
        ("a.jsonl", spans([7, 14, "LOC"]), "outside the text's 13 characters"),
        ("a.jsonl", spans([3, 4, "LOC"]), "covers no word"),
        ("a.jsonl", spans([0, 3]), "one label's name"),
        (
            "a.jsonl",
            spans({"start": 4, "end": 6, "label": "X", "text": "Ada"}),
            "quotes 'Ada' but covers 'in'",
        ),
        ("a.jsonl", spans() + "{'text': 1}\n", "line 3: not valid JSON"),
        ("a.jsonl", jsonl({"tokens": ["a", "b"], "tags": ["O"]}), "line 1: there are 2 words but 1 tags"),
        ("a.jsonl", jsonl({"tokens": ["a", "b"], "ner_tags": "O O"}), "ner_tags must be a list"),
        ("a.jsonl", jsonl({"tokens": ["a"], "ner_tags": [0]}), "label_names"),
        ("a.jsonl", jsonl({"tokens": ["a"], "pos": ["X"], "ner": ["O"]}), "set label_column.*pos, ner"),
        ("a.jsonl", jsonl({"tokens": [3], "tags": ["O"]}), "a word must be a string"),
        ("a.jsonl", jsonl({"tokens": ["\ud83d"], "tags": ["O"]}), "half of a character"),
        ("a.jsonl", jsonl({"body": "a"}), "set word_column"),
        ("a.jsonl", jsonl({"text": "a"}), "holds no tags"),
        ("a.json", json.dumps([{"text": "a", "spans": []}, 3]), "item 2: expected an object"),
        ("a.csv", 'sentence,word,tag\n1,",O\n', "line 2: a quoted cell does not close"),
        ("a.csv", "sentence,word,tag\n1,a,O\n1,b,\n", "line 3: the tag in column 2 is empty"),
        ("a.csv", "sentence,word,tag\n1,a,O\n1,,,O\n", "line 3: expected 3 comma-separated"),
        ("a.csv", "sentence,word,pos,tag\n1,a,DT,X\n1,b,NN,Y\n", r"label_column.*pos \(DT, NN.*tag \(X, Y"),
        ("a.csv", "sentence,tag\n1,O\n", "set word_column"),
        ("a.csv", "sentence,word,tag\n1,,O\n", "should hold the words, but is empty"),
        ("a.csv", "text,labels\nAda lived,B-PER O\n", "a sentence in each row"),
        pytest.param("a.conll", f"a O\n{'b' * 100_001} O\n", "line 2: the word .* past the limit", id="word"),
        pytest.param("a.jsonl", jsonl({"text": "a " * 20_001, "spans": []}), "20,000 words", id="sentence"),
        pytest.param(
            "a.jsonl", jsonl({"text": " " * (records.MAX_TEXT_LENGTH + 1)}), "the text is", id="text"
        ),
    ],
)
def test_bad_input_is_refused_with_its_place(write, name, content, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(write(content, name))
    assert name in str(caught.value)


def test_unlabelled_words_are_unknown_and_never_held_out_alone(write):
    text = "a\t_\nb\tI-X\nc\tB-X\n\n" * 10 + "d\t_\n\n" * 90
    assert read(write(text, "a.conll"))[0]["tags"] == ["_", "I-X", "B-X"]
    corpus = load_files(write(text, "a.conll"))
    assert corpus.lists("dev")[1] == corpus.lists("test")[1] == [[None, "I-X", "B-X"]]
    assert len(corpus.splits["train"]) == 98
    with pytest.raises(ValueError, match="line 2: no tag can stand between B-X and E-Y"):
        read(write("a B-X\nb _\nc E-Y\n", "b.conll"), scheme="BIOES")


@pytest.mark.parametrize(
    "names",
    [
        ("train.txt", "valid.txt", "test.txt", "README.md", "latest.txt"),
        ("eng.train", "eng.testa", "eng.testb", ".eng.train.swp"),
        ("x17train.conll.gz", "x.devel.conll", "x.test.annotated", "LICENSE.txt"),
        ("x-ud-train.conllu", "x-ud-dev.conllu", "x-ud-test.conllu", "x-ud-train.txt"),
    ],
)
def test_a_folder_of_splits(write, tmp_path, names):
    for number, name in enumerate(names):
        write(f"w{number} X\n", name)
    corpus = load_files(tmp_path)
    assert [corpus.lists(split)[0] for split in ("train", "dev", "test")] == [[["w0"]], [["w1"]], [["w2"]]]
    write("w X\n", "old-" + names[2])
    with pytest.raises(ValueError, match="cannot tell the test file among"):
        load_files(tmp_path)


def numbered(count=3):
    ids = [[NAMES.index(tag) for tag in tags] for tags in TAGS]
    classes = datasets.List(datasets.ClassLabel(names=NAMES))
    rows = datasets.Dataset.from_dict({"tokens": TOKENS[:count], "ner_tags": ids[:count]})
    return rows.cast_column("ner_tags", classes)


def test_a_dataset_in_memory():
    assert read(numbered())[:] == read(datasets.Dataset.from_dict(CORPUS))[:] == CORPUS
    assert read(numbered().select([2, 0]))[:]["tags"] == [TAGS[2], TAGS[0]]
    partial = datasets.Dataset.from_dict({"tokens": [["a", "b", "c"]], "tags": [[-100, 1, -1]]})
    assert read(partial, label_names=NAMES)[0]["tags"] == ["_", "B-PER", "_"]
    both = numbered().add_column("pos", numbered()[:]["ner_tags"])
    both = both.cast_column("pos", numbered().features["ner_tags"])
    with pytest.raises(ValueError, match="set label_column.*ner_tags, pos"):
        read(both)
    assert read(both, "pos")[:] == CORPUS


def test_a_dataset_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    splits = datasets.DatasetDict(train=numbered(), validation=numbered(2), test=numbered(1))
    splits.save_to_disk(tmp_path / "saved")
    for split, rows in splits.items():
        rows.to_parquet(tmp_path / "hub" / "en" / f"{split}.parquet")
    files = "".join(f"  - {{split: {split}, path: en/{split}.parquet}}\n" for split in splits)
    (tmp_path / "hub" / "README.md").write_text(
        f"---\nconfigs:\n- config_name: en\n  data_files:\n{files}---\n"
    )
    for corpus in (load_files(splits), load_files(tmp_path / "saved"), load_hub(str(tmp_path / "hub"), "en")):
        assert [corpus.lists(split)[1] for split in ("train", "dev", "test")] == [TAGS, TAGS[:2], TAGS[:1]]
    with pytest.raises(ValueError, match="could not load the dataset .*'fr'"):
        load_hub(str(tmp_path / "hub"), "fr")


def test_the_hub_is_asked_for_the_name_config_and_revision(monkeypatch):
    asked = []
    monkeypatch.setattr(
        datasets, "load_dataset", lambda *a, **k: asked.append((a, k)) or {"train": numbered()}
    )
    assert len(load_hub("owner/name", "en", "abc").splits["train"]) == 1
    assert asked == [(("owner/name", "en"), {"revision": "abc"})]


def test_any_word_survives_a_csv_file(write):
    rng = random.Random(0)
    words = ["a", ",", '"', '""', ";", "#", "# x", "a b", "=1", "\u200b", "\xa0", "", "_", "word", "1-2"]
    tokens = [rng.choices(words, k=rng.randint(1, 5)) for _ in range(200)]
    rows = [(number, word, "X") for number, row in enumerate(tokens) for word in row]
    for delimiter in ",;":
        assert read(write(table(rows, delimiter=delimiter), "a.csv"))[:]["tokens"] == tokens


def test_utf16_without_a_mark_is_refused(tmp_path):
    (path := tmp_path / "a.conll").write_bytes("Ada B-PER\nleft O\n".encode("utf-16-le"))
    with pytest.raises(ValueError, match="line 1: a NUL character"):
        read(path)


def test_a_no_break_space_after_a_tag_is_not_part_of_it(tmp_path):
    (path := tmp_path / "a.conll").write_text("Ada\tB-PER\nleft\tO\u00a0\nus\tO\n", encoding="utf-8")
    assert read(path)[0]["tags"] == ["B-PER", "O", "O"]


def test_what_read_gives_for_unknown_tags_and_sets_makes_no_label():
    assert records.with_unknowns([["A", "_", "{A|B}"]]) == [["A", None, {"A", "B"}]]
