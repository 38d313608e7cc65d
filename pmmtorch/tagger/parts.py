"""Heads and encoders by name, from the plain options that YAML files and model folders hold."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pmmtorch.heads import CRF, HMM, MEMM, PMC, PMM, Head
from pmmtorch.labels import Labels
from pmmtorch.nets import BiLSTMEncoder, Encoder, LSTMEncoder, WindowEncoder, WordModel
from pmmtorch.nets.static import VectorEncoder
from pmmtorch.nets.transformer import PretrainedEncoder
from pmmtorch.pretrained import Pieces, VectorVocabulary
from pmmtorch.tagger.decoding import DECODINGS, check_decoding
from pmmtorch.vocabulary import Sentences, Vocabulary

Options = dict[str, Any]

HEADS: dict[str, Callable[..., Head]] = {"crf": CRF, "memm": MEMM, "hmm": HMM, "pmc": PMC, "pmm": PMM}
ENCODERS: dict[str, Callable[..., Encoder]] = {
    "window": WindowEncoder,
    "lstm": LSTMEncoder,
    "bilstm": BiLSTMEncoder,
    "pretrained": PretrainedEncoder.fetch,
}
FEATURE_CRF = "feature_crf"  # A head by name only: it is a Tagger of its own.
DEFAULT_ENCODERS = {"crf": "bilstm", "memm": "lstm"}  # The other heads are generative by default.

_NOT_OPTIONS = {"scheme", "observation_model", "emission_network", "transition_network"}
_VECTOR_OPTIONS = ("vectors", "max_vectors")
_MAY_BE_ZERO = {
    "max_vectors",
    "order",
    "width",
    "look_ahead",
    "frequent_words",
    "suffixes",
    "context_words",
    "case_size",
    "dropout",
    "word_dropout",
}
_TAGGER_DEFAULTS = {"pmc": {"dropout": 0.2}, "pmm": {"dropout": 0.3}}


def resolve(head: Mapping | str, encoder: Mapping | str | None) -> tuple[Options, Options | None]:
    """Check the options and fill in every default, so that a saved model never depends on a later one."""
    name, options = _split("head", head, HEADS)
    if encoder is None:
        encoder = DEFAULT_ENCODERS.get(name)
    word_model = options.pop("word_model", None) if name not in DEFAULT_ENCODERS else None
    defaults, decoding = _TAGGER_DEFAULTS.get(name, {}), options.pop("decoding", None)
    head_options = {"name": name, **_complete(f"head {name}", HEADS[name], defaults | options)}
    if head_options["num_latent"] > 1:
        head_options["decoding"] = DECODINGS[0] if decoding is None else decoding
        check_decoding(head_options["decoding"])
    elif decoding is not None:
        check_decoding(decoding, has_latent_states=False)
    if encoder is None:
        if name == "pmc":  # Rare words then share their contexts, which makes tagging faster.
            word_model = {"reads_tags": False} | dict(word_model or {})
        return head_options | {"word_model": _complete("word model", WordModel.fit, word_model or {})}, None
    name, options = _split("encoder", encoder, ENCODERS)
    if name == "pretrained" and word_model is not None:  # Generative, with a language model as context.
        head_options["word_model"] = _complete("word model", WordModel.fit, word_model)
    vectors = {}
    if name != "pretrained" and "vectors" in options:
        given = {key: options.pop(key) for key in _VECTOR_OPTIONS if key in options}
        vectors = _complete(f"encoder {name}", VectorEncoder.read, given)
    return head_options, {"name": name, **_complete(f"encoder {name}", ENCODERS[name], options), **vectors}


def _split(role: str, choice: Mapping | str, known: Mapping[str, Any]) -> tuple[str, Options]:
    options = {"name": choice} if isinstance(choice, str) else dict(choice)
    name = options.pop("name", None)
    if name not in known:
        raise ValueError(f"unknown {role} {name!r}: choose one of {', '.join(known)}")
    return name, options


def _complete(owner: str, function: Callable, options: Mapping) -> Options:
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is not parameter.empty and name not in _NOT_OPTIONS | {"tag_lists"}
    }
    for name, value in options.items():
        if name not in defaults:
            raise ValueError(f"the {owner} has no option {name!r}; it has: {', '.join(defaults) or 'none'}")
        if isinstance(defaults[name], bool):
            if not isinstance(value, bool):
                raise ValueError(f"the option {name} of the {owner} must be true or false, got {value!r}")
        elif value != defaults[name] and not isinstance(defaults[name], str):
            _check_number(owner, name, value, whole=not isinstance(defaults[name], float))
    return defaults | {n: str(v) if isinstance(defaults[n], str) else v for n, v in options.items()}


def _check_number(owner: str, name: str, value: Any, whole: bool) -> None:
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    limit = 1 if name == "dropout" else float("inf")
    if not (is_number and (0 < value < limit or (value == 0 and name in _MAY_BE_ZERO))):
        kind = "a whole number" if whole else "a number"
        bounds = ("from 0" if name in _MAY_BE_ZERO else "above 0") + (" and below 1" if limit == 1 else "")
        raise ValueError(f"the option {name} of the {owner} must be {kind} {bounds}, got {value!r}")


def make_encoder(options: Options, vocabulary: Vocabulary) -> Encoder:
    name, arguments = _split("encoder", options, ENCODERS)
    return ENCODERS[name](vocabulary, **{k: v for k, v in arguments.items() if k not in _VECTOR_OPTIONS})


def new_encoder(options: Options, sentences: Sentences) -> Encoder:
    """An encoder for this corpus, with any pretrained weights read from where the options say."""
    name, arguments = _split("encoder", options, ENCODERS)
    if name == "pretrained":
        return PretrainedEncoder.fetch(sentences, **arguments)
    encoder = make_encoder(options, Vocabulary.fit(sentences))
    if "vectors" in options:
        return VectorEncoder.read(encoder, options["vectors"], options["max_vectors"])
    return encoder


def saved_encoder(options: Options, vocabulary: dict[str, Any]) -> Encoder:
    """The encoder that a model folder describes, still without its weights. It reads no other file."""
    if options["name"] == "pretrained":
        return PretrainedEncoder(Pieces(**vocabulary), options)
    if "vectors" in options:
        known = VectorVocabulary(**vocabulary)
        return VectorEncoder(make_encoder(options, known), known)
    return make_encoder(options, Vocabulary(**vocabulary))


def make_head(
    options: Options, labels: Labels, source: Encoder | WordModel, context_size: int | None = None
) -> Head:
    """The head on an encoder's features, or generative on a word model and features of `context_size`."""
    name, arguments = _split("head", options, HEADS)
    arguments = {key: value for key, value in arguments.items() if key not in ("word_model", "decoding")}
    if isinstance(source, WordModel):
        return HEADS[name](context_size, labels, observation_model=source, **arguments)
    return HEADS[name](source.output_size, labels, **arguments)
