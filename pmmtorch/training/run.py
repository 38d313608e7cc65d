"""One training run: build a tagger from its settings, fit it, measure it and write its folder."""

import hashlib
import json
import logging
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from hydra.utils import get_object
from torch import Tensor

from pmmtorch.data import Corpus
from pmmtorch.data.signals import VectorCorpus, cut
from pmmtorch.evaluation import measure
from pmmtorch.evaluation.scores import main_score, score
from pmmtorch.labels import Labels
from pmmtorch.tagger import Tagger, VectorTagger
from pmmtorch.training import by_em, feature_crf, few_labels, folder, loggers, loop, ranks, reports
from pmmtorch.training.recipe import Recipe
from pmmtorch.training.settings import Config, Settings, require_number

_SEEDS_BETWEEN_RANKS = 1_000_003
_RUNS_IN_A_PIECE = 8  # A piece's first and last runs are cut short, so they must be few among its runs.
_LIKELIHOOD = "log-likelihood"

log = logging.getLogger(__name__)


class Job(NamedTuple):
    """What a command has checked and is ready to do. The first two say which folder it may resume."""

    config: Config
    digest: str
    execute: Callable[[], None]


def digest(corpus: Corpus, *more: Any) -> str:
    """A fingerprint of what a run learns from and is scored on."""
    content = [[corpus.lists(split) for split in ("train", "dev", "test")], *more]
    content += [corpus.unlabelled] if corpus.unlabelled else []
    return hashlib.sha256(json.dumps(content, default=_as_json).encode()).hexdigest()


def _as_json(value: Any) -> Any:
    """A set of tags, or an array of vectors."""
    return sorted(value) if isinstance(value, frozenset) else hashlib.sha256(value.tobytes()).hexdigest()


def _unknown(sentences: list[Any]) -> list[list[Any]]:
    return [[None] * len(sentence) for sentence in sentences]


@contextmanager
def claim(config: Config, digest: str, reopen: bool = False) -> Iterator[Path]:
    """Rank 0 holds the job's folder, and the other ranks share its refusal."""
    with ExitStack() as stack:
        ranks.first(lambda: stack.enter_context(folder.claim(config, digest, reopen)))
        yield Path(config["output_dir"])


def load_corpus(config: Config) -> Corpus:
    """Load what the `data` group describes, and log what the user should know about it."""
    if "_target_" not in config["data"]:
        raise ValueError(f"data={config['data'].get('name')} names no corpus to train on")
    options = {key: value for key, value in config["data"].items() if key not in ("_target_", "name")}
    unlabelled = options.pop("unlabelled", None)
    try:
        corpus: Corpus = get_object(config["data"]["_target_"])(**options)
    except TypeError as error:
        raise ValueError(f"bad option under data: {error}") from error
    sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in corpus.splits.items())
    log.info("%s: %s %s; %s", corpus.title, sizes, corpus.units[0], corpus.scheme or "the tags mark no spans")
    if unlabelled is not None:
        corpus.add_unlabelled(str(unlabelled))
    for note in corpus.notes:
        log.warning(note)
    return corpus


def _order(corpus: Corpus, seed: int) -> list[int]:
    count = len(corpus.splits["train"])
    return random.Random(seed).sample(range(count), count)


def training_set(corpus: Corpus, size: int | None, seed: int) -> tuple[list[Any], list[list[Any]]]:
    """The sentences and tags to learn from. For one seed, a smaller size is a subset of a larger."""
    sentences, tags = corpus.lists("train")
    kept = sorted(_order(corpus, seed)[:size])
    return [sentences[index] for index in kept], [tags[index] for index in kept]


def check(config: Config, corpus: Corpus) -> None:
    """Refuse bad settings that can be told without building the model."""
    require_number("seed", config["seed"], 0, whole=True)
    require_number("generative_weight", config["objective"]["weight"], 0)
    if config["train_size"] is not None:
        require_number("the training size", config["train_size"], 1, whole=True)
        if config["train_size"] > (available := len(corpus.splits["train"])):
            raise ValueError(
                f"cannot train on {config['train_size']:,} {corpus.units[0]}: there are {available:,}"
            )
    if by_em.is_chosen(config):
        by_em.check(config)
    few_labels.check(config, corpus)
    if config["encoder"]["name"] == "none" and (unused := set(config["encoder"]) - {"name"}):
        raise ValueError(
            f"encoder.{min(unused)} is set, but this head has no encoder: choose one with encoder="
        )
    recipe = Recipe.from_config(config["trainer"])
    loop.make_trainer(recipe)
    loggers.choose(recipe.logger, Path())


def check_overrides(settings: Settings, config: Config) -> None:
    """Refuse what the user typed, if it would have no effect on a `train` job."""
    check_weight_is_used(settings, config)
    feature_crf.check_overrides(settings, config)
    by_em.check_overrides(settings, config)


def check_weight_is_used(settings: Settings, config: Config) -> None:
    used = config["objective"]["weight"] == config["generative_weight"]
    if not used and "generative_weight" in settings.overridden():
        raise ValueError("generative_weight is the hybrid objective's weight: add objective=hybrid")


class Run:
    """A tagger ready to be trained. Building one raises for any bad setting, and writes nothing.

    Attributes:
        sentences, tags: the training set; `raw` holds the sentences without tags that add to it.
        lessons: what `tagger` is built on and learns. Each round of self-training replaces both.
    """

    def __init__(self, config: Config, corpus: Corpus, labels: Labels | None = None) -> None:
        check(config, corpus)
        self.config, self.corpus = config, corpus
        self.objective, self.weight = config["objective"]["name"], float(config["objective"]["weight"])
        self.recipe = Recipe.from_config(config["trainer"])
        torch.set_num_threads(self.recipe.threads)
        self.sentences, self.tags = self.training_set()
        self.is_supervised = config["num_tags"] is None
        if not self.is_supervised:
            self.tags, labels = _unknown(self.sentences), few_labels.state_names(config["num_tags"])
        rest = self._left_out() if corpus.rest else []
        self.raw = rest + corpus.unlabelled
        has_word_model = (
            not corpus.reads_vectors and not by_em.is_chosen(config) and "table" not in config["head"]
        )
        self.rounds = config["self_training"] if self.raw and has_word_model and self.is_supervised else 0
        self._learn_from([] if self.rounds else _unknown(self.raw), labels)

    def _learn_from(self, guesses: list[list[Any]], labels: Labels | None) -> None:
        """Build a new tagger on the training set, and on the raw sentences if there are tags for them."""
        config, corpus, head = self.config, self.corpus, self.config["head"]
        if self.weight and config["encoder"]["name"] == "pretrained" and head["name"] in ("pmc", "pmm"):
            head = {"word_model": {}} | head  # The generative form, with the encoder as context.
        if by_em.is_chosen(config) and not corpus.reads_vectors:
            head = {"table": {}} | head
        self.lessons = self.sentences + self.raw[: len(guesses)], self.tags + guesses
        torch.manual_seed(config["seed"])
        self.tagger = (VectorTagger if corpus.reads_vectors else Tagger).build(
            *self.lessons,
            head=head,
            encoder=None if config["encoder"]["name"] == "none" else config["encoder"],
            labels=labels,
            scheme="auto" if corpus.scheme and self.is_supervised else None,
            metadata={"corpus": corpus.title, **corpus.columns},
        )
        self.tagger.check_objective(self.weight)
        if isinstance(corpus, VectorCorpus) and not by_em.is_chosen(config):
            self.lessons = self._pieces(corpus.piece_length)

    def _pieces(self, size: int) -> tuple[list[Any], list[list[Any]]]:
        """The recordings cut short, to give many steps. A span or a stop probability needs them whole."""
        head = self.tagger.head
        if head.labels.scheme or (head.is_generative and head.has_stop):
            return self.lessons
        size = max(size, _RUNS_IN_A_PIECE * (head.max_duration or 0))
        parts = [
            (steps[at], tags[at])
            for steps, tags in zip(*self.lessons, strict=True)
            for at in cut(len(tags), size)
        ]
        parts = [part for part in parts if self.weight or any(part[1])]
        return [steps for steps, _ in parts], [tags for _, tags in parts]

    def training_set(self) -> tuple[list[Any], list[list[Any]]]:
        return training_set(self.corpus, self.config["train_size"], self.config["seed"])

    def _left_out(self) -> list[Any]:
        sentences, order = self.corpus.lists("train")[0], _order(self.corpus, self.config["seed"])
        return [sentences[index] for index in sorted(order[self.config["train_size"] :])]

    def collator(self) -> Callable[[list[int]], Any]:
        """What turns indices into `lessons` into a batch for `loss`."""
        return self.tagger.encode(*self.lessons).batch

    def loss(self, batch: Any) -> Tensor:
        return self.tagger.loss(batch, generative_weight=self.weight)

    def fit(self, title: str) -> dict[str, Any]:
        """Train and measure the tagger. Returns the run's row of results."""
        row = {
            "objective": self.objective,
            "generative_weight": self.weight,
            "seed": self.config["seed"],
            "train_size": len(self.sentences),
            "unlabelled_size": len(self.raw),
        }
        if feature_crf.is_chosen(self.config):
            return row | ranks.first(
                lambda: feature_crf.fit(self.tagger, self.sentences, self.tags, self.corpus, title)
            )
        if by_em.is_chosen(self.config):
            return row | ranks.first(
                lambda: by_em.fit(self.tagger, *self.lessons, self.config, title) | self.measure()
            )
        started, steps = time.perf_counter(), None
        if self.rounds:
            steps, title = self._teach(title), f"{title}, round {self.rounds}"
        elif isinstance(self.tagger, VectorTagger) and self.tagger.is_generative:
            torch.manual_seed(self.config["seed"])
            self.tagger.warm_up(*self.lessons, self.config["seed"])
        earlier = time.perf_counter() - started
        training = self._train(title, steps, is_last=True)
        seconds = training.history[-1]["seconds"]
        return row | {
            **ranks.first(self.measure),
            **({} if self.is_supervised else {"dev_metric": _LIKELIHOOD}),
            "train_seconds": earlier + seconds,
            "train_words_per_second": sum(training.batches.lengths) * len(training.history) / seconds,
            "best_epoch": training.best_epoch,
            "history": training.history,
        }

    def _teach(self, title: str) -> int:
        """Self-training up to its last round. Returns how many batches a round is to learn from.

        That is twice as many as the labelled sentences alone needed: more only fits the guesses' errors.
        """
        alone = self._train(f"{title}, labelled only")
        steps, guesses = 2 * alone.best_epoch * len(alone.batches), None
        for number in range(self.rounds):
            if number:
                self._train(f"{title}, round {number}", steps)
            guesses = ranks.first(partial(few_labels.guess, self.tagger, self.raw, guesses))
            self._learn_from(guesses, self.tagger.labels)
        return steps

    def _train(self, title: str, steps: int | None = None, is_last: bool = False) -> loop.Training:
        """Fit the tagger by gradient. Only the last round of self-training has checkpoints and loggers."""
        torch.manual_seed(self.config["seed"] + _SEEDS_BETWEEN_RANKS * ranks.rank())  # for dropout
        lengths = list(map(len, self.lessons[0]))
        batches = loop.Batches(lengths, self.collator(), self.recipe.batch_size, self.config["seed"])
        dev_sentences, dev_tags = self.corpus.lists("dev")
        metric = main_score(self.corpus.scheme) if self.is_supervised else _LIKELIHOOD

        def dev_score() -> float:
            if not self.is_supervised:
                return ranks.first(lambda: few_labels.log_likelihood(self.tagger, dev_sentences))
            predicted = ranks.spread(self.tagger.predict, dev_sentences)
            return score(dev_tags, predicted, self.corpus.scheme)[metric]

        recipe = self.recipe
        if self.corpus.reads_vectors:  # More decay would shrink a normal law's parameters too.
            recipe = replace(recipe, decay_steps=0)
        if steps is not None and recipe.max_epochs is None:
            recipe = replace(
                recipe, max_epochs=min(math.ceil(steps / len(batches)), recipe.plan(len(batches))[0])
            )
        training = loop.Training(self.tagger, self.loss, dev_score, recipe, batches)
        output = Path(self.config["output_dir"])
        chosen = ranks.each(lambda: self.loggers(output) if is_last and not ranks.rank() else [])
        loop.fit(training, title, f"dev {metric}", output / folder.CHECKPOINT if is_last else None, chosen)
        return training

    def measure(self) -> dict[str, Any]:
        """The scores. An unsupervised model's states are first named after any tags of the dev set."""
        if not self.is_supervised:
            few_labels.name_states(self.tagger, *self.corpus.lists("dev"))
        row = measure.describe(self.tagger) | measure.evaluate(self.tagger, self.corpus)
        for split in ("dev", "test"):
            if not row[split]["words"]:
                row[split] = {key: value for key, value in row[split].items() if key == "word_nll"}
        return row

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
            finish(self, row)

        return Job(self.resolved_config(), fingerprint, lambda: self.execute(title, fingerprint, publish))


def finish(run: Run, row: dict[str, Any]) -> None:
    """Write `report.html` and `report.json`, and print the table of scores."""
    output = Path(run.config["output_dir"])
    document = reports.examine(run.tagger, run.corpus, run.sentences, row)
    reports.write(output, document)
    reports.announce(output, {"corpus": document["corpus"], "runs": [row]})


def prepare(settings: Settings, config: Config) -> Job:
    """Check the input of the `train` command, and return the job itself."""
    check_overrides(settings, config)
    return Run(config, load_corpus(config)).as_job()
