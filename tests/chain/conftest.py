import os

import pytest
import torch

from pmmtorch.scan import backends

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
CUDA = ["triton", "triton-chunked"] if torch.cuda.is_available() or INTERPRETING else []


def halved(lanes, columns, warps):
    return lanes, min(columns, lanes // 2), warps


def choose(request, monkeypatch):
    """Runs the test on one back end, and gives the device for its tensors."""
    if request.param == "torch":
        monkeypatch.setattr(backends, "kernels", lambda p: None)
    if request.param in ("torch", "numba"):
        return torch.device("cpu")
    from pmmtorch.scan import cuda

    if request.param == "triton-chunked":  # in time, and in blocks of tags, as for far larger inputs
        monkeypatch.setattr(cuda, "_tiling", lambda K, wide, tiling=cuda._tiling: halved(*tiling(K, wide)))
        monkeypatch.setattr(cuda, "chunk_length", lambda B, T, K: min(T, max(2, round(T**0.5))))
    if INTERPRETING:
        monkeypatch.setattr(backends, "kernels", lambda p: cuda if p.emissions.numel() else None)
    return torch.device("cpu" if INTERPRETING else "cuda")


backend = pytest.fixture(choose, params=["torch", "numba", *CUDA], name="backend")
kernel = pytest.fixture(choose, params=["numba", *CUDA], name="kernel")
