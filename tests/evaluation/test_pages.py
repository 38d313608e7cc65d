"""The pages and the exported tables: text stays text, sizes are bounded, and a browser lays them out."""

import csv
import html
import io
import json
import os
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from report_cases import HOSTILE, corrupt, page, predictions, results

from pmmtorch.evaluation import report
from pmmtorch.evaluation.analysis import analyse
from pmmtorch.evaluation.tables import Column, Table

TAGS = ["O", *(f"B-{text}" for text in HOSTILE)]
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
OFFLINE += " --disable-component-update --disable-sync"
PROBE = """
const frames = () => [...document.querySelectorAll("iframe")];
onload = () => document.body.textContent = JSON.stringify(frames().map(frame => {
  const inner = frame.contentDocument, sizes = [...inner.querySelectorAll("svg")].map(one => one.clientWidth);
  return {
    overflow: inner.documentElement.scrollWidth - frame.clientWidth,
    title: inner.title, text: inner.body.innerText,
    active: inner.querySelectorAll("script, img").length, smallest: Math.min(...sizes),
    padding: frame.contentWindow.getComputedStyle(inner.body).paddingLeft,
  };
}));
"""


@pytest.fixture(scope="module")
def documents():
    given = predictions("IOB2", count=40, tags=TAGS, words=HOSTILE)
    systems = {
        (head, objective): [corrupt(given.gold, TAGS, 0.3, f"{head}{objective}{seed}") for seed in (0, 1)]
        for head in ("pmm", HOSTILE[3])
        for objective in ("discriminative", "generative")
    }
    compared = results(given.gold, systems, "IOB2", HOSTILE[0])
    compared["failed"] = [{"folder": "runs/a", "error": HOSTILE[1]}]
    return [analyse(given) | {"title": HOSTILE[0]}, compared]


def test_pages_hold_no_markup_from_the_corpus_and_fetch_nothing(documents):
    files = report.files(documents[0])
    assert json.loads(files[".json"]) == {"format_version": 1} | documents[0]
    for text in (files[".html"].decode(), report.html(documents[1])):
        found = page(text)
        assert not found.select("script, img, link, [src], [onerror]") and found.h1.text == HOSTILE[0]
        assert all(
            link.startswith("#")
            for tag in found.find_all()
            for key, link in tag.attrs.items()
            if "href" in key
        )
    assert HOSTILE[2] in page(files[".html"].decode()).select_one(".mistakes").text


@pytest.mark.skipif(BROWSER is None, reason="needs chromium on PATH")
def test_a_browser_lays_them_out_wide_and_narrow(documents, tmp_path):
    frames = "".join(
        f'<iframe style="border: 0; width: {width}px" srcdoc="{html.escape(report.html(document))}"></iframe>'
        for document in documents
        for width in (1280, 360)
    )
    (tmp_path / "frames.html").write_bytes(
        report.encode(f"<meta charset=utf-8><script>{PROBE}</script>{frames}")
    )
    options = [*OFFLINE.split(), f"--user-data-dir={tmp_path / 'profile'}", "--hide-scrollbars", "--dump-dom"]
    options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *options, (tmp_path / "frames.html").as_uri()]
    seen = json.loads(
        page(subprocess.run(command, capture_output=True, check=True, timeout=300).stdout).body.text
    )
    assert [frame["padding"] for frame in seen] == ["24px", "16px"] * 2
    for frame in seen:
        assert (frame["overflow"], frame["active"], frame["title"]) == (0, 0, f"{HOSTILE[0]} · pmmtorch")
        assert HOSTILE[0] in frame["text"] and frame["smallest"] > 250


def test_a_page_stays_small_whatever_the_corpus():
    tags = [f"{'<' * 60}{number}" for number in range(600)]
    given = predictions(None, count=400, tags=tags, words=["&" * 1000 + tag for tag in tags])
    found = analyse(given)
    assert len(found["labels"]) == 600 and sum(map(sum, found["confusion"]["matrix"])) == found["words"]
    assert len(report.files(found)[".html"]) < 500_000


def test_exports_hold_the_figures_of_the_page(documents):
    results = documents[1]
    exports = {name: content.decode() for name, content in report.exports(results).items()}
    rows = list(csv.DictReader(io.StringIO(exports["tests.csv"])))
    for row, test in zip(rows, results["tests"], strict=True):
        figures = [
            float(row[key]) / 100 for key in ("Difference, points", "95% interval, low", "95% interval, high")
        ]
        assert figures == pytest.approx([test["difference"], *test["interval"]])
    assert {row["Model"][0] for row in rows} == {"P", "'"}  # A name that starts with = is no formula.

    def cells(table):
        return [
            [cell.text.strip("●■ \n") for cell in row.select("td:not(.bar), [scope=row]")]
            for row in table.select("tr")[1:]
        ]

    rendered = page(MarkdownIt().enable("table").render(exports["scores.md"]))
    assert cells(rendered) == cells(page(report.html(results)).table) != []


def test_latex():
    table = Table(
        [("[a]_&%λ\\\n", -0.5), ("b", None)],
        Column("x", lambda row: row[0]),
        Column("y", lambda row: row[1], ".1f"),
    )
    assert table.latex().splitlines() == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"x & y \\",
        r"\hline",
        r"{[}a]\_\&\%$\lambda$\textbackslash{} & $-$0.5 \\",
        r"b & -- \\",
        r"\hline",
        r"\end{tabular}",
    ]
