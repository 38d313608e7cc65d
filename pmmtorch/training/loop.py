"""Fit a tagger with Lightning: batches by length, AdamW, and early stopping on a development score."""

import copy
import inspect
import random
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import move_data_to_device
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import Tensor, nn

from pmmtorch.data.batching import length_batches
from pmmtorch.training.progress import Progress
from pmmtorch.training.recipe import Recipe

_STEPS_BETWEEN_GPU_CHECKS = 50  # reading the loss makes the host wait for the device


class Batches:
    """Training batches, regrouped and reshuffled on every pass. `collate` builds one from indices."""

    def __init__(
        self, lengths: Sequence[int], collate: Callable[[list[int]], Any], batch_size: int, seed: int
    ) -> None:
        self.lengths, self.collate, self.words = lengths, collate, batch_size * sum(lengths) // len(lengths)
        self.rng = random.Random(seed)
        self.count = len(length_batches(lengths, self.words, self.rng))

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that a pass that Lightning opens but never reads leaves the seed's sequence alone.
        for indices in length_batches(self.lengths, self.words, self.rng):
            yield self.collate(indices)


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
        self.epochs, self.patience = recipe.plan(len(batches))
        self.history: list[dict[str, float]] = []
        self.best_epoch = 0

    def configure_optimizers(self) -> Any:
        recipe, steps = self.recipe, int(self.trainer.estimated_stepping_batches)
        optimizer = torch.optim.AdamW(
            getattr(self.model, "parameter_groups", self.model.parameters)(),
            lr=recipe.learning_rate,
            betas=(recipe.betas[0], recipe.betas[1]),
            weight_decay=recipe.weight_decay,
            fused="mixed" not in self.trainer.precision,  # under autocast, Lightning cannot clip a fused one
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: recipe.rate_factor(step, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def train_dataloader(self) -> Batches:
        return self.batches

    def on_train_start(self) -> None:
        self.started = time.perf_counter()

    def on_train_epoch_start(self) -> None:
        self.loss_sum, self.steps = torch.zeros((), device=self.device), 0

    def training_step(self, batch: Any, index: int) -> Tensor:
        loss = self.loss(batch)
        self.loss_sum += loss.detach()
        self.steps += 1
        if self.device.type == "cpu" or index % _STEPS_BETWEEN_GPU_CHECKS == 0:
            self._stop_unless_finite(self.loss_sum)
        return loss

    def on_train_epoch_end(self) -> None:
        self._stop_unless_finite(self.loss_sum, *self.model.parameters())
        epoch, score = self.current_epoch + 1, self.dev_score()
        if not self.history or score >= self.history[self.best_epoch - 1]["dev_score"]:
            self.best_epoch, self.best_state = epoch, copy.deepcopy(self.model.state_dict())
        loss, seconds = self.loss_sum.item() / self.steps, time.perf_counter() - self.started
        self.history.append({"epoch": epoch, "loss": loss, "dev_score": score, "seconds": seconds})

        # A tie keeps the later weights, but does not renew the patience; an F1 still at 0 does not use it up.
        scores = [row["dev_score"] for row in self.history]
        if max(scores) != 0 and epoch - 1 - scores.index(max(scores)) >= self.patience:
            self.trainer.should_stop = True

    def on_train_end(self) -> None:
        if self.history:
            self.model.load_state_dict(self.best_state)

    def _stop_unless_finite(self, *tensors: Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise FloatingPointError("the loss or the weights became NaN or infinite")


def make_trainer(recipe: Recipe, **options: Any) -> pl.Trainer:
    """Lightning's trainer for a recipe. Raises ValueError for options or a device that it cannot use."""
    if unknown := set(recipe.lightning) - set(inspect.signature(pl.Trainer).parameters):
        raise ValueError(f"unknown option 'trainer.{min(unknown)}'; --show prints the options in force")
    off = ("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar")
    options = dict.fromkeys(off, False) | recipe.lightning | options
    try:
        trainer = pl.Trainer(**options)
    except (MisconfigurationException, TypeError) as error:
        raise ValueError(f"Lightning cannot use the trainer settings: {error}") from error
    if trainer.world_size > 1:
        raise ValueError("training runs on one device: set trainer.devices=1, or name one, as in [2]")
    return trainer


def fit(training: Training, title: str, score_name: str) -> None:
    """Train, showing progress on standard error, and leave the model on the training device in eval mode."""
    progress = Progress(title, score_name, training.history, sys.stderr)
    trainer = make_trainer(training.recipe, max_epochs=training.epochs, callbacks=[progress])
    device = trainer.strategy.root_device

    # Compile the kernels before the clock starts, or the first run of a comparison would be charged for them.
    training.to(device).train()
    training.loss(move_data_to_device(training.batches.collate([0]), device)).backward()
    training.zero_grad()
    training.dev_score()

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning.utilities._pytree")
            warnings.filterwarnings("ignore", "Found .* in eval mode")  # a frozen pretrained encoder
            trainer.fit(training)
    except (FloatingPointError, ValueError) as error:
        raise FloatingPointError(
            f"training stopped in epoch {len(training.history) + 1}: {error}. "
            "A lower trainer.learning_rate usually cures a NaN"
        ) from error
    if not training.history:
        raise ValueError("the trainer's limits on time or steps left no room for a single step")
    training.to(device).eval()
