"""On a machine with a GPU: run the scan's and the heads' tests there, then the benchmark.

It uses the current environment, which needs torch with CUDA, Triton, Numba, pytest and the `bench` extra.
Arguments go to pytest.
"""

import subprocess
import sys
from pathlib import Path

import torch

COMMANDS = [
    ["-m", "pytest", "tests/chain", "tests/heads", "tests/tagger", "-k", "triton or cuda", *sys.argv[1:]],
    ["scripts/benchmark_scan", "--device", "cuda", "--work", "loss", "viterbi", "per_position"],
]

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch sees no GPU")
    for command in COMMANDS:
        if subprocess.run([sys.executable, *command], cwd=Path(__file__).resolve().parents[1]).returncode:
            sys.exit(1)
