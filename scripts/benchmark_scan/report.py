"""The benchmark's table and plot. To plot saved results: python report.py PLOT.png RESULTS.json..."""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

TITLES = {
    "loss": "Loss and gradient",
    "viterbi": "Viterbi",
    "per_position": "Loss and gradient, per-position",
    "marginals": "Marginals",
    "entropy": "Entropy",
    "sample": "Sampling",
    "five_best": "5-best",
    "log_partition": "Log-partition and gradient",
}


def speed_up(row: dict[str, Any]) -> float | None:
    """Against the fastest peer that had enough memory."""
    times = [ms for ms in row["peers_ms"].values() if ms is not None]
    return min(times) / row["ours_ms"] if times else None


def floor_ms(row: dict[str, Any], results: dict[str, Any]) -> float:
    """Three K×K multiply-adds for each live position, at the rate of a large matrix product."""
    return 6 * row["shape"][2] ** 2 * row["tokens"] / results["matmul_gflops"] / 1e6


def _name(shape: list[int]) -> str:
    return "×".join(map(str, shape))


def _by_work(results: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    groups = {work: [row for row in results["rows"] if row["work"] == work] for work in TITLES}
    return {work: rows for work, rows in groups.items() if rows}


def table(results: dict[str, Any]) -> str:
    """Markdown: the speed-up, and our time in milliseconds."""
    shapes = sorted({tuple(row["shape"]) for row in results["rows"]}, key=lambda s: (s[1] > 1000, s[2], s[0]))
    lines = [
        ["Work", "Peer", *(_name(list(shape)) for shape in shapes), "Geometric mean"],
        ["---"] * (len(shapes) + 3),
    ]
    for work, rows in _by_work(results).items():
        cells = {}
        for row in rows:
            ratio = speed_up(row)
            milliseconds = f"{row['ours_ms']:.{2 if row['ours_ms'] < 100 else 3}g}"
            cells[tuple(row["shape"])] = (
                f"{ratio:,.{int(ratio < 10)}f}x ({milliseconds})" if ratio else f"OOM ({milliseconds})"
            )
        mean = statistics.geometric_mean(filter(None, map(speed_up, rows)))
        peers = " or ".join(rows[0]["peers_ms"])
        lines.append([TITLES[work], peers, *(cells.get(shape, "") for shape in shapes), f"**{mean:,.0f}x**"])
    losses = {tuple(row["shape"]): row for row in results["rows"] if row["work"] == "loss"}
    if losses:
        distances = (f"{losses[s]['ours_ms'] / floor_ms(losses[s], results):,.1f}x" for s in shapes)
        lines.append(["Loss and gradient, over its floor", "", *distances, ""])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(target: Path, runs: list[dict[str, Any]]) -> None:
    """One panel a run: a dot for the speed-up at each shape."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.2 * len(runs) + 2.5, 4.8), layout="constrained")
    for axes, results in zip(figure.subplots(1, len(runs), sharey=True, squeeze=False)[0], runs, strict=True):
        shapes = dict.fromkeys(_name(row["shape"]) for row in results["rows"])
        for shape, marker in zip(shapes, "os^Dv*", strict=False):
            rows = [row for row in results["rows"] if _name(row["shape"]) == shape and speed_up(row)]
            places = [list(TITLES).index(row["work"]) for row in rows]
            axes.scatter([speed_up(row) or 0 for row in rows], places, marker=marker, label=shape, alpha=0.8)
        axes.set(xscale="log", xlim=(1, None), xlabel="Times as fast as the peer", title=results["device"])
        axes.xaxis.set_major_formatter("{x:,.0f}x")
        axes.grid(alpha=0.3)
    figure.axes[0].set_yticks(range(len(TITLES)), TITLES.values())
    figure.axes[0].invert_yaxis()
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3 * len(runs),
        title="B×T×K",
    )
    figure.savefig(target, dpi=110)


if __name__ == "__main__":
    plot(Path(sys.argv[1]), [json.loads(Path(name).read_text()) for name in sys.argv[2:]])
