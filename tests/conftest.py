import gc

import pytest
import torch

gc.set_threshold(200_000)  # The compilers make millions of objects, and each collection walks them again.

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def pytest_collection_modifyitems(items):
    """The long files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("training", "scan", "deployment", "tests"))


@pytest.fixture(params=DEVICES)
def device(request):
    return torch.device(request.param)
