"""Helpers for putting a head on your own encoder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from pmmtorch.chain import Chain, LatentChain, SemiMarkovChain


def word_mask(word_ids: Tensor | Sequence[Sequence[int | None]] | Sequence[int | None]) -> Tensor:
    """True at each word's first piece: one mask for both the loss and decoding.

    Args:
        word_ids: for each row, the word that each piece belongs to, as a tokenizer's `word_ids(row)` gives
            them; None or a negative number marks special pieces and padding. Short rows are padded.
            A single row `[T]` gives a mask `[T]`.
    """
    if not isinstance(word_ids, Tensor):
        rows: Any = word_ids
        if len(rows) and not isinstance(rows[0], Sized):
            return word_mask([rows])[0]
        length = max(map(len, rows), default=0)
        padded = [[-1 if word is None else word for word in row] + [-1] * (length - len(row)) for row in rows]
        word_ids = torch.tensor(padded, dtype=torch.int64).reshape(len(rows), length)
    previous = nn.functional.pad(word_ids, (1, 0), value=-1)[..., :-1]
    return (word_ids >= 0) & (word_ids != previous)


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Run without gradients, and a module in eval mode; then put each of its parts back as it was."""
    training = [part for part in model.modules() if part.training] if isinstance(model, nn.Module) else []
    try:
        for part in training:
            part.training = False
        with torch.no_grad():
            yield
    finally:
        for part in training:
            part.training = True


def check_causal(
    encoder: Callable[[Tensor], Any], inputs: Tensor, look_ahead: int = 0, atol: float = 1e-5
) -> bool:
    """Test that output `t` of an encoder ignores the inputs after `t + look_ahead`.

    A generative head on features that have seen the future has an excellent loss and no meaning. This changes
    the future at each position and compares the outputs before it, so a pass is evidence, not proof.

    Args:
        encoder: maps `inputs` to `[B,T,...]`, to a tuple or mapping that starts with that, or to a `Chain`,
            whose filter is compared. A module is run in eval mode.
        inputs: a typical batch `[B,T,...]` of ids or vectors.

    Returns:
        True. If the encoder reads too far, it raises ValueError, naming the positions.
    """
    if inputs.dim() < 2 or inputs.shape[1] < look_ahead + 2:
        raise ValueError(f"inputs must be [B,T,...] with T >= {look_ahead + 2}, got {list(inputs.shape)}")

    def run(batch: Tensor) -> Tensor:
        result = encoder(batch)
        if isinstance(result, Chain | LatentChain | SemiMarkovChain):
            return result.filtered()
        if isinstance(result, Mapping):
            return next(iter(result.values()))
        return result if isinstance(result, Tensor) else result[0]

    other = _other_inputs(inputs)
    with evaluating(encoder):
        expected = run(inputs)
        if expected.shape[:2] != inputs.shape[:2]:
            raise ValueError(f"the encoder must return [B,T,...], got {list(expected.shape)}")
        if not torch.allclose(run(inputs), expected, rtol=0, atol=atol):
            raise ValueError("the encoder gives NaN, or two answers for one input: turn its dropout off")
        for cut in range(look_ahead + 1, inputs.shape[1]):
            outputs = run(torch.cat([inputs[:, :cut], other[:, cut:]], 1))
            settled = slice(0, cut - look_ahead)
            moved = ~torch.isclose(outputs[:, settled], expected[:, settled], rtol=0, atol=atol)
            if moved.any():
                raise ValueError(
                    f"the encoder sees the future: its output at position {int(moved.nonzero()[:, 1].min())} "
                    f"changed with the inputs from position {cut} on"
                )
    return True


def _other_inputs(inputs: Tensor) -> Tensor:
    """Valid inputs that differ at every position."""
    if inputs.is_floating_point():
        noise = torch.randn(inputs.shape, generator=torch.Generator().manual_seed(0))
        return inputs + noise.to(inputs) * inputs.abs().mean().clamp(min=1)
    values, index = inputs.flatten(0, 1).unique(dim=0, return_inverse=True)
    if len(values) < 2:
        raise ValueError("inputs must hold at least two different ids, so that the future can be changed")
    return values[(index + 1) % len(values)].reshape(inputs.shape)
