"""Make the tables and plots of docs/study.md from docs/results/study.json, which scripts/study.py writes."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from pmmtorch.evaluation import plots
from pmmtorch.evaluation.tables import Column, Table, text

DOCS = Path(__file__).resolve().parents[1] / "docs"
TASKS = {"ewt_pos": "EWT, UPOS accuracy", "ewt_ner": "EWT, NER F1"}
OTHERS = {"conll2000": "CoNLL-2000, chunk F1", "ncbi_disease": "NCBI disease, F1", "wnut17": "WNUT-17, F1"}
GENERATIVE = "PMM generative"
MAIN = {  # each model's title, colour and marker
    GENERATIVE: ("Generative PMM", plots.COLOURS["generative"], "o"),
    "PMM discriminative": ("Discriminative PMM", plots.COLOURS["discriminative"], "o"),
    "CRF discriminative": ("BiLSTM-CRF", "#222222", "s"),
    "CRFsuite discriminative": ("CRFsuite", "#8a929b", "^"),
}
RIVALS = {
    "PMM discriminative": "the discriminative PMM",
    "CRF discriminative": "the BiLSTM-CRF",
    "CRFsuite discriminative": "CRFsuite",
}

Study = dict[str, Any]
Setting = tuple[str, int]  # a corpus, and a training size


def sizes(study: Study, corpus: str) -> list[int]:
    return sorted({model["train_size"] for model in study[corpus]["models"]})


def find(study: Study, setting: Setting, name: str) -> dict[str, Any] | None:
    corpus, size = setting
    return next((m for m in study[corpus]["models"] if (m["name"], m["train_size"]) == (name, size)), None)


def values(model: dict[str, Any] | None, key: str = "test") -> list[float]:
    return [run[key] for run in model["runs"] if key in run] if model else []


def score(model: dict[str, Any] | None) -> str:
    found = [100 * value for value in values(model)]
    return f"{fmean(found):.2f}" + (f" ± {stdev(found):.2f}" if len(set(found)) > 1 else "") if found else "–"


def test(study: Study, setting: Setting, rival: str) -> dict[str, Any]:
    wanted = (GENERATIVE, rival, setting[1])
    return next(
        t for t in study[setting[0]]["tests"] if (t["model"], t["against"], t["train_size"]) == wanted
    )


def gap(found: dict[str, Any]) -> str:
    verdict = "unclear" if found["adjusted_p"] >= 0.05 else "wins" if found["difference"] > 0 else "loses"
    return f"{text(found['difference'], '+.1f', 100)} ({text(found['interval'], '+.1f', 100)}), {verdict}"


def by_setting(settings: list[Setting], columns: dict[str, Callable[[Setting], str]]) -> str:
    return Table(
        settings,
        Column("Corpus", lambda setting: (TASKS | OTHERS).get(setting[0], setting[0])),
        Column("Sentences", lambda setting: setting[1], ",d"),
        *(Column(title, value) for title, value in columns.items()),
    ).markdown()


def tables(study: Study) -> dict[str, str]:
    main = [(corpus, size) for corpus in TASKS | OTHERS for size in sizes(study, corpus)]
    languages = [(corpus, sizes(study, corpus)[0]) for corpus in study if corpus not in TASKS | OTHERS]
    whole = [(corpus, sizes(study, corpus)[-1]) for corpus in TASKS]
    scores = {title: lambda s, n=name: score(find(study, s, n)) for name, (title, *_) in MAIN.items()}
    gaps = {f"Against {title}": lambda s, r=rival: gap(test(study, s, r)) for rival, title in RIVALS.items()}

    def figure(title: str, setting: Setting, key: str, spec: str, scale: float = 1) -> Column:
        def value(name: str) -> float | None:
            found = values(find(study, setting, name), key)
            return (median if "second" in key else fmean)(found) if found else None

        return Column(title, value, spec, scale)

    pos, ner = whole
    heads = Table(
        ranking(study),
        Column(
            "Model", lambda name: name.replace("CRFsuite discriminative", "CRFsuite").replace(" em", " EM")
        ),
        Column("UPOS", lambda name: score(find(study, pos, name))),
        Column("NER", lambda name: score(find(study, ner, name))),
        figure("Unseen words", pos, "unseen_accuracy", ".1f", 100),
        figure("ECE, %", pos, "words_ece", ".1f", 100),
        figure("Of its filter, %", pos, "filter_ece", ".1f", 100),
        figure("Nats a word", pos, "word_nll", ".2f"),
        figure("Training, s", pos, "train_seconds", ".0f"),
    )
    return {
        "scores": by_setting(main, scores),
        "gaps": by_setting(main, gaps),
        "heads": heads.markdown(),
        "languages": by_setting(languages, scores) if languages else "",
    }


def ranking(study: Study) -> list[str]:
    """The models at full size, the best at UPOS first."""
    full = [
        model for model in study["ewt_pos"]["models"] if model["train_size"] == sizes(study, "ewt_pos")[-1]
    ]
    return [model["name"] for model in sorted(full, key=lambda model: -fmean(values(model)))]


def plot_sizes(study: Study) -> Figure:
    figure = Figure(figsize=(9, 6.4), layout="constrained")
    for (top, bottom), corpus in zip(figure.subplots(2, 2, sharex="col").T, TASKS, strict=True):
        steps = sizes(study, corpus)
        for number, (name, (title, colour, marker)) in enumerate(MAIN.items()):
            style = {"color": colour, "marker": marker, "markersize": 5, "linewidth": 1.4}
            means = [100 * fmean(values(find(study, (corpus, size), name))) for size in steps]
            top.plot(steps, means, label=title, **style)
            if name in RIVALS:
                found = [test(study, (corpus, size), name) for size in steps]
                places = [size * 1.07 ** (number - 2) for size in steps]
                margins = [100 * (one["interval"][1] - one["difference"]) for one in found]
                bottom.errorbar(places, [100 * one["difference"] for one in found], margins, **style)
        bottom.axhline(0, color=plots.COLOURS["generative"], linewidth=1)
        top.set(title=TASKS[corpus], ylabel="test score, %", xscale="log")
        bottom.set(xlabel="training sentences", ylabel="the generative PMM's lead, points")
        bottom.set_xticks(steps, [f"{size:,}" for size in steps])
        bottom.set_xticks([], minor=True)
    figure.axes[0].legend(frameon=False)
    return figure


def plot_heads(study: Study) -> Figure:
    heads = list(dict.fromkeys(name.rsplit(" ", 1)[0] for name in ranking(study)))
    shifts = {"discriminative": -0.2, "hybrid": 0.0, "generative": 0.2}
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    for axes, corpus in zip(figure.subplots(1, 2, sharey=True), TASKS, strict=True):
        for objective, shift in shifts.items():
            setting = corpus, sizes(study, corpus)[-1]
            for place, head in enumerate(heads):
                if model := find(study, setting, f"{head} {objective}"):
                    y = place + shift * bool(find(study, setting, f"{head} generative"))
                    colour, label = plots.COLOURS[objective], objective if head == "PMM" else None
                    axes.plot([100 * end for end in model["interval"]], [y, y], color=colour, linewidth=1)
                    axes.plot(100 * fmean(values(model)), y, "o", color=colour, markersize=5, label=label)
        axes.set(title=TASKS[corpus], xlabel="test score, %", ylim=(len(heads) - 0.5, -0.5))
        axes.set_yticks(range(len(heads)), heads)
        axes.grid(axis="x")
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=3
    )
    return figure


def page(study: Study) -> str:
    """docs/study.md, with each table put between its `<!-- NAME -->` and `<!-- end -->`."""
    made, old = tables(study), (DOCS / "study.md").read_text("utf-8")
    return re.sub(
        r"(?s)<!-- (\w+) -->.*?<!-- end -->", lambda m: f"<!-- {m[1]} -->\n{made[m[1]]}<!-- end -->", old
    )


def load() -> Study:
    return json.loads((DOCS / "results" / "study.json").read_bytes())


if __name__ == "__main__":
    (DOCS / "study.md").write_text(page(load()), encoding="utf-8")
    with matplotlib.rc_context(plots.STYLE):
        for stem, draw in (("sizes", plot_sizes), ("heads", plot_heads)):
            draw(load()).savefig(DOCS / f"study-{stem}.svg", metadata={"Date": None, "Creator": None})
