"""A Hugging Face model as an encoder: one feature for each word, at any length."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pmmtorch.extras import require
from pmmtorch.nets.encoders import Encoder
from pmmtorch.nets.layers import State, as_rows
from pmmtorch.pretrained import PADDING, Pieces
from pmmtorch.vocabulary import Sentences

_PIECES_AT_ONCE = 8192
_PADDING_WORTH_A_CALL = 256
_MIN_WINDOW = 8


class PretrainedEncoder(Encoder):
    """Reads a sentence's pieces in windows that overlap by half, and gives each word one piece's state.

    With a bidirectional model that is its first piece, in the window where it is most central. With a causal
    one it is its last piece, in the window where it has the longest past. Make one with `fetch`.

    Attributes:
        learning_rate: the peak rate of this module's weights. The trainer's rate then serves the head alone.
    """

    look_back = math.inf
    vocabulary: Any

    def __init__(self, pieces: Pieces, options: dict[str, Any], network: Any = None) -> None:
        """Without a `network`, build the one that `pieces` describes, to be filled with saved weights."""
        nn.Module.__init__(self)
        self.vocabulary, self.dropout = pieces, options["dropout"]
        self.frozen, self.learning_rate = options["frozen"], options["learning_rate"]
        self.embed: Any = nn.Identity()  # Pieces mean little before their context is known.
        self.network: Any = _unfilled(pieces.config) if network is None else network
        self.network.requires_grad_(not self.frozen)
        if isinstance(getattr(self.network, "pooler", None), nn.Module):
            self.network.pooler.requires_grad_(False)  # It is never read, and DDP would wait for it.
        self.look_ahead = 0 if pieces.is_causal else math.inf
        self.output_size = self.network.config.hidden_size
        self.train()

    @classmethod
    def fetch(
        cls,
        sentences: Sentences,
        model: str = "",
        revision: str = "main",
        frozen: bool = False,
        learning_rate: float = 5e-5,
        window: int = 512,
        dropout: float = 0.1,
    ) -> PretrainedEncoder:
        """Load a model that the `transformers` library knows. No code from its repository is run.

        Args:
            sentences: the training corpus, whose word counts a converted model needs.
            model: a name on the Hugging Face Hub, or a folder.
            revision: a branch, tag or commit on the Hub.
            frozen: keep the model's weights as they are, and train the head alone.
            window: at most how many pieces the model reads at once; its own limit holds too.
            dropout: on the features. The model keeps its inner dropout unless it is frozen.
        """
        tokenizer, whole = _download(model, revision)
        network = _encoder_of(whole)
        marked = tokenizer.backend_tokenizer.encode("a")
        inner = [place for place, word in enumerate(marked.word_ids) if word is not None]
        prefix, suffix = marked.ids[: inner[0]], marked.ids[inner[-1] + 1 :]
        is_causal = _is_causal(network, marked.ids[inner[0]], model)
        suffix = [] if is_causal else suffix
        # RoBERTa and its kin spend two positions on padding. XLNet writes "no limit" as -1.
        positions = getattr(network.config, "max_position_embeddings", -1)
        limit = min(window, tokenizer.model_max_length, positions - 2 if positions > 0 else window)
        if limit < _MIN_WINDOW:
            raise ValueError(f"the window must hold at least {_MIN_WINDOW} pieces, got {limit}")
        pieces = Pieces(
            tokenizer=json.loads(tokenizer.backend_tokenizer.to_str()),
            config=json.loads(whole.config.to_json_string(use_diff=False)),
            prefix=prefix,
            suffix=suffix,
            unknown=tokenizer.unk_token_id or tokenizer.eos_token_id or 0,
            size=(limit - len(prefix) - len(suffix)) // 2 * 2,
            is_causal=is_causal,
            forms=dict(Counter(word for sentence in sentences for word in sentence).most_common()),
            num_sentences=sum(1 for sentence in sentences if len(sentence)),
        )
        return cls(pieces, {"frozen": frozen, "learning_rate": learning_rate, "dropout": dropout}, network)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.train(mode and not self.frozen)
        return self

    def describe(self, words: Sequence[str]) -> Tensor:
        return as_rows(self.vocabulary.rows(words), Pieces.WIDTH)

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """Each word's pieces `[B,T,WIDTH]` to its features `[B,T,output_size]`."""
        pieces = vectors.masked_fill(~mask.unsqueeze(2), PADDING)
        counts = (pieces != PADDING).sum(2)
        places = counts.cumsum(1) - (1 if self.vocabulary.is_causal else counts)
        return self._read(*_close_up(pieces.flatten(1)), places * mask)

    def advance(self, vectors: Tensor, state: State | None) -> tuple[Tensor, State]:
        """The state holds the pieces of the latest window, which is read again with each new word."""
        if not self.vocabulary.is_causal:
            return super().advance(vectors, state)
        size, stride = self.vocabulary.size, self.vocabulary.size // 2
        past = vectors.new_full((len(vectors), size), PADDING) if state is None else state[0]
        ids, lengths = _close_up(torch.cat([past, vectors.flatten(1)], 1))
        places = (past != PADDING).sum(1, keepdim=True) + (vectors != PADDING).sum(2).cumsum(1) - 1
        kept = (lengths // stride - 1).clamp(min=0) * stride + torch.arange(size, device=ids.device)
        return self._read(ids, lengths, places), (F.pad(ids, (0, size), value=PADDING).gather(1, kept),)

    def _read(self, ids: Tensor, lengths: Tensor, places: Tensor) -> Tensor:
        """The states `[B,T,D]` at `places` `[B,T]`, in rows of pieces `[B,N]` with `lengths` `[B,1]`."""
        if not torch.compiler.is_exporting() and not places.numel():
            return next(self.parameters()).new_zeros(*places.shape, self.output_size)
        size, stride, device = self.vocabulary.size, self.vocabulary.size // 2, ids.device
        last = (lengths - stride - 1).clamp(min=0) // stride  # each row's last window
        margin = stride if self.vocabulary.is_causal else stride // 2
        chosen = ((places - margin).clamp(min=0) // stride).minimum(last)

        # The windows of all rows form one batch.
        rows, numbers = (torch.arange(ids.shape[1] // stride + 1, device=device) <= last).nonzero().unbind(1)
        starts, width = numbers.unsqueeze(1) * stride, _as_size(lengths.max().clamp(min=2, max=size))
        torch._check(rows.shape[0] > 0)
        offsets = starts + torch.arange(width, device=device)
        inside = ids[rows.unsqueeze(1), offsets.clamp(max=ids.shape[1] - 1)]
        states = self._run(inside, (lengths[rows] - starts).clamp(min=1, max=size))

        windows = (last + 1).cumsum(0) - last - 1 + chosen
        index = windows * states.shape[1] + len(self.vocabulary.prefix) + places - chosen * stride
        return self._drop(F.embedding(index, states.flatten(0, 1)))

    def _run(self, inside: Tensor, lengths: Tensor) -> Tensor:
        """The network's states for windows `[N,W]` of `lengths` `[N,1]`, put between its special pieces."""
        prefix, suffix = self.vocabulary.prefix, self.vocabulary.suffix
        ids = F.pad(inside.clamp(min=0), (len(prefix), len(suffix)))
        places = torch.arange(ids.shape[1], device=ids.device)
        for place, piece in enumerate(prefix):
            ids = ids.masked_fill(places == place, piece)
        for place, piece in enumerate(suffix, len(prefix)):
            ids = ids.masked_fill(places == lengths + place, piece)
        attention = (places < lengths + len(prefix) + len(suffix)).long()
        if torch.compiler.is_exporting():
            return _states(self.network, ids, attention)
        sizes, order = attention.sum(1).sort(descending=True, stable=True)
        states = []
        for group, width in _groups(sizes.tolist()):
            found = _states(self.network, ids[order[group], :width], attention[order[group], :width])
            states.append(F.pad(found, (0, 0, 0, ids.shape[1] - width)))
        return torch.cat(states)[order.argsort()]


def _groups(sizes: list[int]) -> Iterator[tuple[slice, int]]:
    """Runs of falling sizes, with their widths. A run ends when full, or when padding would cost much."""
    first = 0
    for place, size in enumerate(sizes):
        width = sizes[first]
        is_full = place > first and (place - first + 1) * width > _PIECES_AT_ONCE
        if is_full or (size < 0.8 * width and (width - size) * (len(sizes) - place) > _PADDING_WORTH_A_CALL):
            yield slice(first, place), width
            first = place
    yield slice(first, None), sizes[first]


def _close_up(pieces: Tensor) -> tuple[Tensor, Tensor]:
    """Rows `[B,N]` with their padding moved to the right, and their lengths `[B,1]`."""
    is_piece = pieces != PADDING
    places = torch.arange(pieces.shape[1], device=pieces.device)
    order = places.where(is_piece, places + pieces.shape[1]).argsort(dim=1)
    return pieces.gather(1, order), is_piece.sum(1, keepdim=True)


def _as_size(count: Tensor) -> Any:
    """A number above 1, in a way that an exported graph computes again for each input."""
    size = count.item()
    torch._check(size > 1)  # Attention has another code path for one position.
    return size


def _states(network: Any, ids: Tensor, attention: Tensor) -> Tensor:
    return network(input_ids=ids, attention_mask=attention)[0]


@torch.no_grad()
def _is_causal(network: nn.Module, piece: int, model: str) -> bool:
    """Whether the first states ignore a later piece. No setting says so for every architecture."""
    inputs = [torch.tensor([[piece, piece, piece, last]]) for last in (piece, abs(piece - 1))]
    try:
        one, other = (_states(network.eval(), ids, torch.ones_like(ids))[0, :3] for ids in inputs)
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{model} cannot encode text alone: {error}") from error
    return torch.allclose(one, other, rtol=0, atol=1e-6)


def _download(model: str, revision: str) -> tuple[Any, Any]:
    if not model:
        raise ValueError("name the pretrained model, as in encoder.model=google-bert/bert-base-cased")
    transformers = require("transformers", "transformers")
    folder = Path(model).expanduser()
    if model.startswith((".", "/", "~")) and not folder.is_dir():
        raise ValueError(f"cannot load the pretrained model {model!r}: there is no such folder")
    source = str(folder) if folder.is_dir() else model
    options = {"revision": revision, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(source, **options).to_dict()
        if config.get("quantization_config"):
            raise ValueError("its weights are quantised; use the model that it was made from")
        settings = _settings(config)
        network = transformers.AutoModel.from_pretrained(
            source, config=settings, dtype=torch.float32, **options
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"cannot load the pretrained model {model!r}: {' '.join(str(error).split())}"
        ) from error
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError(f"{model} has no tokenizer.json, and other tokenizers cannot be saved with a tagger")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(f"{model} has no tokenizer files: save its tokenizer in the same folder")
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer, network


def _unfilled(config: dict[str, Any]) -> Any:
    transformers = require("transformers", "transformers")
    with require("transformers.initialization", "transformers").no_init_weights():
        return _encoder_of(transformers.AutoModel.from_config(_settings(config), trust_remote_code=False))


def _settings(config: dict[str, Any]) -> Any:
    return require("transformers", "transformers").AutoConfig.for_model(**_without_code(config))


def _without_code(config: Any) -> Any:
    """Drop the settings that name code to fetch: remote classes, and attention or expert kernels."""
    if not isinstance(config, dict):
        return config
    names_code = ("auto_map", "implementation", "quantization_config", "kernel_config")
    return {
        key: _without_code(value)
        for key, value in config.items()
        if not any(n in str(key) for n in names_code)
    }


def _encoder_of(network: Any) -> Any:
    """The first half of a model such as T5; any other model whole. Neither keeps a cache."""
    network.config.use_cache = False
    return network.get_encoder() if network.config.is_encoder_decoder else network
