"""Time reading a corpus, `--help` and the first line of `tag`, and weigh the memory of `tag`. Unix only.

python scripts/measure_commands.py MODEL TAGGED_FILE
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pmmtorch.data import read

COMMAND = [sys.executable, "-m", "pmmtorch"]
REPEATS = 3


def launch(*arguments: str) -> tuple[float, float, float]:
    """Wall seconds until the first line of output; CPU seconds and peak megabytes until the end."""
    started = time.perf_counter()
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        first = time.perf_counter() - started
        while process.stdout.read(2**16):
            pass
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"pmmtorch {' '.join(arguments)} failed")
    return (
        first,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    )


def time_reading(path: str) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    read(path)
    return time.perf_counter() - wall, time.process_time() - cpu


def report(title: str, runs: list[tuple]) -> None:
    wall, cpu, *_ = map(statistics.median, zip(*runs, strict=True))
    print(f"{title}: {wall:.2f} s wall, {cpu:.2f} s CPU, median of {len(runs)}", flush=True)


def main(model: str, path: str) -> None:
    sentences = read(path)[:]["tokens"]
    words = sum(map(len, sentences))
    report(f"read {words:,} words", [time_reading(path) for _ in range(REPEATS)])
    report("--help", [launch("--help") for _ in range(REPEATS)])
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text.txt")
        text.write_text("We met Ada in London.\n")
        report("tag, first line", [launch("tag", model, str(text)) for _ in range(REPEATS)])
        for copies in (1, 5):
            text.write_text("".join(" ".join(row) + "\n" for row in sentences) * copies, encoding="utf-8")
            first, cpu, peak = launch("tag", model, str(text))
            print(
                f"tag {copies * words:,} words: first line {first:.2f} s wall, {cpu:.1f} s CPU, {peak:.0f} MB"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
