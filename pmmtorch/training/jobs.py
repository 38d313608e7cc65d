"""Carry out a command's jobs: check them all, join the other processes, and do what is unfinished."""

import logging
import os
import shlex

import pytorch_lightning as pl

from pmmtorch.training import compare, distill, folder, loop, ranks, run
from pmmtorch.training.recipe import Recipe
from pmmtorch.training.settings import Config, Settings

_PREPARE = {"train": run.prepare, "compare": compare.prepare, "distill": distill.prepare}

log = logging.getLogger(__name__)


def execute(jobs: list[Settings], configs: list[Config]) -> None:
    """Run one job, or a sweep's. Ctrl-C comes out as a `KeyboardInterrupt` that says how to resume."""
    is_named = configs[0]["output_dir"] is not None
    folder.assign(configs)
    logging.getLogger(pl.__name__).setLevel(logging.WARNING)
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    trainers = [loop.make_trainer(Recipe.from_config(config["trainer"])) for config in configs]
    layouts = {(type(one.accelerator), one.num_nodes, *one.device_ids) for one in trainers}
    if len(layouts) > 1 and any(one.world_size > 1 for one in trainers):
        raise ValueError("the jobs of a sweep over several processes must all use the same devices")
    if not trainers[0].is_global_zero:
        logging.getLogger("pmmtorch").setLevel(logging.ERROR)

    def prepare(number: int) -> run.Job:
        return _PREPARE[jobs[number].job](jobs[number], configs[number])

    # Check the later jobs of a sweep before the first trains, without holding all their data in memory.
    later = [prepare(number)[:2] for number in range(1, len(jobs))]
    ready = [prepare(0)]
    try:
        with ranks.joined(trainers[0]):
            numbers = list(range(len(jobs)))
            if jobs[0].job != "compare":  # A comparison may grow, so it looks at its own runs.
                numbers = ranks.first(lambda: _unfinished([ready[0][:2], *later]))
            for number in numbers:
                if number:
                    ready.clear()
                (prepare(number) if number else ready.pop()).execute()
    except KeyboardInterrupt:
        if not trainers[0].is_global_zero:
            raise
        output = os.path.commonpath([os.path.abspath(config["output_dir"]) for config in configs])
        addition = "" if is_named else f", and add {shlex.quote(f'output_dir={os.path.relpath(output)}')}"
        raise KeyboardInterrupt(f"To resume, repeat the command{addition}") from None


def _unfinished(jobs: list[tuple[Config, str]]) -> list[int]:
    numbers = [number for number, job in enumerate(jobs) if not folder.is_finished(*job)]
    if not numbers:
        raise folder.already_done(jobs[0][0])
    for number, (config, _) in enumerate(jobs):
        if number not in numbers:
            log.info("%s is finished, and is kept", config["output_dir"])
    return numbers
