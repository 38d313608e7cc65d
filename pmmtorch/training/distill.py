"""The `distill` command: fit a causal student to any tagger's posterior by the KL between their chains."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pmmtorch.data import Corpus, read_text
from pmmtorch.data.corpus import as_dataset, hold_out
from pmmtorch.evaluation import measure
from pmmtorch.labels import detect_scheme, tag_names
from pmmtorch.schemes import convert
from pmmtorch.tagger import Batch, Tagger
from pmmtorch.training import by_em, feature_crf, run
from pmmtorch.training.settings import Config, Settings
from pmmtorch.vocabulary import lowercased


class Distillation(run.Run):
    """Minimises `KL(teacher || student) - λ log q(words)`, per word. Gold tags serve only to score."""

    def __init__(self, config: Config, corpus: Corpus, teacher: Tagger, text: list[list[str]]) -> None:
        self.teacher, self.text = teacher.eval(), text
        super().__init__(config, corpus, teacher.labels)
        for role, tagger in (("teacher", teacher), ("student", self.tagger)):
            if not getattr(tagger.head, "is_markov", True):
                raise ValueError(
                    f"the {role} has num_latent or max_duration, but distill minimises the KL between two "
                    "plain chains. Tag the text with the teacher, and train the student on that file"
                )
        self.objective = "distilled"
        inherited = {"lowercase", "answer_scheme"} & set(teacher.metadata)
        self.tagger.metadata |= {key: teacher.metadata[key] for key in inherited}

    def training_set(self) -> tuple[list[list[str]], list[list[str]]]:
        """The teacher's best paths stand in for gold tags where the student's word model counts words."""
        sentences = super().training_set()[0] + self.text
        sentences = lowercased(sentences) if self.teacher.metadata.get("lowercase") else sentences
        scheme = self.teacher.labels.scheme if "answer_scheme" in self.teacher.metadata else None
        return sentences, [convert(tags, scheme) for tags in self.teacher.predict(sentences)]

    def collator(self) -> Callable[[list[int]], Any]:
        for_student, for_teacher = super().collator(), self.teacher.encode(self.lessons[0]).batch
        return lambda indices: (for_student(indices), for_teacher(indices))

    def loss(self, batch: tuple[Batch, Batch]) -> Tensor:
        own, teachers = batch
        if self.teacher.device != own.mask.device:
            self.teacher.to(own.mask.device)
        with torch.no_grad():
            target = self.teacher(teachers)
        chain = self.tagger(own, leave_out=True)
        loss = target.kl(chain)
        if self.weight:
            loss = loss - self.weight * chain.log_partition()
        return loss.sum() / own.mask.sum()

    def digest(self) -> str:
        weights = hashlib.sha256()
        for tensor in self.teacher.state_dict().values():
            weights.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        return run.digest(self.corpus, self.text, weights.hexdigest())

    def measure(self) -> dict[str, Any]:
        row = super().measure()
        for split in ("dev", "test"):
            row[split]["kl"] = measure.mean_kl(self.teacher, self.tagger, self.corpus.lists(split)[0])
        teacher = measure.describe(self.teacher) | measure.evaluate(
            self.teacher, self.corpus, likelihood=False
        )
        return row | {"teacher": teacher}


def prepare(settings: Settings, config: Config) -> run.Job:
    """Check the input of the `distill` command, and return the job, which writes a folder as `train` does."""
    run.check_weight_is_used(settings, config)
    if feature_crf.is_chosen(config):
        raise ValueError("feature_crf learns from tags alone, so it can be a teacher but not a student")
    if by_em.is_chosen(config) or config["num_tags"] is not None or config["data"].get("unlabelled"):
        raise ValueError(
            "objective=em, num_tags and data.unlabelled are not for distill: more words go in text="
        )
    labelled, path = config["data"]["name"] != "none", config["text"]
    if not labelled and path is None:
        raise ValueError("distill needs words to learn from: add data=CORPUS, text=FILE or both")
    text = [] if path is None else read_text(path)
    teacher = Tagger.load(Path(config["teacher"]).expanduser())
    if labelled:
        corpus = run.load_corpus(config)
        _check_same_task(corpus, teacher)
    else:
        corpus, text = _label(text, Path(path), teacher, config["seed"]), []
    return Distillation(config, corpus, teacher, text).as_job()


def _label(text: list[list[str]], path: Path, teacher: Tagger, seed: int) -> Corpus:
    splits = {"train": as_dataset(text, teacher.predict(text))}
    notes = hold_out(splits, path, seed)
    notes.append("There are no gold tags: the scores measure agreement with the teacher's best paths.")
    scheme = teacher.metadata.get("answer_scheme") or detect_scheme(teacher.labels)
    return Corpus(f"{path.name}, tagged by the teacher", splits, scheme, notes=notes)


def _check_same_task(corpus: Corpus, teacher: Tagger) -> None:
    names = tag_names(corpus.lists("train")[1])
    if 2 * len(names & set(teacher.labels)) < min(len(names), len(teacher.labels)):
        raise ValueError(
            f"the teacher tags {', '.join(teacher.labels[:5])}, ... but {corpus.title} has "
            f"{', '.join(sorted(names)[:5])}, ...; pass its words as text= instead"
        )
