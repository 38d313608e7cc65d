"""Train from Python, on data that need not be in a file."""

from pathlib import Path
from typing import Any

from pmmtorch.data import Corpus, load_files
from pmmtorch.data.signals import is_vector_source, load_vectors
from pmmtorch.tagger import Tagger
from pmmtorch.training import folder, loop, run
from pmmtorch.training.recipe import Recipe
from pmmtorch.training.settings import Settings


def train(data: Any, *overrides: str) -> Tagger:
    """Do as `pmmtorch train` does, in this process, and return the tagger.

    Args:
        data: a `Dataset`, a `DatasetDict` or a path; or, to choose columns and the like, the `Corpus` that
            `pmmtorch.data.load_files` makes of one. Vectors go through `pmmtorch.data.load_vectors`.
        overrides: as on the command line, such as "head=pmm" and "output_dir=runs/a".
    """
    if any(override.lstrip("+").startswith(("data=", "data.")) for override in overrides):
        raise ValueError("options of the data go to pmmtorch.data.load_files, whose result train takes")
    settings = Settings("train", ["data=none", *overrides])
    config = settings.resolve()
    run.check_overrides(settings, config)
    if loop.make_trainer(Recipe.from_config(config["trainer"])).world_size > 1:
        raise ValueError("several devices need the command line: save the dataset, and pass data=FOLDER")
    folder.assign([config])
    load = load_vectors if isinstance(data, str | Path) and is_vector_source(data) else load_files
    corpus = data if isinstance(data, Corpus) else load(data, seed=config["seed"])
    for note in corpus.notes:
        run.log.warning(note)
    run.Run(config, corpus).as_job().execute()
    return Tagger.load(Path(config["output_dir"], "model"))
