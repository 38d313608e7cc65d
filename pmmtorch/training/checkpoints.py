"""Save the whole state of training between two steps, so that a resumed run equals an unbroken one."""

import io
import logging
import math
import signal
import threading
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import CheckpointIO

from pmmtorch.training import folder, ranks

FORMAT_VERSION = 1
_GO_ON, _SAVE, _SAVE_AND_STOP = range(3)

log = logging.getLogger(__name__)


class Stopped(BaseException):
    """Training stopped on a signal. Lightning would turn a `KeyboardInterrupt` into a silent exit."""


class Storage(CheckpointIO):
    """Atomic writes, and reads that run no code. Rank 0 does both, so machines need share no disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint | {"format_version": FORMAT_VERSION}, content)
        folder.write(Path(path), content.getbuffer())

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: Any = None
    ) -> dict[str, Any]:
        return ranks.first(lambda: _read(Path(path)))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


def _read(path: Path) -> dict[str, Any]:
    content = io.BytesIO(path.read_bytes())
    try:
        checkpoint = torch.load(content, map_location="cpu", weights_only=True)
        is_newer = checkpoint["format_version"] > FORMAT_VERSION
    except Exception as error:  # The errors of a damaged file share no narrower base.
        raise ValueError(f"{path} is damaged: delete it, and the run starts from its first step") from error
    if is_newer:
        raise ValueError(f"{path} was written by a newer pmmtorch: upgrade this one")
    return checkpoint


class Checkpoints(pl.Callback):
    """Saves every `seconds`, and before it stops on Ctrl-C or SIGTERM. A second Ctrl-C does not wait.

    It always saves just before a step's first batch: no gradient is then pending, and no epoch half closed.
    """

    def __init__(self, path: Path, seconds: float | None) -> None:
        self.path, self.seconds = path, math.inf if seconds is None else seconds
        self.signalled = False
        self.generators: list[torch.Tensor] = []

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.generators:
            torch.set_rng_state(self.generators[0])
            if module.device.type != "cpu":
                torch.get_device_module(module.device).set_rng_state(self.generators[1], module.device)
            log.info("Resuming in epoch %d, after step %d", trainer.current_epoch + 1, trainer.global_step)
        self.saved_at = time.monotonic()
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):  # Lightning puts the old handlers back.
                if signal.getsignal(number) != signal.SIG_IGN:
                    signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: Any) -> None:
        if self.signalled and number == signal.SIGINT:
            raise Stopped
        self.signalled = True

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, batch: Any, index: int) -> None:
        if index % trainer.accumulate_grad_batches:
            return
        is_due = time.monotonic() - self.saved_at >= self.seconds
        action = ranks.highest(
            _SAVE_AND_STOP if self.signalled else _SAVE if is_due else _GO_ON, module.device
        )
        if action != _GO_ON:
            self.states = ranks.gather(_generators(module.device))
            trainer.save_checkpoint(self.path, weights_only=False)  # False here means: with the optimiser
            self.saved_at = time.monotonic()
        if action == _SAVE_AND_STOP:
            raise Stopped

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if ranks.highest(self.signalled, module.device):
            raise Stopped

    def state_dict(self) -> dict[str, Any]:
        return {"generators": self.states}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.generators = state_dict["generators"][ranks.rank()]


def _generators(device: torch.device) -> list[torch.Tensor]:
    own = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return [torch.get_rng_state(), *own]
