import pytest
import torch

from pmmtorch.statespace import kalman


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["numba", "torch"])
def backend(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(kalman, "_has_kernel", lambda y: False)
