"""Which back end runs a chain.

A kernel back end is a module with `sweep`, `adjoint`, `likelihood`, `best` and `backtrace`. None of them
knows about autograd, and each takes contiguous tensors.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

from .potentials import Potentials

MAX_CUDA_TAGS = 2048
"""The Triton kernels hold a message in registers; wider chains take the torch path."""


@cache
def _load(name: str, library: str) -> ModuleType | None:
    return import_module(f"{__package__}.{name}") if find_spec(library) else None


def is_transformed() -> bool:
    """Whether forward mode or torch.func is active: code that reads raw memory would lose their tangents."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def kernels(p: Potentials) -> ModuleType | None:
    """The kernels for these tensors, or None for the torch reference."""
    emissions = p.emissions
    if torch._C._is_tracing():  # The trace would miss the kernel, and replay its output's empty memory.
        raise RuntimeError("of a chain's queries, only viterbi() can be traced; torch.compile takes them all")
    if is_transformed():
        return None
    if not emissions.numel():
        return None
    if emissions.is_cpu:
        return _load("cpu", "numba")
    if emissions.is_cuda and emissions.shape[2] <= MAX_CUDA_TAGS:
        return _load("cuda", "triton")
    return None


def compiles(p: Potentials) -> bool:
    """Whether a graph is being compiled in which the kernels stand as custom operators."""
    if not torch.compiler.is_compiling():
        return False
    return p.emissions.is_cpu or (p.emissions.is_cuda and p.emissions.shape[2] <= MAX_CUDA_TAGS)
