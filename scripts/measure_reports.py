"""Time whole `evaluate --report` and `score --report` commands, and weigh their pages.

    python scripts/measure_reports.py runs/a/model gold.conll --words 100000

The gold file's sentences are repeated or cut to that many words. `score` gets the model's own predictions.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pmmtorch import Tagger, data


def timed(arguments: list, repeats: int) -> float:
    command = [sys.executable, "-m", "pmmtorch", *arguments]
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def measure(arguments: list, page: Path, repeats: int) -> None:
    plain, full = (timed([*arguments, *more], repeats) for more in ([], ["--report", page, "--overwrite"]))
    html, json = (page.with_suffix(suffix).stat().st_size / 1000 for suffix in (".html", ".json"))
    print(
        f"{arguments[0]}: {plain:.1f} s; with a report {full:.1f} s, HTML {html:.0f} kB, JSON {json:.0f} kB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("gold", type=Path)
    parser.add_argument("--words", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    tagger, sentences, gold, words = Tagger.load(arguments.model), [], [], 0
    rows = data.read(arguments.gold, tagger.metadata.get("label_column"))[:]
    for tokens, tags in itertools.cycle(zip(rows["tokens"], rows["tags"], strict=True)):
        if words >= arguments.words:
            break
        sentences.append(tokens)
        gold.append(tags)
        words += len(tokens)
    print(f"{words:,} words; the median of {arguments.repeats}, from the start of the process")
    with tempfile.TemporaryDirectory() as scratch:
        path, page = Path(scratch, "words.txt"), Path(scratch, "report.html")
        columns = zip(sentences, gold, tagger.predict(sentences), strict=True)
        path.write_text("\n".join("".join(map("{}\t{}\t{}\n".format, *one)) for one in columns), "utf-8")
        measure(["evaluate", arguments.model, path, "--label-column=1"], page, arguments.repeats)
        measure(["score", path], page, arguments.repeats)


if __name__ == "__main__":
    main()
