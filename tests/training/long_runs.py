"""Helpers for the tests of resuming and of distributed training."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pmmtorch
from pmmtorch.training.loop import Training

ROOT = Path(pmmtorch.__file__).parents[1]


class Killed(BaseException):
    """Ends a run with no chance to save."""


def kill():
    raise Killed


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@contextmanager
def during_batch(number, action):
    """Call `action` within the training batch of that number, counted from 1 across epochs and runs."""
    step, counter = Training.training_step, itertools.count(1)

    def training_step(self, batch, index):
        if next(counter) == number:
            action()
        return step(self, batch, index)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with patch.object(Training, "training_step", training_step):
            yield
    finally:
        signal.signal(signal.SIGINT, handler)


def result(folder):
    """Every byte of the models under a folder, and every figure but the times."""

    def untimed(entries):
        return {key: value for key, value in entries.items() if "second" not in key}

    found = {}
    for path in sorted(Path(folder).rglob("*")):
        if path.suffix == ".json":
            found[str(path.relative_to(folder))] = json.loads(path.read_bytes(), object_hook=untimed)
        elif path.is_file():
            found[str(path.relative_to(folder))] = path.suffix == ".safetensors" and path.read_bytes()
    assert any(name.endswith("weights.safetensors") for name in found)
    return found


def start(*arguments, cwd, **variables):
    """Python in a process of its own, which reaches its peers over the loopback interface."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    local = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": str(ROOT)}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | local | {"OMP_NUM_THREADS": "1"} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(*processes):
    """What each process printed. All must succeed."""
    try:
        printed = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), printed
    return printed
