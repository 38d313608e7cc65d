"""How Python hands a job to a kernel: one block of integers, shared by torch's own threads.

A kernel is a serial function of a job and the number of a part of its batch. It holds no lock and no global
state, so several Python threads may call it at once.
"""

import ctypes
import hashlib
import os
from array import array
from collections import namedtuple
from collections.abc import Callable
from functools import cache
from math import prod
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from ..potentials import Potentials, row_stride
from .routines import inline as inline
from .routines import routine as routine
from .simd import at, claim, pointer

Pointer = Any
Job = namedtuple(
    "Job",
    "counters parts B T K emissions transitions per_position start start_stride end end_stride mask legal "
    "scratch scratch_stride extra",
)

CPU = torch.device("cpu")  # named, because the default device may be another

_LARGE = 1 << 20
_WORK_PER_THREAD = 400_000
"""The multiply-adds that repay waking another thread."""


@inline
def _unpack(block: Pointer) -> Job:
    """The job that `run` wrote. The type of `block` gives the dtype of the scores."""
    n = pointer(block, np.int64)
    return Job(
        n, n[2], n[3], n[4], n[5], pointer(n[6], block), pointer(n[7], block), n[8] != 0,
        pointer(n[9], block), n[10], pointer(n[11], block), n[12], pointer(n[13], np.uint8),
        pointer(n[14], np.uint8), n[15], n[16], at(n, 17),
    )  # fmt: skip


@inline
def scratch(job: Job, part: int) -> tuple[Pointer, Pointer]:
    """A part's room for T positions, and its aligned float64 vectors."""
    base = job.scratch + part * job.scratch_stride
    return pointer(base, np.int64), pointer((base + 8 * job.T + 63) & -64, np.float64)


def run(
    kernel: Callable[[Job, int], None], p: Potentials, vectors: int, *extra: int, passes: int = 1
) -> None:
    """Run `kernel` on contiguous scores, giving each part `vectors` padded float64 vectors of scratch."""
    emissions, transitions, start, end, mask, legal = p
    B, T, K = emissions.shape
    padded = (K + 15) & -16
    parts = parts_for(passes * B * T * (K + 16) * padded, B)
    stride = 8 * (T + vectors * padded + 16)
    room = empty((parts * stride // 8,), torch.float64)
    block = array("q", (
        0, 0, parts, B, T, K, emissions.data_ptr(), transitions.data_ptr(), transitions.dim() == 4,
        address(start), row_stride(start), address(end), row_stride(end), address(mask), address(legal),
        room.data_ptr(), stride, *extra,
    ))  # fmt: skip
    _start(_compiled(kernel, emissions.dtype), block, parts)


def launch(kernel: Callable[[Job, int], None], parts: int, *extra: int) -> None:
    """Run a kernel that has no scores, and reads only its job's `parts` and `extra`."""
    _start(_compiled(kernel, torch.float64), array("q", (0, 0, parts, *[0] * 14, *extra)), parts)


def parts_for(work: int, most: int) -> int:
    """How many threads this many multiply-adds repay."""
    parts = work // _WORK_PER_THREAD
    return min(parts, most, torch.get_num_threads()) if parts > 1 and _parallel else 1


def _start(function: Any, block: array, parts: int) -> None:
    if parts > 1 and _parallel:
        _parallel(function.address, block.buffer_info()[0], parts, 0)
    else:
        function.call(block.buffer_info()[0])


def address(tensor: Tensor | None) -> int:
    """A tensor's address, or null."""
    return 0 if tensor is None else tensor.data_ptr()


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Uninitialised memory. NumPy asks for huge pages, which makes a large array far quicker to fill."""
    if prod(shape) < _LARGE:
        return torch.empty(*shape, dtype=dtype, device=CPU)
    return torch.from_numpy(np.empty(shape, str(dtype).removeprefix("torch.")))


def empty_like(tensor: Tensor) -> Tensor:
    """`empty` for the shape of a contiguous tensor."""
    return torch.empty_like(tensor) if tensor.numel() < _LARGE else empty(tensor.shape, tensor.dtype)


def _work(block: Pointer) -> None:
    """What each thread runs. `_compiled` binds the kernel."""
    job = _unpack(block)
    for _ in range(job.parts):
        part = claim(job.counters)
        if part < job.parts:
            kernel(job, part)  # type: ignore[name-defined]  # noqa: F821


@cache
def _compiled(kernel: Any, dtype: torch.dtype) -> Any:
    # Numba stamps its cache with this file alone, so put all of our source in the name.
    folders = {Path(__file__).parent, Path(kernel.py_func.__code__.co_filename).parent}
    source = b"".join(path.read_bytes() for path in sorted(p for f in folders for p in f.glob("*.py")))
    named = FunctionType(_work.__code__, {**globals(), "kernel": kernel})
    named.__qualname__ = f"{kernel.__name__}_{hashlib.sha256(source).hexdigest()[:12]}"
    signature = numba.void(numba.types.CPointer(numba.float32 if dtype == torch.float32 else numba.float64))
    try:
        function: Any = numba.cfunc(signature, cache=True, error_model="numpy")(named)
    except (RuntimeError, OSError):  # nowhere to write the cache
        function = numba.cfunc(signature, error_model="numpy")(named)
    function.call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function.address)
    return function


def _find_parallel() -> Any:
    """The entry point of torch's OpenMP runtime. A pool of our own would fight torch's for cores."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
        parallel.restype = None
    return parallel


def _stay_serial() -> None:
    """OpenMP's threads do not survive a fork, and a child that waits for them hangs."""
    global _parallel
    _parallel = None


_parallel = _find_parallel()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stay_serial)
