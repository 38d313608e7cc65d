"""Fit a tagger with Lightning: batches by length, AdamW, and early stopping on a development score."""

import copy
import inspect
import math
import random
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import Precision
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import GradClipAlgorithmType, move_data_to_device
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import Tensor, nn

from pmmtorch.data.batching import length_batches
from pmmtorch.training import ranks
from pmmtorch.training.checkpoints import Checkpoints, Stopped, Storage
from pmmtorch.training.progress import Progress
from pmmtorch.training.recipe import Recipe

_STEPS_BETWEEN_GPU_CHECKS = 50  # reading the loss makes the host wait for the device
_HARMLESS_WARNINGS = (
    "Found .* in eval mode",  # a frozen pretrained encoder
    "`broadcast_buffers` is deprecated",  # older releases of torch lack its successor
    "The number of training batches .* is smaller than the logging interval",
    "You're resuming from a checkpoint that ended before the epoch ended",  # Batches does resume
)


class Batches:
    """This rank's training batches, regrouped and reshuffled on every pass. `collate` builds one.

    All ranks draw the same batches and deal them out. They must take equally many steps, so a rank that is
    dealt one too few ends with a filler: only its first `own` batches count.
    """

    def __init__(
        self, lengths: Sequence[int], collate: Callable[[list[int]], Any], batch_size: int, seed: int
    ) -> None:
        self.lengths, self.collate, self.words = lengths, collate, batch_size * sum(lengths) // len(lengths)
        self.rng = random.Random(seed)
        total = len(length_batches(lengths, self.words, self.rng))
        self.count = math.ceil(total / ranks.count())
        self.own = len(range(ranks.rank(), total, ranks.count()))
        self.skip = 0

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that a pass that Lightning opens but never reads leaves the seed's sequence alone.
        self.start, skip, self.skip = self.rng.getstate(), self.skip, 0
        batches = length_batches(self.lengths, self.words, self.rng)[ranks.rank() :: ranks.count()]
        for indices in [*batches, [0]][skip : self.count]:
            yield self.collate(indices)

    def resume(self, start: Any, done: int) -> None:
        """Make the next pass the rest of an earlier one, given its `start`."""
        self.rng.setstate(start)
        self.skip = done


class Training(pl.LightningModule):
    """Minimises `loss(batch)`, and ends holding the weights of the epoch with the highest `dev_score()`.

    Attributes:
        history: for each epoch, its number, mean training loss, dev score and seconds since the start.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[[Any], Tensor],
        dev_score: Callable[[], float],
        recipe: Recipe,
        batches: Batches,
    ) -> None:
        super().__init__()
        self.model, self.loss, self.dev_score = model, loss, dev_score
        self.recipe, self.batches = recipe, batches
        self.steps_per_epoch = math.ceil(len(batches) / recipe.accumulation)
        self.epochs, self.patience = recipe.plan(self.steps_per_epoch)
        self.history: list[dict[str, float]] = []
        if ranks.count() > 1:
            self.unused = nn.Parameter(torch.zeros(()))  # DDP complains if it looks for one and finds none
        self.best_epoch = 0
        self.best_state: dict[str, Any] = {}
        self.loss_sum, self.steps, self.earlier_seconds = torch.zeros(()), 0, 0.0

    def configure_optimizers(self) -> Any:
        recipe, steps = self.recipe, int(self.trainer.estimated_stepping_batches)
        groups = getattr(self.model, "parameter_groups", lambda: [{"params": self.model.parameters()}])()
        optimizer = torch.optim.AdamW(
            [recipe.with_rates(group, self.steps_per_epoch) for group in groups],
            betas=(recipe.betas[0], recipe.betas[1]),
            fused=self.trainer.precision != "16-mixed",  # a fused one would unscale after the clipping
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: recipe.rate_factor(step, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_gradient_clipping(self, optimizer: Any, *settings: Any, **named: Any) -> None:
        # Under autocast Lightning refuses to clip for a fused optimiser, although bfloat16 scales nothing.
        trainer = self.trainer
        kind = trainer.gradient_clip_algorithm or GradClipAlgorithmType.NORM
        Precision.clip_gradients(trainer.precision_plugin, optimizer, trainer.gradient_clip_val or 0, kind)

    def train_dataloader(self) -> Batches:
        return self.batches

    def on_train_start(self) -> None:
        self.started = time.perf_counter() - self.earlier_seconds
        self.loss_sum = self.loss_sum.to(self.device)

    def on_train_epoch_start(self) -> None:
        self.loss_sum, self.steps = torch.zeros((), device=self.device), 0

    def training_step(self, batch: Any, index: int) -> Tensor:
        if self.device.type == "cpu" or index % _STEPS_BETWEEN_GPU_CHECKS == 0:
            return self._checked(lambda: self._count(batch, index))
        return self._count(batch, index)

    def _count(self, batch: Any, index: int) -> Tensor:
        loss = self.loss(batch)
        self.steps += 1
        if index >= self.batches.own:
            return 0 * loss
        self.loss_sum += loss.detach()
        if self.loggers and (index + 1) % self.recipe.accumulation == 0:
            step = self.global_step + 1
            if step % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
                rate = self.trainer.optimizers[0].param_groups[0]["lr"]
                self._log({"batch_loss": loss.item(), "learning_rate": rate}, step)
        return loss

    def on_train_epoch_end(self) -> None:
        self._check_weights()
        with self._as_divergence():
            epoch, score = self.current_epoch + 1, self.dev_score()
        if not self.history or score >= self.history[self.best_epoch - 1]["dev_score"]:
            self.best_epoch, self.best_state = epoch, copy.deepcopy(self.model.state_dict())
        own = self.loss_sum.item(), min(self.steps, self.batches.own)
        sums, counts = zip(*ranks.gather(own), strict=True)
        loss, seconds = sum(sums) / sum(counts), time.perf_counter() - self.started
        self.history.append({"epoch": epoch, "loss": loss, "dev_score": score, "seconds": seconds})
        self._log(self.history[-1], self.global_step)

        # A tie keeps the later weights, but does not renew the patience; an F1 still at 0 does not use it up.
        scores = [row["dev_score"] for row in self.history]
        if max(scores) != 0 and epoch - 1 - scores.index(max(scores)) >= self.patience:
            self.trainer.should_stop = True

    def on_train_end(self) -> None:
        if self.history:
            self.model.load_state_dict(self.best_state)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._check_weights()  # A sound checkpoint is never replaced by a ruined one.
        checkpoint["training"] = {
            "history": self.history,
            "best_epoch": self.best_epoch,
            "best_state": self.best_state,
            "loss_sums": ranks.gather(self.loss_sum.item()),
            "steps": self.steps,
            "shuffle": self.batches.start,
            "seconds": time.perf_counter() - self.started,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        ranks.each(lambda: self._restore(checkpoint["training"], checkpoint["state_dict"]))

    def _restore(self, saved: dict[str, Any], weights: dict[str, Tensor]) -> None:
        if len(saved["loss_sums"]) != ranks.count():
            raise ValueError(
                f"this run was started on {len(saved['loss_sums'])} devices: resume it on as many"
            )
        if _shapes(weights) != _shapes(self.state_dict()):
            raise ValueError(f"the weights in {self.trainer.ckpt_path} are those of another model")
        self.history[:] = saved["history"]
        self.best_epoch, self.best_state = saved["best_epoch"], saved["best_state"]
        self.loss_sum, self.steps = torch.tensor(saved["loss_sums"][ranks.rank()]), saved["steps"]
        self.earlier_seconds = saved["seconds"]
        self.batches.resume(saved["shuffle"], self.steps)

    def _log(self, metrics: dict[str, float], step: int) -> None:
        for logger in self.loggers:
            logger.log_metrics(metrics, step)

    def _check_weights(self) -> None:
        self._checked(lambda: None, *self.model.parameters())

    def _checked[T](self, work: Callable[[], T], *tensors: Tensor) -> T:
        """Do `work`. All ranks stop if on one it fails, or leaves the loss or these tensors not finite."""

        def attempt() -> T:
            result = work()
            if not all(tensor.isfinite().all() for tensor in (self.loss_sum, *tensors)):
                raise FloatingPointError("the loss or the weights became NaN or infinite")
            return result

        with self._as_divergence():
            return ranks.each(attempt)

    @contextmanager
    def _as_divergence(self) -> Iterator[None]:
        try:
            yield
        except (FloatingPointError, ValueError) as error:
            raise FloatingPointError(
                f"training stopped in epoch {len(self.history) + 1}: {error}. "
                "A lower trainer.learning_rate usually cures a NaN"
            ) from error


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


def make_trainer(recipe: Recipe, **options: Any) -> pl.Trainer:
    """Lightning's trainer for a recipe. Raises ValueError for options or a device that it cannot use."""
    if unknown := set(recipe.lightning) - set(inspect.signature(pl.Trainer).parameters):
        raise ValueError(f"unknown option 'trainer.{min(unknown)}'; --show prints the options in force")
    off = ("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar")
    options = dict.fromkeys(off, False) | recipe.lightning | {"strategy": "auto"} | options
    try:
        trainer = pl.Trainer(**options)
        if trainer.world_size > 1:
            # Some weights get no gradient. Looking for them also keeps DDP from regrouping its sums after
            # the first step, which a resumed run would do at another. No buffer changes in training.
            options["strategy"] = DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
            trainer = pl.Trainer(**options, use_distributed_sampler=False)
    except (MisconfigurationException, TypeError) as error:
        raise ValueError(f"Lightning cannot use the trainer settings: {error}") from error
    return trainer


def fit(
    training: Training,
    title: str,
    score_name: str,
    checkpoint: Path | None = None,
    loggers: Sequence[Logger] = (),
) -> None:
    """Train, showing progress on standard error, and leave the model on the training device in eval mode.

    Training goes on from `checkpoint` if that file exists, and keeps it up to date.
    """
    callbacks: list[pl.Callback] = []
    if ranks.rank() == 0:
        callbacks.append(Progress(title, score_name, training.history, sys.stderr))
    if checkpoint:
        callbacks.append(Checkpoints(checkpoint, training.recipe.checkpoint_seconds))
    trainer = make_trainer(
        training.recipe,
        max_epochs=training.epochs,
        callbacks=callbacks,
        logger=list(loggers) or False,
        plugins=[Storage()],
    )
    device = trainer.strategy.root_device

    # Compile the kernels before the clock starts, or the first run of a comparison would be charged for them.
    training.to(device).train()
    training.loss(move_data_to_device(training.batches.collate([0]), device)).backward()
    training.zero_grad()
    training.dev_score()

    is_resumed = checkpoint is not None and ranks.first(checkpoint.exists)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning.utilities._pytree")
            for message in _HARMLESS_WARNINGS:
                warnings.filterwarnings("ignore", message)
            trainer.fit(training, ckpt_path=checkpoint if is_resumed else None, weights_only=True)
    except (Stopped, SystemExit) as stop:
        if isinstance(stop, Stopped) or isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    if not training.history:
        raise ValueError("the trainer's limits on time or steps left no room for a single step")
    training.to(device).eval()
