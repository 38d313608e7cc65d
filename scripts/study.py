"""Run the study that docs/study.md reports, and gather its results into one JSON file.

    python scripts/study.py [--output runs/study] [--languages FOLDER]

Repeat the command to resume. Needs the `bench` extra. scripts/publish_study.py makes the page's tables.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmark_tagging import timed, train_crfsuite

from pmmtorch.evaluation import comparison, resampling, summary
from pmmtorch.evaluation.analysis import Predictions, analyse
from pmmtorch.evaluation.scores import main_score, score
from pmmtorch.training import folder, run
from pmmtorch.training.settings import Settings

ON_EWT = ("twins", "sizes", "conditional", "markov", "hybrid", "em")
PLAN = {"ewt_pos": ON_EWT, "ewt_ner": ON_EWT} | dict.fromkeys(
    ("conll2000", "ncbi_disease", "wnut17"), ("once",)
)
QUESTIONS = (
    ("PMM generative", "PMM discriminative"),
    ("PMM generative", "CRF discriminative"),
    ("PMM generative", "CRFsuite discriminative"),
    ("CRF discriminative", "CRFsuite discriminative"),
    ("CRF discriminative", "Softmax discriminative"),
)
KEPT = ("head", "objective", "generative_weight", "train_size", "seed", "parameters", "train_seconds")


def compare(data: str, experiment: str, output: Path) -> int:
    command = ["compare", f"experiment=study_{experiment}", f"data={data}", f"output_dir={output}"]
    output.parent.mkdir(parents=True, exist_ok=True)
    with open(output.with_suffix(".log"), "a", encoding="utf-8") as log:
        status = subprocess.run(
            [sys.executable, "-m", "pmmtorch", *command], stdout=log, stderr=log
        ).returncode
    print(f"{'Failed' if status else 'Finished'}: {log.name}", flush=True)
    return status


def crfsuite(data: str, rivals: list[dict[str, Any]], output: Path) -> list[dict[str, Any]]:
    """CRFsuite's reports, on the very sentences that each of these runs learnt from."""
    corpus = run.load_corpus(Settings("train", [f"data={data}"]).resolve())
    reports = []
    for size, seed in sorted({(row["train_size"], row["seed"]) for row in rivals}):
        draw = 0 if size == len(corpus.splits["train"]) else seed  # It has no randomness of its own.
        path = output / f"crfsuite-size{size}-seed{draw}.json"
        if not path.exists():
            sentences, tags = run.training_set(corpus, size, draw)
            predict, seconds = timed(train_crfsuite, sentences, tags)
            (dev, dev_tags), (test, test_tags) = corpus.lists("dev"), corpus.lists("test")
            predicted, tagging = timed(predict, test)
            row = {"head": "crfsuite", "objective": "discriminative", "generative_weight": 0.0}
            row |= {"train_size": size, "train_seconds": seconds}
            row |= {"tag_words_per_second": sum(map(len, test)) / tagging}
            row |= {"dev": score(dev_tags, predict(dev), corpus.scheme)}
            row |= {"test": score(test_tags, predicted, corpus.scheme)}
            figures = analyse(Predictions(test_tags, predicted, corpus.scheme, test), set().union(*sentences))
            folder.write_json(path, figures | {"run": row})
        reports.append(json.loads(path.read_bytes()))
        reports[-1]["run"]["seed"] = seed
    return reports


def gather(data: str, output: Path) -> dict[str, Any]:
    """One corpus's runs, each model's mean and interval, and the paired tests."""
    reports = [json.loads(path.read_bytes()) for path in sorted(output.glob("*/runs/*/report.json"))]
    corpus = reports[0]["corpus"]
    reports += crfsuite(data, [report["run"] for report in reports], output)
    rows, metric = list(map(comparison.row, reports)), main_score(corpus["scheme"])
    scores = comparison.Scores(rows, reports)
    models = {(name(model), model.size): model for model in summary.models({"runs": rows})}
    tests = []
    for size in sorted({size for _, size in models}):
        family = [
            {"model": one, "against": other, "train_size": size}
            | scores.difference(models[one, size], models[other, size])
            for one, other in QUESTIONS
            if (one, size) in models and (other, size) in models
        ]
        adjusted = resampling.holm([test["p"] for test in family])
        tests += [test | {"adjusted_p": p} for test, p in zip(family, adjusted, strict=True)]
    return {
        "corpus": {key: corpus[key] for key in ("title", "sentences", "words", "credit")},
        "metric": metric,
        "models": [
            {
                "name": title,
                "train_size": size,
                "interval": scores.interval(model),
                "runs": [brief(row, metric) for row in model.runs],
            }
            for (title, size), model in models.items()
        ],
        "tests": tests,
    }


def name(model: summary.Model) -> str:
    head = model.first["head"]
    return f"{'CRFsuite' if head == 'crfsuite' else summary.head_title(head)} {model.first['objective']}"


def brief(row: dict[str, Any], metric: str) -> dict[str, Any]:
    figures = {key: row.get(key) for key in (*KEPT, "tag_words_per_second", "unseen_accuracy")}
    figures |= {
        "dev": row["dev"][metric],
        "test": row["test"][metric],
        "word_nll": row["test"].get("word_nll"),
    }
    figures |= {f"{kind}_ece": found["ece"] for kind, found in row.get("calibration", {}).items()}
    return {key: value for key, value in figures.items() if value is not None}


def write(results: dict[str, Any], path: Path) -> None:
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.5g}"))
    path.write_text(json.dumps(rounded) + "\n", encoding="utf-8")
    print(f"Wrote {path}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--output", type=Path, default=Path("runs/study"))
    parser.add_argument("--languages", type=Path, help="more corpora: a folder each, as `data=` takes one")
    parser.add_argument("--workers", type=int, default=2, help="comparisons at a time, on one core each")
    arguments = parser.parse_args()

    plan = {corpus: (corpus, experiments) for corpus, experiments in PLAN.items()}
    for path in sorted(arguments.languages.glob("[!.]*/")) if arguments.languages else ():
        plan[path.name] = (str(path), ("languages",))
    jobs = [
        (data, experiment, arguments.output / corpus / experiment)
        for corpus, (data, experiments) in plan.items()
        for experiment in experiments
    ]
    with ThreadPoolExecutor(arguments.workers) as pool:
        if any(list(pool.map(lambda job: compare(*job), jobs))):
            sys.exit("Some comparisons failed. Their logs say why; the same command tries them again.")
    results = {corpus: gather(data, arguments.output / corpus) for corpus, (data, _) in plan.items()}
    write(results, arguments.output / "study.json")


if __name__ == "__main__":
    main()
