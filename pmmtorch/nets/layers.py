"""Small layers that heads, encoders and observation models share."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pmmtorch.scan.backends import is_transformed
from pmmtorch.vocabulary import Lexicon, Vocabulary

MAX_PAIRED_TAGS = 1024

State = tuple[Tensor, ...]
"""What a causal network carries from one call to the next. Every tensor has the batch first."""


def check_pairs(size: int) -> None:
    """Refuse, before memory runs out, a network with outputs for every pair of that many tags."""
    if size > MAX_PAIRED_TAGS:
        raise ValueError(
            f"a head that computes transitions at each position takes fewer than {MAX_PAIRED_TAGS} "
            "labels: check that these are the labels you meant, or use an HMM or a plain CRF"
        )


def widen(scores: Tensor) -> Tensor:
    """Half precision to float32; float32 and float64 as they are."""
    return scores if scores.dtype.itemsize >= 4 else scores.float()


def without_autocast(like: Tensor) -> AbstractContextManager:
    kind = like.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


def _is_plain_cpu(values: Tensor) -> bool:
    """Whether these are float32 values on the CPU, outside any compiler, tracer or transform."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or is_transformed():
        return False
    return values.is_cpu and values.dtype == torch.float32


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. A large one at inference goes to oneDNN, which on AMD cores is twice as fast as MKL.

    In training, the copies that its gradients would need cost as much as that saves.
    """
    if (
        torch.is_grad_enabled()
        or not _is_plain_cpu(inputs)
        or inputs.numel() * len(weight) < 10**7
        or weight.dtype != inputs.dtype
        or torch.is_autocast_enabled("cpu")
        or not torch.backends.mkldnn.is_available()
    ):
        return F.linear(inputs, weight, bias)
    rows = inputs.flatten(0, -2).to_mkldnn()
    return F.linear(rows, weight.contiguous(), bias).to_dense().unflatten(0, inputs.shape[:-1])


def as_rows(rows: list[list[int]], columns: int) -> Tensor:
    return torch.from_numpy(np.array(rows, dtype=np.int64).reshape(len(rows), columns))


class RowTable:
    """Words to rows of ids `[U,F]`. It keeps the rows of known words, and works out the others each time."""

    def __init__(self, vocabulary: Lexicon | Vocabulary) -> None:
        self.vocabulary, self.layout = vocabulary, f"{vocabulary.COLUMNS}q"
        self.known: dict[str, bytes] = {}

    def __call__(self, words: Sequence[str]) -> Tensor:
        known = self.known
        rows = bytearray().join([type(word) is str and known.get(word) or self._row(word) for word in words])
        return torch.from_numpy(np.frombuffer(rows, np.int64).reshape(len(words), self.vocabulary.COLUMNS))

    def _row(self, word: str) -> bytes:
        ids = self.vocabulary.describe(word)
        row = struct.pack(self.layout, *ids)
        if ids[0] and len(self.known) < 3 * len(self.vocabulary.words):
            self.known[word] = row
        return row


def take(values: Tensor, index: Tensor) -> Tensor:
    """`values[b, index[b, t]]`, for values `[B,S,D]` and index `[B,T]`."""
    offsets = torch.arange(index.shape[0], device=index.device)[:, None] * values.shape[1]
    return F.embedding(index + offsets, values.flatten(0, 1))


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    """`F.dropout`. On the CPU its random numbers cost more than a layer, so each serves four values."""
    if not (training and rate):
        return values
    if not _is_plain_cpu(values):
        return F.dropout(values, rate)
    count = values.numel()
    draws = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    dropped = min(round(rate * 2**16), 2**16 - 1)
    kept = draws[:count].view(values.shape).float().ge_(dropped - 2**15)
    return values * kept.mul_(2**16 / (2**16 - dropped))


class Table(nn.Embedding):
    """A learned array of any shape in `weight`, zero at first.

    It is an `nn.Embedding` because libraries that build a model without memory and then initialise it, as
    `transformers` does, know the standard layers only: a bare parameter would be left uninitialised.
    """

    def __init__(self, *shape: int) -> None:
        super().__init__(1, 1)
        self.num_embeddings, self.embedding_dim = shape[0], shape[-1]
        self.weight = nn.Parameter(torch.zeros(shape))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))


def embedding(count: int, size: int, scale: float = 0.1) -> nn.Embedding:
    """An embedding that starts small, so that rarely updated rows add little noise."""
    layer = nn.Embedding(count, size)
    nn.init.normal_(layer.weight, std=scale)
    return layer


class TransitionNetwork(nn.Module):
    """Inputs `[B,T,input_size]` to scores `[B,T,rows,columns]`, indexed `[from, to]`.

    A term shared by all rows lets rare moves learn from common ones. It is added to the weights, not to the
    scores, so the large output is written once. With `hidden_size` there is a hidden layer.
    """

    def __init__(self, input_size: int, rows: int, columns: int, hidden_size: int | None = None) -> None:
        super().__init__()
        check_pairs(columns)
        self.shape = (rows, columns)
        self.hidden = None if hidden_size is None else nn.Linear(input_size, hidden_size)
        self.pair = nn.Linear(hidden_size or input_size, rows * columns)
        self.column = nn.Linear(hidden_size or input_size, columns, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.hidden is not None:
            inputs = F.gelu(self.hidden(inputs))
        pair = self.pair
        if inputs.shape[-2] == 1:  # In a stream the output is smaller than the weights.
            return pair(inputs).unflatten(-1, self.shape) + self.column(inputs).unsqueeze(-2)
        weight = (pair.weight.unflatten(0, self.shape) + self.column.weight).flatten(0, 1)
        return linear(inputs, weight, pair.bias).unflatten(-1, self.shape)


class PairSoftmax(nn.Module):
    """A law `q(symbol | previous tag, tag, context)` with logits `table[previous, tag] + network(context)`.

    As the logits add, all K² normalisers are one matrix product. Row K of `previous` is the sentence start.
    Without a context (`context_size=None`) the law is `q(symbol | tag)`. With `per_tag`, the network gives
    each tag its own logits, which is more general and K times as large.
    """

    LIMIT = 20.0  # Both terms are clamped to this, so that their exponentials multiply safely in float32.

    def __init__(
        self, num_tags: int, num_symbols: int, context_size: int | None, per_tag: bool = False, rank: int = 32
    ) -> None:
        super().__init__()
        self.num_tags, self.per_tag = num_tags, per_tag
        self.base = embedding(num_symbols, num_tags)
        self.context = None
        if context_size is not None:
            check_pairs(num_tags)
            self.context = nn.Linear(context_size, num_symbols * (num_tags if per_tag else 1), bias=False)
            self.pairs = embedding((num_tags + 1) * num_tags, rank)
            self.symbols = embedding(num_symbols, rank)

    def tables(self) -> tuple[Tensor, ...]:
        """What depends on the weights alone, to be computed once for many calls."""
        base = widen(self.base.weight)
        if self.context is None:
            return (base.log_softmax(0),)
        pairs = widen(self.symbols.weight @ self.pairs.weight.T).unflatten(1, (-1, self.num_tags))
        logits = (pairs + base[:, None]).flatten(1).clamp(-self.LIMIT, self.LIMIT)
        return logits, logits.exp()

    def forward(self, symbols: Tensor, context: Tensor | None, tables: tuple[Tensor, ...]) -> Tensor:
        """Log-probabilities `[B,T,K+1,K]`, or `[B,T,K]` without a context. The inputs broadcast."""
        scores = F.embedding(symbols, tables[0])
        if self.context is None:
            return scores
        logits, log_totals = self.normalise(context, tables)
        index = symbols[..., None, None].expand(*symbols.shape, logits.shape[-2], 1)
        chosen = logits.expand(*symbols.shape, -1, -1).gather(-1, index).mT
        return scores.unflatten(-1, (-1, self.num_tags)) + chosen - log_totals

    def normalise(self, context: Any, tables: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """A context's logits `[..., 1 or K, symbols]`, and the log-normalisers `[..., K+1, K]`."""
        network: Any = self.context
        logits = widen(linear(context, network.weight)).clamp_(-self.LIMIT, self.LIMIT)
        logits = logits.unflatten(-1, (self.num_tags if self.per_tag else 1, -1))
        with without_autocast(logits):
            if self.per_tag:
                table = tables[1].unflatten(1, (-1, self.num_tags))
                totals = torch.einsum("...jc,cij->...ij", logits.exp(), table)
            else:
                totals = linear(logits.exp(), tables[1].T).view(
                    *logits.shape[:-2], self.num_tags + 1, self.num_tags
                )
        return logits, totals.log()
