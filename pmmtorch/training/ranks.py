"""The processes of a distributed job, and how they agree. A job with one process is rank 0 of 1.

Every rank must call `each`, `first`, `spread` and `highest` at the same points, in the same order.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from subprocess import TimeoutExpired
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist

_STARTED_BY = "PMMTORCH_STARTED_BY"  # in the environment: the id of the process that the user started
_BAD_INPUT = (ValueError, OSError, FloatingPointError)
_LOST = re.compile("Connection (closed|reset) by peer|Broken pipe|Timed out waiting|NCCL communicator")


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def is_child() -> bool:
    """Whether Lightning started this process. Its parent then speaks for it."""
    return os.environ.get(_STARTED_BY, str(os.getpid())) != str(os.getpid())


def each[T](work: Callable[[], T]) -> T:
    """Do `work` on every rank. If it refuses its input on one, all raise that error, so none waits."""
    if count() == 1:
        return work()
    failure = None
    try:
        result = work()
    except _BAD_INPUT as error:
        failure = error
    for found in gather(failure):
        if found is not None:
            raise SystemExit(0) if is_child() else failure or found
    return result


def first[T](work: Callable[[], T]) -> T:
    """Do `work` on rank 0 alone, and give every rank its result or its error."""
    box: list[Any] = [each(lambda: None if rank() else work())]
    if count() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def gather[T](value: T) -> list[T]:
    """Every rank's value, in rank order."""
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def spread[T, R](answer: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
    """`answer(items)`, with each item handled by exactly one rank. Nothing is repeated to even the shares."""
    share = items[rank() :: count()]
    parts = gather(each(lambda: answer(share) if share else []))
    return [parts[index % len(parts)][index // len(parts)] for index in range(len(items))]


def highest(value: int, device: torch.device) -> int:
    if count() == 1:
        return value
    tensor = torch.tensor(value, device=device)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return int(tensor)


@contextmanager
def joined(trainer: pl.Trainer) -> Iterator[None]:
    """Start the trainer's processes on this machine, and connect all ranks, for any number of runs.

    Lightning would wait until `fit`, but the ranks must agree before that on what there is to resume.
    """
    launcher: Any = trainer.strategy.launcher
    if trainer.world_size == 1:
        yield
        return
    is_managed = launcher.cluster_environment.creates_processes_externally  # by torchrun or SLURM, say
    if trainer.num_nodes > 1 and not is_managed and not {"MASTER_PORT", "NODE_RANK"} <= set(os.environ):
        raise ValueError("trainer.num_nodes needs MASTER_ADDR, MASTER_PORT and NODE_RANK in the environment")
    environment = dict(os.environ)
    if is_child():
        threading.Thread(target=_exit_with, args=[int(os.environ[_STARTED_BY])], daemon=True).start()
    os.environ.setdefault(_STARTED_BY, str(os.getpid()))
    try:
        launcher.launch(trainer.strategy.setup_environment)
        yield
    except KeyboardInterrupt:
        if is_child():
            sys.exit(0)  # On any other status, Lightning kills the parent before it has had its say.
        raise
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and not _LOST.search(str(error)):
            raise
        cause = re.sub(r"^\[.*?\] ", "", str(error).strip()).splitlines()[0].partition(". ")[0]
        raise ConnectionError(
            f"rank {trainer.global_rank} cannot reach another process ({cause}). The same output_dir resumes"
        ) from error
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
        for child in launcher.procs:
            with suppress(TimeoutExpired):
                child.wait(5)
        os.environ.clear()
        os.environ.update(environment)


def _exit_with(parent: int) -> None:
    """An orphan would hold its device until the connection timed out."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
