import gzip

import numpy as np
import pytest
from signal_cases import NAMES, as_csv, recordings

from pmmtorch.data import load_vectors, read_vectors

SEQUENCES, TAGS = recordings(3, 15)
CSV = as_csv(SEQUENCES, TAGS)
JOINED, FLAT = np.concatenate(SEQUENCES), np.concatenate(TAGS)


def assert_read(found, tags=TAGS):
    assert found.tags == tags
    np.testing.assert_array_equal(found.sequences, SEQUENCES)


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", "\t"),
        CSV.replace("\n", ",checked\n"),
        CSV.replace(",", ";").replace(".", ","),
        "Trial of 2024,,,,\n,,,,\n" + CSV + ",,,,\n",
        "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CSV.splitlines()),
        "\n\n".join(
            "\n".join(f"{x} {y} {t}" for (x, y), t in zip(*p, strict=True))
            for p in zip(SEQUENCES, TAGS, strict=True)
        ),
    ],
    ids=["plain", "windows", "tabs", "remarks", "decimal commas", "title", "quoted", "blank lines"],
)
def test_tables_as_they_are_saved(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert_read(read_vectors(tmp_path / "a.csv"))
    assert_read(read_vectors(tmp_path / "a.csv.gz"))


@pytest.mark.parametrize(
    "arrays",
    [
        {"vectors": JOINED, "labels": FLAT, "lengths": [15] * 3},
        {"X": np.stack(SEQUENCES), "y": np.array(TAGS)},
        {"signal": JOINED, "state": FLAT, "subject": np.arange(3).repeat(15), "time": np.arange(45.0)},
    ],
)
def test_archives(arrays, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    assert_read(read_vectors(tmp_path / "a.npz"))


def test_an_array_with_its_tags_in_a_column(tmp_path):
    ids = np.vectorize(NAMES.index)(TAGS)
    np.save(tmp_path / "a.npy", np.dstack([SEQUENCES, ids]))
    assert_read(read_vectors(tmp_path / "a.npy", label_column=-1), ids.astype(str).tolist())


def test_a_folder_of_recordings_whose_columns_differ_in_order(tmp_path):
    for number, pair in enumerate(zip(SEQUENCES, TAGS, strict=True)):
        rows = [line.split(",") for line in as_csv(*([part] for part in pair)).splitlines()]
        (tmp_path / f"{number}.csv").write_text("\n".join(",".join(row[:: (-1) ** number]) for row in rows))
    assert_read(read_vectors(tmp_path))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0,9,NaN,1,run", "line 4: column 'x' holds 'NaN'; fill or drop"),
        ("0,9,1,,run", "line 4: column 'y' holds nothing"),
        ("0,9,1,run", "line 4: expected 5 columns"),
        ("0,9,1,2 g,run", "line 4: column 'y' holds '2 g'"),
    ],
)
def test_bad_rows_are_named(row, message, tmp_path):
    lines = CSV.splitlines()
    (tmp_path / "a.csv").write_text("\n".join([*lines[:3], row, *lines[3:]]))
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([JOINED, JOINED[:2]], dtype=object)}, "holds Python objects"),
        ({"x": JOINED, "labels": FLAT[1:]}, "one for each vector"),
        ({"x": JOINED, "lengths": [1, 2]}, "do not fit"),
        ({"x": [[1.0], [np.inf]]}, "feature 0 is inf at step 1"),
    ],
)
def test_bad_archives(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path / "a.npz")


@pytest.mark.parametrize("count", [1, 4, 20])
def test_held_out_steps_are_disjoint_and_stay_in_order(count):
    steps = np.arange(600.0).reshape(count, -1, 1)
    corpus = load_vectors((steps, steps[..., 0].astype(int) % 3))
    pairs = [pair for split in corpus.splits for pair in zip(*corpus.lists(split), strict=True)]
    assert sorted(np.concatenate([rows[:, 0] for rows, _ in pairs])) == list(range(600))
    for rows, tags in pairs:
        assert (np.diff(rows[:, 0]) == 1).all() and tags == [str(int(at) % 3) for at in rows[:, 0]]
    assert all(40 <= corpus.describe()["words"][split] <= 70 for split in ("dev", "test"))


def test_a_dev_set_of_another_width_is_refused():
    with pytest.raises(ValueError, match="has 1 features, but the model reads 2"):
        load_vectors((SEQUENCES, TAGS), dev=([JOINED[:, :1]], [FLAT]))
