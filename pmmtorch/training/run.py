"""One training run: build a tagger from its settings, fit it, measure it and write its folder."""

import hashlib
import json
import logging
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from hydra.utils import get_object
from torch import Tensor

from pmmtorch.data import Corpus
from pmmtorch.evaluation import measure, report
from pmmtorch.evaluation.scores import main_score, score
from pmmtorch.labels import Labels
from pmmtorch.tagger import Tagger
from pmmtorch.training import feature_crf, folder, loggers, loop, ranks
from pmmtorch.training.recipe import Recipe
from pmmtorch.training.settings import Config, Settings, require_number

_SEEDS_BETWEEN_RANKS = 1_000_003

log = logging.getLogger(__name__)


class Job(NamedTuple):
    """What a command has checked and is ready to do. The first two say which folder it may resume."""

    config: Config
    digest: str
    execute: Callable[[], None]


def digest(corpus: Corpus, *more: Any) -> str:
    """A fingerprint of what a run learns from and is scored on."""
    content = [[corpus.lists(split) for split in ("train", "dev", "test")], *more]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


@contextmanager
def claim(config: Config, digest: str) -> Iterator[Path]:
    """Rank 0 holds the job's folder, and the other ranks share its refusal."""
    with ExitStack() as stack:
        ranks.first(lambda: stack.enter_context(folder.claim(config, digest)))
        yield Path(config["output_dir"])


def load_corpus(config: Config) -> Corpus:
    """Load what the `data` group describes, and log what the user should know about it."""
    if "_target_" not in config["data"]:
        raise ValueError(f"data={config['data'].get('name')} names no corpus to train on")
    options = {key: value for key, value in config["data"].items() if key not in ("_target_", "name")}
    try:
        corpus: Corpus = get_object(config["data"]["_target_"])(**options)
    except TypeError as error:
        raise ValueError(f"bad option under data: {error}") from error
    sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in corpus.splits.items())
    log.info("%s: %s sentences; %s", corpus.title, sizes, corpus.scheme or "the tags mark no spans")
    for note in corpus.notes:
        log.warning(note)
    return corpus


def check(config: Config, corpus: Corpus) -> None:
    """Refuse bad settings that can be told without building the model."""
    require_number("seed", config["seed"], 0, whole=True)
    require_number("generative_weight", config["objective"]["weight"], 0)
    if config["train_size"] is not None:
        require_number("the training size", config["train_size"], 1, whole=True)
        if config["train_size"] > (available := len(corpus.splits["train"])):
            raise ValueError(f"cannot train on {config['train_size']:,} sentences: there are {available:,}")
    if config["encoder"]["name"] == "none" and (unused := set(config["encoder"]) - {"name"}):
        raise ValueError(
            f"encoder.{min(unused)} is set, but this head has no encoder: choose one with encoder="
        )
    recipe = Recipe.from_config(config["trainer"])
    loop.make_trainer(recipe)
    loggers.choose(recipe.logger, Path())


def check_weight_is_used(settings: Settings, config: Config) -> None:
    used = config["objective"]["weight"] == config["generative_weight"]
    if not used and "generative_weight" in settings.overridden():
        raise ValueError("generative_weight is the hybrid objective's weight: add objective=hybrid")


class Run:
    """A tagger ready to be trained. Building one raises for any bad setting, and writes nothing."""

    def __init__(self, config: Config, corpus: Corpus, labels: Labels | None = None) -> None:
        check(config, corpus)
        self.config, self.corpus = config, corpus
        self.objective, self.weight = config["objective"]["name"], float(config["objective"]["weight"])
        self.recipe = Recipe.from_config(config["trainer"])
        torch.set_num_threads(self.recipe.threads)
        self.sentences, self.tags = self.training_set()

        torch.manual_seed(config["seed"])
        head = config["head"]
        if self.weight and config["encoder"]["name"] == "pretrained" and head["name"] in ("pmc", "pmm"):
            head = {"word_model": {}} | head  # The generative form, with the encoder as context.
        self.tagger = Tagger.build(
            self.sentences,
            self.tags,
            head=head,
            encoder=None if config["encoder"]["name"] == "none" else config["encoder"],
            labels=labels,
            scheme="auto" if corpus.scheme else None,
            metadata={"corpus": corpus.title, **corpus.columns},
        )
        self.tagger.check_objective(self.weight)

    def training_set(self) -> tuple[list[list[str]], list[list[str]]]:
        """The sentences and tags to learn from. For one seed, a smaller size is a subset of a larger."""
        sentences, tags = self.corpus.lists("train")
        order = random.Random(self.config["seed"]).sample(range(len(tags)), len(tags))
        kept = sorted(order[: self.config["train_size"]])
        return [sentences[index] for index in kept], [tags[index] for index in kept]

    def collator(self) -> Callable[[list[int]], Any]:
        """What turns indices into the training set into a batch for `loss`."""
        return self.tagger.encode(self.sentences, self.tags).batch

    def loss(self, batch: Any) -> Tensor:
        return self.tagger.loss(batch, generative_weight=self.weight)

    def fit(self, title: str) -> dict[str, Any]:
        """Train and measure the tagger. Returns the run's row of results."""
        row = {
            "objective": self.objective,
            "generative_weight": self.weight,
            "seed": self.config["seed"],
            "train_size": len(self.sentences),
        }
        if feature_crf.is_chosen(self.config):
            return row | ranks.first(
                lambda: feature_crf.fit(self.tagger, self.sentences, self.tags, self.corpus, title)
            )
        torch.manual_seed(self.config["seed"] + _SEEDS_BETWEEN_RANKS * ranks.rank())  # for dropout
        lengths = list(map(len, self.sentences))
        batches = loop.Batches(lengths, self.collator(), self.recipe.batch_size, self.config["seed"])
        dev_sentences, dev_tags = self.corpus.lists("dev")
        metric = main_score(self.corpus.scheme)

        def dev_score() -> float:
            return score(dev_tags, ranks.spread(self.tagger.predict, dev_sentences), self.corpus.scheme)[
                metric
            ]

        training = loop.Training(self.tagger, self.loss, dev_score, self.recipe, batches)
        output = Path(self.config["output_dir"])
        chosen = ranks.each(lambda: [] if ranks.rank() else self.loggers(output))
        loop.fit(training, title, f"dev {metric}", output / folder.CHECKPOINT, chosen)
        seconds = training.history[-1]["seconds"]
        return row | {
            **ranks.first(self.measure),
            "train_seconds": seconds,
            "train_words_per_second": sum(lengths) * len(training.history) / seconds,
            "best_epoch": training.best_epoch,
            "history": training.history,
        }

    def measure(self) -> dict[str, Any]:
        return measure.describe(self.tagger) | measure.evaluate(self.tagger, self.corpus)

    def loggers(self, output: Path) -> list[Any]:
        built = [build() for build in loggers.choose(self.recipe.logger, output)]
        for logger in built:
            logger.log_hyperparams(self.resolved_config())
        return built

    def digest(self) -> str:
        return digest(self.corpus)

    def resolved_config(self) -> Config:
        """The run's settings, with the model's defaults written out, and λ under `objective` alone."""
        built = self.tagger.config
        kept = {key: value for key, value in self.config.items() if key != "generative_weight"}
        return kept | {"head": built["head"], "encoder": built["encoder"] or {"name": "none"}}

    def execute(self, title: str, fingerprint: str, publish: Callable[[dict[str, Any]], None]) -> None:
        """Train or resume, and write the config, `model/` and `metrics.json` to `output_dir`.

        Rank 0 then passes the run's row to `publish`. Until that returns, the run counts as unfinished.
        """
        with claim(self.resolved_config(), fingerprint) as output:
            row = self.fit(title)

            def write() -> None:
                self.tagger.save(output / "model", overwrite=True)  # an earlier attempt's, at most
                folder.write_json(output / "metrics.json", row | {"corpus": self.corpus.describe()})
                publish(row)

            ranks.first(write)

    def as_job(self) -> Job:
        title, fingerprint = f"{self.config['head']['name']}, {self.objective}", self.digest()

        def publish(row: dict[str, Any]) -> None:
            finish(Path(self.config["output_dir"]), self.corpus, [row])

        return Job(self.resolved_config(), fingerprint, lambda: self.execute(title, fingerprint, publish))


def finish(output: Path, corpus: Corpus, rows: list[dict[str, Any]]) -> None:
    """Write `report.html` and print the table of scores."""
    results = {"corpus": corpus.describe(), "runs": rows}
    folder.write(output / "report.html", report.html(results).encode())
    report.print_table(results)
    print(f"Report: {(output / 'report.html').resolve()}")


def prepare(settings: Settings, config: Config) -> Job:
    """Check the input of the `train` command, and return the job itself."""
    check_weight_is_used(settings, config)
    feature_crf.check_overrides(settings, config)
    return Run(config, load_corpus(config)).as_job()
