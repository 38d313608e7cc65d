"""Set up, then run every check: style, types, layers and tests. Arguments go to pytest."""

import os
import sys

import environment

CHECKS = [
    ["ruff", "check", "."],
    ["ruff", "format", "--check", "."],
    ["mypy"],
    ["lint-imports"],
    ["pytest", "--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder", *sys.argv[1:]],
]

if __name__ == "__main__":
    environment.install("dev")
    os.environ["OMP_NUM_THREADS"] = "1"  # one core for each test worker
    failed = []
    for check in CHECKS:
        print(f"\n$ {' '.join(check)}", flush=True)
        if environment.run(*check):
            failed.append(" ".join(check))
    sys.exit(f"\nFailed: {'; '.join(failed)}" if failed else 0)
