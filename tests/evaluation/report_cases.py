"""Seeded random predictions, and a reader of report pages."""

import random

from bs4 import BeautifulSoup

from pmmtorch import schemes
from pmmtorch.evaluation import comparison
from pmmtorch.evaluation.analysis import Predictions, analyse

SPAN_TAGS = ["O"] * 5 + ["B-A", "I-A", "B-B", "I-B", "B-C"]
SEEN = [f"W{number}" for number in range(30)]
HOSTILE = [
    "<script>document.title='ran'</script>",
    "<img src=x onerror=\"document.title='ran'\">",
    "</style>{{7*7}}&amp;",
    "=1+1|$\\frac{_",
    "\u202eשלום\ud800",
    "w" * 5000,
]


def corrupt(gold, tags, rate, seed):
    draw = random.Random(seed)
    return [[draw.choice(tags) if draw.random() < rate else tag for tag in row] for row in gold]


def predictions(scheme, count=150, seed=0, tags=None, words=None):
    """Each sentence has its own rate of errors, so that its words are not independent."""
    draw, tags = random.Random(seed), tags or (SPAN_TAGS if scheme else list("NVADP"))
    words = words or [f"w{number}" for number in range(40)]
    gold = [schemes.convert(draw.choices(tags, k=draw.randint(1, 25)), scheme) for _ in range(count)]
    predicted = [corrupt([row], tags, draw.choice([0, 0.1, 0.6]), draw.random())[0] for row in gold]
    return Predictions(
        gold,
        [schemes.convert(row, scheme) for row in predicted],
        scheme,
        [draw.choices(words, k=len(row)) for row in gold],
        [[draw.random() ** 0.3 for _ in row] for row in gold],
    )


def results(gold, systems, scheme=None, title="Made up"):
    """A comparison of `{(head, objective): predictions for each seed}`. The dev set favours the first."""
    reports = []
    for rank, ((head, objective), by_seed) in enumerate(systems.items()):
        for seed, predicted in enumerate(by_seed):
            found = analyse(Predictions(gold, predicted, scheme, confidences=[[0.9] * len(r) for r in gold]))
            run = {
                "head": head,
                "objective": objective,
                "generative_weight": float(objective == "generative"),
            }
            run |= {"seed": seed, "train_size": 100, "encoder": "none", "tag_words_per_second": 1000.0}
            run |= {"dev": dict.fromkeys(("f1", "accuracy"), 1 / (1 + rank))}
            reports.append(found | {"run": run | {"test": {k: found[k] for k in run["dev"] if k in found}}})
    sizes = dict.fromkeys(("train", "dev", "test"), len(gold))
    corpus = {"title": title, "scheme": scheme, "sentences": sizes, "words": sizes}
    rows = list(map(comparison.row, reports))
    return comparison.conclude({"corpus": corpus, "runs": rows, "failed": []}, reports)


def page(html):
    return BeautifulSoup(html, "html.parser")
