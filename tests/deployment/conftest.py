import functools

import pytest
import tiny_models


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """From a kind of model to the folder of a tiny one."""
    return functools.cache(lambda kind: tiny_models.save(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture
def vectors(tmp_path):
    """A GloVe file in which the first number tells names from other words."""
    path = tmp_path / "vectors.txt"
    names, others = [*tiny_models.NAMES, "Curie"], [*tiny_models.OTHERS, "Today"]
    lines = [f"{word.lower()} {1 if word in names else -1} 0.5 -0.25\n" for word in names + others]
    path.write_text("".join(lines))
    return path
