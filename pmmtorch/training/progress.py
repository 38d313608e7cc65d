"""Show how training goes: a bar on a terminal, else one line for each epoch."""

from typing import Any, TextIO

import pytorch_lightning as pl
import rich.console
import rich.progress


class Progress(pl.Callback):
    """One bar for the whole run, which costs a step far less than Lightning's own bars do."""

    def __init__(self, title: str, score_name: str, history: list[dict[str, float]], file: TextIO) -> None:
        self.title, self.score_name, self.history, self.file = title, score_name, history, file
        self.bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.fields[status]}", markup=False),
            console=rich.console.Console(file=file),
            refresh_per_second=4,
            disable=not file.isatty(),
        )

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.task = self.bar.add_task(self.title, total=trainer.estimated_stepping_batches, status="")
        self.bar.start()

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        self.bar.update(self.task, completed=trainer.global_step)

    def on_train_epoch_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._show_last_epoch()

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._show_last_epoch()
        self.bar.update(self.task, total=trainer.global_step)
        self._close()

    def on_exception(self, trainer: pl.Trainer, module: pl.LightningModule, exception: BaseException) -> None:
        self._close()

    def _show_last_epoch(self) -> None:
        if not self.history:
            return
        row = self.history[-1]
        status = f"epoch {row['epoch']}  loss {row['loss']:.3f}  {self.score_name} {row['dev_score']:.4f}"
        self.bar.update(self.task, status=status)
        if self.bar.disable:
            print(f"{self.title}: {status}  {row['seconds']:.0f} s", file=self.file, flush=True)

    def _close(self) -> None:
        if not self.bar.disable:
            self.bar.stop()
