"""Time pmmtorch beside its peers, after checking that the answers agree. Needs the `bench` extra.

python scripts/benchmark_scan [--device cuda] [--shapes held-out] [--work loss viterbi] [--output FILE]
"""

import argparse
import json
import platform
import resource
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from cases import CASES, Call, Case, Problem
from report import table

SHAPES = {
    "main": [(1, 20, 9), (32, 40, 9), (32, 128, 17), (32, 128, 50), (16, 128, 256), (2, 5000, 9)],
    "held-out": [(4, 13, 5), (64, 31, 13), (8, 300, 37), (128, 64, 23), (5, 77, 130), (3, 2000, 4)],
}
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
    """The machine's float32 ceiling, as a large matrix product."""
    size = 8192 if device == "cuda" else 1536
    x = torch.randn(size, size, device=device)
    return 2 * size**3 / median_ms(lambda: x @ x, device, 0.5) / 1e6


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
        "device": torch.cuda.get_device_name() if args.device == "cuda" else platform.machine(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "matmul_gflops": matmul_gflops(args.device),
        "rows": [],
    }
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
