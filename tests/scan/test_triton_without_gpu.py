"""What can be checked of the Triton kernels with no GPU. Each needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run on the GPU instead")

TESTS = Path(__file__).parents[1]


def python(*args, **variables):
    path = os.pathsep.join(map(str, (TESTS.parent, TESTS)))
    env = {**os.environ, "PYTHONPATH": path, **variables}
    done = subprocess.run([sys.executable, *map(str, args)], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.mark.parametrize("generation", [80, 90])
def test_every_kernel_compiles(generation):
    built = python(TESTS / "scan" / "compile_for_gpus.py", generation)
    assert built.split() == ["adjoint", "backtrace", "evaluate", "gradients", "sweep"]


@pytest.mark.parametrize(
    "case", ["forbidden-1 and chunked and (loss or best_paths)", "huge-2 and not chunked"]
)
def test_short_cases_in_the_interpreter(case):
    chosen = f"triton and {case} and not samples"
    printed = python("-m", "pytest", TESTS / "chain", "-k", chosen, "-W", "ignore", TRITON_INTERPRET="1")
    assert "passed" in printed and "skipped" not in printed
