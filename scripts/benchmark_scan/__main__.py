"""Time pmmtorch beside its peers, after checking that the answers agree. Needs the `bench` extra.

python scripts/benchmark_scan [--device cuda] [--shapes held-out] [--work loss viterbi] [--output FILE]
"""

import argparse
import json
import platform
import resource
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from cases import CASES, Call, Case, Problem
from report import table

SHAPES = {
    "main": [(1, 20, 9), (32, 40, 9), (32, 128, 17), (32, 128, 50), (16, 128, 256), (2, 5000, 9)],
    "held-out": [(4, 13, 5), (64, 31, 13), (8, 300, 37), (128, 64, 23), (5, 77, 130), (3, 2000, 4)],
}
FIRST_CALL = """
import sys, time, torch
scores = torch.randn(4, 20, 9, device=sys.argv[1], requires_grad=True)
begin = time.perf_counter()
import pmmtorch
pmmtorch.CRF(None, 9).to(scores.device).loss(scores, scores.argmax(2)).backward()
scores.grad.tolist()
print(time.perf_counter() - begin)
"""
PEER_MEMORY = 16 << 30
"""A CPU peer that needs more is reported as out of memory, instead of bringing the machine down."""


def timed(call: Call, device: str) -> tuple[float, Any]:
    """The seconds that one call takes, its GPU work included, and its result."""
    begin = time.perf_counter()
    result = call()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - begin, result


def median_ms(call: Call, device: str, seconds: float) -> float:
    """The median of at least three calls, over about `seconds`."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(timed(call, device)[0])
    return 1e3 * statistics.median(times)


def measure(case: Case, device: str, seconds: float) -> dict[str, Any]:
    ours = timed(case.ours, device)[1]
    ours_ms = median_ms(case.ours, device, seconds)
    peers: dict[str, float | None] = {}
    for name, call in case.peers.items():
        try:
            first, theirs = timed(call, device)
        except (RuntimeError, MemoryError) as error:
            if "alloc" not in str(error).lower():
                raise
            peers[name] = None
            continue
        case.check(ours, theirs)
        del theirs
        peers[name] = 1e3 * first if first > 2 else median_ms(call, device, seconds)
    return {"ours_ms": ours_ms, "peers_ms": peers}


def matmul_gflops(device: str) -> float:
    """The machine's float32 ceiling, as its fastest large matrix product."""
    size = 8192 if device == "cuda" else 1536
    x = torch.randn(size, size, device=device)
    forms = [x, x.to_mkldnn()] if device == "cpu" and torch.backends.mkldnn.is_available() else [x]
    fastest = min(median_ms(partial(torch.nn.functional.linear, y, y), device, 0.5) for y in forms)
    return 2 * size**3 / fastest / 1e6


def first_call_seconds(device: str) -> float:
    """In a new process with a warm kernel cache: importing pmmtorch, and one loss with its gradient."""
    command = [sys.executable, "-c", FIRST_CALL, device]
    return [float(subprocess.check_output(command)) for _ in range(2)][1]


def long_rows(device: str, seconds: float) -> dict[int, float]:
    """Milliseconds for the loss and gradient of one row with 9 tags, by its length."""
    lengths = (10_000, 100_000, 1_000_000)
    return {T: median_ms(CASES["loss"](Problem(1, T, 9, device)).ours, device, seconds) for T in lengths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--shapes", choices=SHAPES, default="main")
    parser.add_argument("--work", choices=CASES, nargs="+", default=list(CASES))
    parser.add_argument("--seconds", type=float, default=0.4, help="spent on each timing")
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    args = parser.parse_args()
    if args.device == "cpu":
        resource.setrlimit(resource.RLIMIT_DATA, (PEER_MEMORY, PEER_MEMORY))
    results: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if args.device == "cuda" else f"CPU ({platform.machine()})",
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "matmul_gflops": matmul_gflops(args.device),
        "first_call_seconds": first_call_seconds(args.device),
        "long_rows_ms": long_rows(args.device, args.seconds),
    }
    print(results)
    results["rows"] = []
    for work in args.work:
        for shape in SHAPES[args.shapes]:
            problem = Problem(*shape, args.device)
            if (case := CASES[work](problem)) is not None:
                row = {"work": work, "shape": shape, "tokens": int(problem.mask.sum())}
                results["rows"].append(row | measure(case, args.device, args.seconds))
                print(results["rows"][-1], flush=True)
    print(table(results))
    if args.output:
        args.output.write_text(json.dumps(results) + "\n")


main()
