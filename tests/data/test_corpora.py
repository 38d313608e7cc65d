import functools
import gzip
import hashlib
import http.server
import os
import random
import threading
import zipfile

import pytest

from pmmtorch.data import download, load_files, load_sample
from pmmtorch.data.batching import length_batches
from pmmtorch.labels import find_break, find_spans
from pmmtorch.training.run import load_corpus
from pmmtorch.training.settings import Settings

CONTENT = b"a O\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


def test_one_file_is_split_by_the_seed_and_loses_nothing(tmp_path):
    path = tmp_path / "all.conll"
    path.write_text("".join(f"w{n} T\n\n" for n in range(100)))
    first, again, other = (load_files(path, seed=seed) for seed in (0, 0, 1))
    words = [[row[0] for row in first.lists(split)[0]] for split in ("train", "dev", "test")]
    assert list(map(len, words)) == [80, 10, 10]
    assert len({word for part in words for word in part}) == 100
    assert first.lists("test") == again.lists("test") != other.lists("test")


def test_other_splits_are_held_to_the_training_scheme_and_tags(tmp_path):
    for name, text in {"a": "a B-X\nb I-X\n", "b": "a B-NEW\nb B-NEW\n", "c": "a O\nb S-X\n"}.items():
        (tmp_path / name).write_text(text)
    corpus = load_files(tmp_path / "a", tmp_path / "a", tmp_path / "b")
    assert corpus.notes == ["Tags in the test set that training never saw count as errors: B-NEW (2)."]
    with pytest.raises(ValueError, match="c, line 2: 'S-X' is no tag of IOB2"):
        load_files(tmp_path / "a", tmp_path / "c", tmp_path / "b")
    with pytest.raises(ValueError, match="too few sentences"):
        load_files(tmp_path / "a")


def test_the_sample_is_seeded_legal_and_ambiguous():
    corpus = load_sample()
    sentences, tags = corpus.lists("train")
    assert corpus.synthetic
    assert sentences == load_sample("pos").lists("train")[0] != load_sample(seed=1).lists("train")[0]
    assert not any(find_break(row, "IOB2") for row in tags)
    pairs = {pair for row in zip(sentences, tags, strict=True) for pair in zip(*row, strict=True)}
    assert {("May", "O"), ("May", "B-PER"), ("May", "B-LOC"), ("May", "B-ORG")} <= pairs


def test_batches_hold_each_sentence_once_with_little_padding():
    rng = random.Random(0)
    lengths = [rng.randint(1, 60) for _ in range(2000)] + [5000, 5000, 9000]
    first, second = (length_batches(lengths, 500, rng) for _ in range(2))
    assert sorted(index for batch in first for index in batch) == list(range(len(lengths)))
    assert len(first) == len(second) and first != second
    padded = [len(batch) * max(lengths[index] for index in batch) for batch in first]
    assert sorted(size for size in padded if size >= 500 + 60) == [5000, 5000, 9000]
    assert sum(size < 450 for size in padded) <= 1
    assert sum(padded) < 1.03 * sum(lengths)


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A loopback server's address, and the folder that it serves."""
    served = tmp_path / "served"
    served.mkdir()
    monkeypatch.delenv("PMMTORCH_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download.pooch, "os_cache", lambda name: tmp_path / "cache")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", served
        server.shutdown()


def test_a_corpus_is_downloaded_once_and_checked(upstream):
    url, served = upstream
    with pytest.raises(OSError, match=r"could not download.*\$PMMTORCH_DATA/toy/a.conll"):
        download.locate("toy", "a.conll", url, SHA256)
    (served / "a.conll").write_bytes(b"altered O\n")
    with pytest.raises(ValueError, match="SHA256"):
        download.locate("toy", "a.conll", url, SHA256)
    (served / "a.conll").write_bytes(CONTENT)
    path = download.locate("toy", "a.conll", url, SHA256)
    (served / "a.conll").unlink()
    assert download.locate("toy", "a.conll", url, SHA256) == path
    assert path.read_bytes() == CONTENT


def test_a_local_copy_comes_first_and_is_checked(upstream, tmp_path, monkeypatch):
    monkeypatch.setenv("PMMTORCH_DATA", str(tmp_path))
    (tmp_path / "toy").mkdir()
    local = tmp_path / "toy" / "a.conll.gz"
    local.write_bytes(gzip.compress(CONTENT))
    assert download.locate("toy", "a.conll", upstream[0], SHA256) == local
    local.write_bytes(gzip.compress(b"altered O\n"))
    with pytest.raises(ValueError, match="not the pinned release"):
        download.locate("toy", "a.conll", upstream[0], SHA256)


def test_a_corpus_in_an_archive_is_checked_file_by_file(upstream):
    url, served = upstream
    with zipfile.ZipFile(served / "toy.zip", "w") as archive:
        archive.writestr("toy/a.conll", CONTENT)
        archive.writestr("toy/b.conll", b"altered O\n")
    assert download.locate("toy", "a.conll", f"{url}/toy.zip", SHA256).read_bytes() == CONTENT
    with pytest.raises(ValueError, match="b.conll is not the pinned release"):
        download.locate("toy", "b.conll", f"{url}/toy.zip", SHA256)


# Sentences, words and spans of each published file. Splits that are joined by + come from one file.
PUBLISHED = {
    "ewt_pos": {"train": (12544, 204577, 0), "dev": (2001, 25147, 0), "test": (2077, 25094, 0)},
    "ewt_ner": {"train": (12543, 204579, 7022), "dev": (2001, 25149, 966), "test": (2077, 25097, 1088)},
    "wnut17": {"train": (3394, 62730, 1975), "dev": (1009, 15733, 836), "test": (1287, 23394, 1079)},
    "conll2000": {"train+dev": (8936, 211727, 106978), "test": (2012, 47377, 23852)},
    "broad_twitter": {"train": (6338, 99933, 8779), "dev": (1001, 15027, 1730), "test": (2001, 35428, 4376)},
    "wikigold": {"train+dev+test": (1696, 39007, 3558)},
    "ncbi_disease": {"train": (5432, 136086, 5145), "dev": (923, 23969, 787), "test": (940, 24497, 960)},
}


@pytest.mark.skipif("PMMTORCH_DATA" not in os.environ, reason="needs PMMTORCH_DATA")
@pytest.mark.parametrize("name", PUBLISHED)
def test_named_corpora_have_their_published_counts(name):
    config = Settings("train", [f"data={name}"]).resolve()
    if not os.path.isdir(os.path.join(os.environ["PMMTORCH_DATA"], config["data"]["folder"])):
        pytest.skip(f"{name} is not under PMMTORCH_DATA")
    corpus = load_corpus(config)
    for splits, counts in PUBLISHED[name].items():
        tags = [row for split in splits.split("+") for row in corpus.lists(split)[1]]
        assert (len(tags), sum(map(len, tags)), sum(len(find_spans(row)) for row in tags)) == counts
    assert corpus.scheme == {"ewt_pos": None, "wikigold": "IOB1"}.get(name, "IOB2")
    assert any("I-LST (2)" in note for note in corpus.notes) == (name == "conll2000")
