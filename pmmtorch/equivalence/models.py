"""Generative models of a fixed length on a finite alphabet, with every law written out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pmmtorch.chain import Chain
from pmmtorch.equivalence import tables


class TablePMM:
    """A partially Markov model, `q(x, y) = Π q(x_n, y_n | x_{n-1}, y_{1:n-1})`, in float64.

    Args:
        steps: the log of each factor. The n-th, from 1, has the axes `(x_{n-1}, x_n, y_1, ..., y_n)`,
            with size 1 along what it does not read. So the first is `[1,K,V]`, and a PMC's fourth is
            `[K,K,1,1,V,V]`.
    """

    def __init__(self, steps: Sequence[Any]) -> None:
        self.steps: list[Tensor] = []
        for n, given in enumerate(steps):
            step, atol = tables.read_logs(f"step {n + 1}", given, positive=False)
            if n == 0 and step.dim() != 3:
                raise ValueError(f"step 1 must have shape [1,K,V], got {list(step.shape)}")
            _, tags, symbols = (self.steps[0] if n else step).shape
            full = [tags if n else 1, tags] + [symbols] * (n + 1)
            tables.require_shape(f"step {n + 1}", step, full, outcomes=(1, -1))
            tables.require_normalised(f"step {n + 1}", step, (1, -1), "its tag and symbol", atol)
            self.steps.append(step - step.logsumexp((1, -1), keepdim=True))
        if not self.steps:
            raise ValueError("a model needs at least one step")
        self.length, (_, self.num_tags, self.num_symbols) = len(self.steps), self.steps[0].shape

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(tags={self.num_tags}, symbols={self.num_symbols}, length={self.length})"
        )

    def log_joint(self) -> Tensor:
        """`log q(x, y)`, shaped `[K]*N + [V]*N`."""
        tables.require_enumerable(self.num_tags, self.num_symbols, self.length)
        return tables.add_steps([tables.pad(step, self.length + 2) for step in self.steps])

    def log_marginal(self) -> Tensor:
        """`log q(y)`, shaped `[V]*N`."""
        return self.log_joint().logsumexp(tuple(range(self.length)))

    def log_posterior(self) -> Tensor:
        """The way back to a CRF: the table of `log q(x | y)`."""
        marginal = self.log_marginal()
        if marginal.min() == -math.inf:
            symbols = marginal.isneginf().nonzero()[0].tolist()
            raise ValueError(f"the symbols {symbols} have probability 0, so they have no posterior")
        return self.log_joint() - marginal

    def observation_laws(self) -> list[Tensor]:
        """`log q(y_n | x_{n-1}, y_{1:n-1})` for each n: the steps, with `x_n` summed out."""
        return [step.logsumexp(1) for step in self.steps]

    def chain(self, observations: Any) -> Chain:
        """The posterior of symbols `[B,N]` as a CRF, without enumeration. Its log-partition is `log q(y)`."""
        y = torch.as_tensor(observations, device=self.steps[0].device)
        if y.shape[1:] != (self.length,) or y.is_floating_point():
            raise ValueError(
                f"observations must be integers [B,{self.length}], got {y.dtype} {list(y.shape)}"
            )
        if ((y < 0) | (y >= self.num_symbols)).any():
            raise ValueError(f"observations must lie between 0 and {self.num_symbols - 1}")
        size, moves = self.num_tags, []
        for step in self.steps:
            index: Any = [y[:, m].long() % count for m, count in enumerate(step.shape[2:])]
            moves.append(step[slice(None), slice(None), *index].expand(size, size, -1).permute(2, 0, 1))
        return Chain(moves[0].new_zeros(*y.shape, size), torch.stack(moves, 1), moves[0][:, 0])


class TableHMM(TablePMM):
    """A hidden Markov model whose laws may vary with the position. All three arguments are logarithms.

    Args:
        start: `[K]`, `q(x_1)`.
        transitions: `[N-1,K,K]`, `q(x_n | x_{n-1})`, indexed `[from, to]`.
        emissions: `[N,K,V]`, `q(y_n | x_n)`.
    """

    def __init__(self, start: Any, transitions: Any, emissions: Any) -> None:
        laws = [tables.as_tensor(law) for law in (start, transitions, emissions)]
        start, transitions, emissions = laws
        length, size = emissions.shape[:2] if emissions.dim() == 3 else (0, 0)
        if start.shape != (size,) or transitions.shape != (length - 1, size, size):
            raise ValueError(
                "start, transitions and emissions must have shapes [K], [N-1,K,K] and [N,K,V], got "
                + ", ".join(str(list(law.shape)) for law in laws)
            )
        for name, law in zip(("start", "transitions", "emissions"), laws, strict=True):
            if law.numel():
                values, atol = tables.read_logs(name, law, positive=False)
                tables.require_normalised(name, values, (-1,), "a row", atol)
        self.start, self.transitions, self.emissions = (law.double().log_softmax(-1) for law in laws)
        steps = [
            moves[:, :, None] + emitted
            for moves, emitted in zip([self.start[None], *self.transitions], self.emissions, strict=True)
        ]
        super().__init__([step.reshape(*step.shape[:2], *[1] * n, -1) for n, step in enumerate(steps)])
