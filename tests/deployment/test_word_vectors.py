import gzip

import pytest
import torch
from tiny_models import corpus

from pmmtorch import Tagger
from pmmtorch.cli import main
from pmmtorch.pretrained import read_vectors


@pytest.mark.parametrize(
    "text",
    [
        "a 1 2\nb c 3 4e-1\n",
        "2 2\na 1 2 \nb c 3 .4 \n",
        "\ufeffa\t1\t2\r\n\r\nb c\t3\t0.4\r\na 9 9",
    ],
)
@pytest.mark.parametrize("name", ["v.txt", "v.vec.gz"])
def test_formats(tmp_path, text, name):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    words, table = read_vectors(tmp_path / name, 10, set())
    assert words == ["a", "b c"] and table.flatten().tolist() == pytest.approx([1, 2, 3, 0.4])


def test_past_the_limit_only_wanted_words_are_kept(tmp_path):
    (tmp_path / "v").write_text("a 1 1\nb 2 2\nc 3 3\nd 4 4\n")
    words, table = read_vectors(tmp_path / "v", 2, {"d"})
    assert words == ["a", "b", "d"] and table[:, 0].tolist() == [1, 2, 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2\nb 1\n", "line 2: expected a word and 2 numbers"),
        (b"a 1 2\nb 0.1 2 3\n", "line 2: expected a word and 2 numbers"),
        (b"a 1 2\nb 1 x\n", "line 2: could not convert"),
        (b"a 1 nan\n", "line 1: .* NaN"),
        (b"1 2\na \xff\xfe\x00\n", "line 2: not UTF-8"),
        (b"word\n", "line 1: expected a word and its numbers"),
        (b"", "no word vectors"),
    ],
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path / "v", 10, set())


def test_vectors_carry_over_to_words_outside_the_corpus(vectors, tmp_path):
    torch.manual_seed(0)
    sentences, tags = corpus(100)
    encoder = {"name": "lstm", "vectors": vectors, "embedding_size": 1, "hidden_size": 16, "dropout": 0}
    tagger = Tagger.build(sentences, tags, encoder=encoder)
    tagger.encoder.inner.embed.requires_grad_(False)
    batch, optimizer = (
        tagger.encode(sentences, tags).batch(range(100)),
        torch.optim.Adam(tagger.parameters(), 0.03),
    )
    for _ in range(60):
        optimizer.zero_grad()
        tagger.loss(batch).backward()
        optimizer.step()
    tagger.save(tmp_path / "model")
    vectors.unlink()
    loaded, words = Tagger.load(tmp_path / "model"), ["Today", "Curie", "wrote"]
    assert loaded.predict([words]) == [["O", "B-PER", "O"]]
    stream = loaded.to_generative().stream()
    assert [tag for word in words for tag in stream.push(word).committed] + stream.finish() == [
        "O",
        "B-PER",
        "O",
    ]


def test_from_the_command_line(vectors, tmp_path):
    path = vectors.rename(tmp_path / "glove (é=1).txt")
    main(
        [
            "train",
            f"encoder.vectors={path}",
            "data.sentences=32",
            "trainer.max_epochs=1",
            f"output_dir={tmp_path}/a",
        ]
    )
    assert "curie" in Tagger.load(tmp_path / "a" / "model").encoder.vocabulary.vector_words


def test_vectors_of_another_language_are_refused(tmp_path):
    (tmp_path / "v").write_text("der 1 2\n")
    with pytest.raises(ValueError, match="no word of the corpus"):
        Tagger.build(*corpus(5), encoder={"name": "bilstm", "vectors": tmp_path / "v"})
