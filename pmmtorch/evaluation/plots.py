"""The report's learning curves, as SVG."""

import io

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pmmtorch.evaluation.summary import Model

COLOURS = {
    "discriminative": "#2a6fb0",
    "generative": "#d9730d",
    "hybrid": "#2e8b62",
    "converted": "#8a5cb8",
    "distilled": "#8a5cb8",
}
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pmmtorch",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.labelcolor": "#47505a",
    "xtick.color": "#47505a",
    "ytick.color": "#47505a",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e6e9ed",
}


def learning_curves(models: list[Model], label: str) -> list[tuple[Model, str]]:
    """One panel for each head and training size, with its first model. A size's panels share their scale."""
    panels: dict[tuple[str, int], list[Model]] = {}
    for model in models:
        if "history" in model.first:
            panels.setdefault((model.head, model.size), []).append(model)
    limits = {size: _limits([model for model in models if model.size == size]) for _, size in panels}
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        return [(panel[0], _panel(panel, label, limits[size])) for (_, size), panel in panels.items()]


def _limits(models: list[Model]) -> tuple[float, float]:
    """Leave out each run's first quarter, which would flatten the differences that matter."""
    curves = [[100 * row["dev_score"] for row in run.get("history", [])] for m in models for run in m.runs]
    low = min(min(curve[len(curve) // 4 :]) for curve in curves if curve)
    high = max(max(curve) for curve in curves if curve)
    margin = max(0.08 * (high - low), 0.2)
    return low - margin, high + margin


def _panel(models: list[Model], label: str, limits: tuple[float, float]) -> str:
    figure = Figure(figsize=(3.3, 2.3))
    axes = figure.add_axes((0.19, 0.2, 0.77, 0.77), xlabel="epoch", ylabel=label, ylim=limits)
    for model in models:
        colour = COLOURS.get(model.first["objective"], "#47505a")
        for run in model.runs:
            scores = [100 * row["dev_score"] for row in run["history"]]
            axes.plot(range(1, len(scores) + 1), scores, color=colour, linewidth=1.6)
            axes.plot(run["best_epoch"], scores[run["best_epoch"] - 1], "o", color=colour, markersize=5)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
