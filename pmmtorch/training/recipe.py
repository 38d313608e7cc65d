"""The `trainer` settings, checked: optimiser, schedule and stopping rule."""

import math
from dataclasses import dataclass, fields
from typing import Any

from pmmtorch.training.settings import require_number

_MAX_STRETCH = 10  # at most how far a small corpus multiplies default_epochs and weight_decay
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
_NOT_OFFERED = ("callbacks", "plugins", "enable_checkpointing", "use_distributed_sampler")


def _stretch(factor: float) -> float:
    return min(max(factor, 1), _MAX_STRETCH)


@dataclass(frozen=True)
class Recipe:
    """`configs/trainer/default.yaml` describes each field. `lightning` holds the keys meant for `Trainer`."""

    batch_size: int
    learning_rate: float
    warmup: float
    betas: list[float]
    weight_decay: float
    decay_steps: int
    max_epochs: int | None
    default_epochs: int
    min_steps: int
    patience: int
    threads: int
    checkpoint_seconds: float | None
    logger: Any
    lightning: dict[str, Any]

    @classmethod
    def from_config(cls, trainer: dict[str, Any]) -> "Recipe":
        own = {field.name for field in fields(cls)} - {"lightning"}
        rest = {key: value for key, value in trainer.items() if key not in own and key != "name"}
        return cls(**{key: trainer.get(key) for key in own}, lightning=rest)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        counts = {"batch_size": 1, "default_epochs": 1, "patience": 1, "threads": 1}
        counts |= {"min_steps": 0, "decay_steps": 0}
        for name, least in (counts if self.max_epochs is None else counts | {"max_epochs": 1}).items():
            require_number(f"trainer.{name}", getattr(self, name), least, whole=True)
        for name in ("learning_rate", "warmup", "weight_decay"):
            require_number(f"trainer.{name}", getattr(self, name), 0)
        betas = self.betas if isinstance(self.betas, list) else []
        if len(betas) != 2 or not all(isinstance(beta, float) and 0 <= beta < 1 for beta in betas):
            raise ValueError(f"trainer.betas must be two fractions such as [0.9,0.99], got {self.betas!r}")
        if self.checkpoint_seconds is not None:
            require_number("trainer.checkpoint_seconds", self.checkpoint_seconds, 0)
        for name in ("accumulate_grad_batches", "num_nodes", "log_every_n_steps"):
            require_number(f"trainer.{name}", self.lightning.get(name, 1), 1, whole=True)
        if (precision := self.lightning.get("precision", 32)) not in (32, *_PRECISIONS):
            raise ValueError(f"trainer.precision must be one of {', '.join(_PRECISIONS)}, got {precision!r}")
        if self.lightning.get("strategy", "auto") not in ("auto", "ddp"):
            raise ValueError("trainer.strategy must be auto or ddp: several devices always train by DDP")
        if taken := [name for name in _NOT_OFFERED if name in self.lightning]:
            raise ValueError(f"trainer.{taken[0]} cannot be set: pmmtorch sets it, so that a run can resume")

    @property
    def accumulation(self) -> int:
        """How many batches make one step on each device."""
        return self.lightning.get("accumulate_grad_batches", 1)

    def plan(self, steps_per_epoch: int) -> tuple[int, int]:
        """The planned epochs and the patience. A small corpus gets more of both, to reach `min_steps`."""
        if self.max_epochs is not None:
            return self.max_epochs, self.patience
        stretch = _stretch(self.min_steps / (steps_per_epoch * self.default_epochs))
        return math.ceil(self.default_epochs * stretch), math.ceil(self.patience * stretch)

    def with_rates(self, group: dict[str, Any], steps_per_epoch: int) -> dict[str, Any]:
        """One of `Tagger.parameter_groups`, with its "lr" and "weight_decay"."""
        decay = self.weight_decay * _stretch(self.decay_steps / steps_per_epoch)
        return {
            "params": group["params"],
            "lr": group.get("lr", self.learning_rate * group.get("lr_scale", 1)),
            "weight_decay": decay * group.get("decay_scale", 1),
        }

    def rate_factor(self, step: int, steps: int) -> float:
        """The share of `learning_rate` used at `step`, counted from 0, of `steps`."""
        rising = max(self.warmup * steps, 1)
        return min((step + 1) / rising, (steps - step) / max(steps - rising + 1, 1), 1.0)
