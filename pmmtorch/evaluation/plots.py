"""The reports' plots, as SVG. A colour is an objective and a marker is a head; the page has the legend."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from pmmtorch.evaluation.summary import Model

COLOURS = {
    "discriminative": "#2a6fb0",
    "generative": "#d9730d",
    "hybrid": "#2e8b62",
    "converted": "#8a5cb8",
    "distilled": "#8a5cb8",
    "em": "#b8365f",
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
INK = "#47505a"
_HYBRIDS = (COLOURS["hybrid"], "#93b52f", "#0f4d3a", "#35b5b0", "#6b6b1e")
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "*": "★", "P": "✚", "X": "✖"}


def _svg(draw: Callable[[Axes], Any], height: float = 2.3, left: float = 0.21, **options: Any) -> str:
    file = io.StringIO()
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(3.3, height))
        axes = figure.add_axes((left, 0.48 / height, 0.94 - left, 1 - 0.58 / height), **options)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        draw(axes)
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return file.getvalue()[file.getvalue().index("<svg") :]


def reliability(curves: Sequence[tuple[dict[str, Any], dict[str, Any]]]) -> str:
    """From each calibration and its style. A bin of under 10 answers is too noisy to draw."""

    def draw(axes: Axes) -> None:
        axes.plot([0, 100], [0, 100], "--", color="#9aa3ad", linewidth=1)
        axes.set_yticks(range(0, 101, 25))
        for calibration, style in curves:
            bins = [one for one in calibration["bins"] if one["count"] >= 10]
            points = ([100 * one[key] for one in bins] for key in ("confidence", "accuracy"))
            axes.plot(*points, markersize=4, linewidth=1.2, **style)

    return _svg(draw, 2.9, xlabel="confidence, %", ylabel="right, %", xlim=(-3, 103), ylim=(-3, 103))


def likelihood_curve(values: Sequence[float], label: str) -> str:
    def draw(axes: Axes) -> None:
        axes.plot(values, color=COLOURS["em"], linewidth=1.6)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))

    return _svg(draw, left=0.28, xlabel="iteration", ylabel=label)


class Plots:
    """The plots of some models, in which each keeps its colour and marker.

    Args:
        metric: "f1" or "accuracy"; `title` is its name on an axis.
    """

    def __init__(self, models: list[Model], metric: str, title: str) -> None:
        self.models, self.path, self.title = models, f"test.{metric}", title
        hybrids = dict.fromkeys(one.objective for one in models if one.first["objective"] == "hybrid")
        self.colours = {one.objective: COLOURS.get(one.first["objective"], INK) for one in models}
        self.colours |= {name: _HYBRIDS[at % len(_HYBRIDS)] for at, name in enumerate(hybrids)}
        heads = dict.fromkeys(one.head for one in models)
        self.markers = {head: list(_MARKERS)[at % len(_MARKERS)] for at, head in enumerate(heads)}

    def symbol(self, model: Model) -> str:
        return _MARKERS[self.markers[model.head]]

    def _style(self, model: Model) -> dict[str, Any]:
        return {"color": self.colours[model.objective], "marker": self.markers[model.head]}

    def _scores(self, axes: Axes, places: Sequence[float], models: list[Model], **style: Any) -> None:
        """Mean test scores, with whiskers of one standard deviation over seeds."""
        means = [100 * (one.mean(self.path) or 0) for one in models]
        spreads = [100 * (one.spread(self.path) or 0) for one in models]
        axes.errorbar(places, means, spreads, markersize=5, linewidth=1.2, elinewidth=0.9, **style)

    def learning_curves(self) -> list[tuple[Model, str]]:
        """A panel for each head and training size, with its first model. A size's panels share a scale."""
        trained = [model for model in self.models if model.first.get("history")]
        panels = _grouped(trained, lambda model: (model.head, model.size))
        return [
            (panel[0], self._curves(panel, [m for m in trained if m.size == panel[0].size]))
            for panel in panels
        ]

    def _curves(self, models: list[Model], alike: list[Model]) -> str:
        scale = 1 if "dev_metric" in alike[0].first else 100

        def curve(run: dict[str, Any]) -> list[float]:
            return [scale * row["dev_score"] for row in run["history"]]

        def draw(axes: Axes) -> None:
            for model in models:
                for run in model.runs:
                    scores, colour = curve(run), self.colours[model.objective]
                    axes.plot(range(1, len(scores) + 1), scores, color=colour, linewidth=1.6)
                    axes.plot(
                        run["best_epoch"], scores[run["best_epoch"] - 1], "o", color=colour, markersize=5
                    )
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))

        # Leave out each run's first quarter, which would flatten the differences that matter.
        curves = [curve(run) for model in alike for run in model.runs]
        low, high = min(min(one[len(one) // 4 :]) for one in curves), max(map(max, curves))
        margin = max(0.08 * (high - low), 0.002 * scale)
        label = f"dev {self.title}, %" if scale == 100 else f"dev {alike[0].first['dev_metric']}"
        left = 0.21 if scale == 100 else 0.28
        return _svg(draw, left=left, xlabel="epoch", ylabel=label, ylim=(low - margin, high + margin))

    def by_size(self, label: str) -> str:
        def draw(axes: Axes) -> None:
            for line in _grouped(
                [one for one in self.models if one.weight is not None], lambda one: one.name
            ):
                self._scores(axes, [one.size for one in line], line, **self._style(line[0]))
            sizes = sorted({one.size for one in self.models})
            axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
            axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)

        return _svg(draw, 3.3, xlabel=f"training {label}", ylabel=f"test {self.title}, %", xscale="log")

    def by_weight(self) -> list[tuple[Model, str]]:
        """A panel for each training size at which some head was trained with several λ."""
        alike = [one for one in self.models if one.first["objective"] not in ("converted", "em")]
        lines = _grouped(alike, lambda one: (one.head, one.size))
        panels = _grouped([line for line in lines if len(line) > 1], lambda line: line[0].size)
        return [(panel[0][0], self._weights(panel)) for panel in panels]

    def _weights(self, lines: list[list[Any]]) -> str:
        weights = sorted({model.weight for line in lines for model in line})

        def draw(axes: Axes) -> None:
            for number, line in enumerate(lines):
                line, shift = sorted(line, key=lambda one: one.weight), 0.04 * (number - (len(lines) - 1) / 2)
                places = [weights.index(model.weight) + shift for model in line]
                self._scores(axes, places, line, color="#9aa3ad")
                for place, model in zip(places, line, strict=True):
                    self._scores(axes, [place], [model], **self._style(model))
            axes.set_xticks(range(len(weights)), [f"{weight:g}" for weight in weights])

        return _svg(draw, 2.6, xlabel="λ", ylabel=f"test {self.title}, %")

    def by_speed(self, path: str, label: str) -> str:
        """At the largest training size."""

        def draw(axes: Axes) -> None:
            for model in self._largest():
                if (value := model.mean(path)) is not None:
                    self._scores(axes, [value], [model], **self._style(model))
            axes.set_xlim(0, 1.06 * axes.get_xlim()[1])
            axes.xaxis.set_major_locator(MaxNLocator(5))
            axes.xaxis.set_major_formatter(EngFormatter(sep="") if axes.get_xlim()[1] > 1000 else "{x:g}")

        return _svg(draw, 2.6, xlabel=label, ylabel=f"test {self.title}, %")

    def reliability(self, kind: str) -> str | None:
        """Each model's first seed, at the largest training size."""
        found = [
            (model.first.get("calibration", {}).get(kind), self._style(model)) for model in self._largest()
        ]
        return reliability(curves) if (curves := [pair for pair in found if pair[0]]) else None

    def _largest(self) -> list[Model]:
        return [model for model in self.models if model.size == self.models[0].size]


def _grouped(items: list[Any], key: Callable[[Any], Any]) -> list[list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
