"""Carry out the runs of a comparison: keep those that are finished, and go on past one that fails.

Each run's own folder is the record of it. The comparison's files are made from those, and may be made again.
"""

import json
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pmmtorch.data import Corpus
from pmmtorch.evaluation import comparison, measure, report
from pmmtorch.tagger import Tagger
from pmmtorch.training import folder, ranks, reports, run
from pmmtorch.training.settings import Config

_CONVERTED_HEAD = "causal_crf"
_TWIN = "converted"

log = logging.getLogger(__name__)


def corpus_for(config: Config, corpus: Corpus) -> Corpus:
    """The corpus, without its unlabelled sentences for a run whose settings have none."""
    if config["data"].get("unlabelled") is None and (corpus.unlabelled or corpus.rest):
        return replace(corpus, unlabelled=[], rest=False)
    return corpus


class Series:
    """The planned runs, each a head's name and its settings, under the comparison's `shared` settings."""

    def __init__(self, shared: Config, digest: str, runs: list[tuple[str, Config]], corpus: Corpus) -> None:
        self.shared, self.digest, self.corpus = shared, digest, corpus
        self.output = Path(shared["output_dir"])
        self.runs = {f"runs/{Path(config['output_dir']).name}": (head, config) for head, config in runs}
        self.reports: dict[str, list[dict[str, Any]]] = {}  # of each finished run, on rank 0
        self.failed: list[dict[str, str]] = []

    def execute(self) -> None:
        """Write `results.json` after each run, and the report at the end. Raise then if a run has failed."""
        finished = ranks.first(self._finished)
        with run.claim(self.shared, self.digest, reopen=True):
            for number, (name, (head, config)) in enumerate(self.runs.items(), 1):
                title = f"{number}/{len(self.runs)} {head}, {config['objective']['name']}"
                if name in finished:
                    log.info("%s: finished earlier", title)
                else:
                    self._attempt(name, config, title)
            if self.failed and not self.reports:
                raise ValueError(f"every run failed; {self.failed[0]['folder']}: {self.failed[0]['error']}")
            ranks.first(self._publish)
            if self.failed:
                raise ValueError(
                    f"{len(self.failed)} of {len(self.runs)} runs failed, and the report has the rest. "
                    f"The same command with output_dir={self.output} tries them again:"
                    + "".join(f"\n  {one['folder']}: {one['error']}" for one in self.failed)
                )

    def _attempt(self, name: str, config: Config, title: str) -> None:
        def record(row: dict[str, Any]) -> None:
            self.reports[name] = self._examine(name, current, current.tagger, row)
            for stem, document in zip(("report", _TWIN), self.reports[name], strict=False):
                reports.write(self.output / name, document, stem)

        try:
            current = run.Run(config, corpus_for(config, self.corpus))
            current.execute(title, self.digest, record)
        except Exception as error:
            if ranks.count() > 1:  # The other processes have ended, or wait somewhere else.
                raise
            is_explained = isinstance(error, ValueError | OSError | FloatingPointError)
            message = str(error) if is_explained else f"{type(error).__name__}: {error}"
            log.error("%s failed: %s", title, message, exc_info=not is_explained)
            self.reports.pop(name, None)
            self.failed.append({"folder": name, "error": message})
        ranks.first(self._write_results)

    def _examine(self, name: str, source: run.Run, tagger: Tagger, row: Config) -> list[dict[str, Any]]:
        """The run's report, and for a causal CRF that of its generative twin, which is saved too."""
        head = self.runs[name][0]
        taggers = [(tagger, row | {"head": head, "folder": name})]
        if head == _CONVERTED_HEAD and (twin := _twin(tagger)) is not None:
            twin.save(self.output / name / _TWIN, overwrite=True)
            taggers.append((twin, _twin_row(tagger, twin, taggers[0][1], self.corpus)))
        examine = partial(reports.examine, corpus=self.corpus, training=source.sentences)
        return [examine(one, row=its_row) | {"digest": self.digest} for one, its_row in taggers]

    def _finished(self) -> set[str]:
        """Read the finished runs' reports. Refuse a folder that holds anything but a part of this plan."""
        saved = self.output / "config.yaml"
        has_runs = saved.is_file() and any(self.output.glob("runs/*/config.yaml"))
        if not has_runs or b"\nheads:" not in b"\n" + saved.read_bytes():
            folder.is_finished(self.shared, self.digest)  # which raises for any other job's files
        for path in sorted(self.output.glob("runs/*/metrics.json")):
            if f"runs/{path.parent.name}" not in self.runs:
                raise FileExistsError(
                    f"{self.output} already holds a run that this comparison leaves out, {path.parent.name}: "
                    "list it too, move its folder away, or choose another output_dir"
                )
        for name, (_, config) in self.runs.items():
            if (self.output / name).exists():
                current = run.Run(config, corpus_for(config, self.corpus))
                if folder.is_finished(current.resolved_config(), self.digest):
                    self.reports[name] = self._recall(name, current)
        return set(self.reports)

    def _recall(self, name: str, source: run.Run) -> list[dict[str, Any]]:
        """A report that is missing is made again from the saved model."""
        here = self.output / name
        stems = ["report", _TWIN][: 1 + (here / _TWIN).exists()]
        if all((here / f"{stem}.json").exists() for stem in stems):
            documents = [_read(here / f"{stem}.json") for stem in stems]
            is_same = documents[0].get("digest") == self.digest
        else:
            row = _read(here / "metrics.json")
            words = row.pop("corpus")["words"]
            documents = self._examine(name, source, Tagger.load(here / "model"), row)
            now = documents[0]["corpus"]["words"], documents[0].get("accuracy")
            is_same = now == (words, row["test"].get("accuracy"))
        if not is_same:
            raise FileExistsError(
                f"{here} already holds a run on data that has changed since; choose another output_dir"
            )
        return documents

    def _write_results(self, conclude: bool = False) -> dict[str, Any]:
        found = [document for name in self.runs for document in self.reports.get(name, [])]
        results: dict[str, Any] = {"corpus": self.corpus.describe(), "failed": self.failed}
        results["runs"] = list(map(comparison.row, found))
        if conclude:
            results = comparison.conclude(results, found)
        if found:
            folder.write_json(self.output / "results.json", results)
        return results

    def _publish(self) -> None:
        results = self._write_results(conclude=True)
        folder.write(self.output / "report.html", report.encode(report.html(results)))
        (self.output / "tables").mkdir(exist_ok=True)
        for name, content in report.exports(results).items():
            if content:
                folder.write(self.output / "tables" / name, content)
            else:  # It may have had rows from a run that has since been moved away.
                (self.output / "tables" / name).unlink(missing_ok=True)
        reports.announce(self.output, results)


def _read(path: Path) -> dict[str, Any]:
    try:
        content = {**json.loads(path.read_bytes())}
        version = int(content.pop("format_version"))
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}): delete it, or its folder, to go on") from error
    if version > folder.FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, which is newer than this release: upgrade pmmtorch")
    return content


def _twin(tagger: Tagger) -> Tagger | None:
    """Options may have made the CRF one that does not convert, which is no reason to lose its run."""
    try:
        return tagger.to_generative()
    except ValueError as error:
        log.warning("The comparison has no converted model: %s", error)
        return None


def _twin_row(source: Tagger, twin: Tagger, row: dict[str, Any], corpus: Corpus) -> dict[str, Any]:
    """Measure a converted model from scratch. It has no training of its own."""
    return {
        "objective": "converted",
        "converted_from": row["head"],
        **{key: row[key] for key in ("seed", "train_size", "folder")},
        **measure.describe(twin),
        # Much of a converted model's probability goes to its reject symbol, so its likelihood says little.
        **measure.evaluate(twin, corpus, likelihood=False),
        "posterior_difference": measure.posterior_difference(source, twin, corpus.lists("test")[0]),
    }
