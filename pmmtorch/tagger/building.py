"""Choose the kind of tagger that some options, or a model folder, describe."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from pmmtorch.data.records import with_unknowns
from pmmtorch.labels import Labels, tag_names
from pmmtorch.nets import WordModel
from pmmtorch.tagger import parts
from pmmtorch.tagger.converted import ConvertedTagger
from pmmtorch.tagger.direct import TableTagger, VectorTagger
from pmmtorch.tagger.informed import InformedTagger
from pmmtorch.tagger.tagger import Tagger, TagLists
from pmmtorch.vectors import as_sequences
from pmmtorch.vocabulary import Sentences, check_sentences


def build(
    sentences: Any,
    tag_lists: TagLists | None,
    head: Mapping | str,
    encoder: Mapping | str | None,
    scheme: str | None,
    metadata: Mapping | None,
    names: int | Sequence[str] | None,
    reads_vectors: bool,
) -> Tagger:
    """See `Tagger.build`."""
    tag_lists = None if tag_lists is None else list(tag_lists)
    if reads_vectors:
        sentences = as_sequences(sentences, tag_lists=tag_lists)
    else:
        check_sentences(sentences := list(sentences), tag_lists)
        if tag_lists and names is None:
            tag_lists = with_unknowns(tag_lists)
    tag_lists = tag_lists or [[None] * len(sentence) for sentence in sentences]
    labels, chosen = _labels(tag_lists, names, scheme), {"name": head} if isinstance(head, str) else head
    if reads_vectors:
        return VectorTagger.untrained(sentences, tag_lists, labels, chosen, encoder, metadata)
    if "gaussian" in chosen:
        raise ValueError("gaussian holds the options of a law on vectors, but these are words")
    if "table" in chosen:
        return TableTagger.untrained(sentences, labels, chosen, encoder, metadata)
    if chosen.get("name") == parts.FEATURE_CRF:
        from pmmtorch.tagger.features.model import FeatureTagger

        if any(isinstance(tag, set | frozenset) for tags in tag_lists for tag in tags):
            raise ValueError(f"{parts.FEATURE_CRF} takes unknown tags, but no sets of allowed tags")
        return FeatureTagger.untrained(sentences, labels, chosen, encoder, metadata)
    tagger = _on_words(sentences, tag_lists, labels, *parts.resolve(head, encoder), metadata)
    if tagger.is_generative and tagger.head.max_duration is not None:
        tagger.head.durations.count(_runs(tag_lists, labels))
    return tagger


def _runs(tag_lists: TagLists, labels: Labels) -> Iterator[tuple[int, int]]:
    """The tag and length of each run in the wholly labelled sentences."""
    for tags in tag_lists:
        if all(isinstance(tag, str) for tag in tags):
            yield from ((tag, len(list(run))) for tag, run in groupby(labels.to_ids(tags)))


def _labels(tag_lists: TagLists, names: int | Sequence[str] | None, scheme: str | None) -> Labels:
    found = tag_names(tag_lists)
    if not found and names is None:
        raise ValueError("cannot build a tagger: no word of the corpus has a tag, and labels= is not given")
    if wrong := [name for name in found if not isinstance(name, str)]:
        raise ValueError(f"tags must be strings, got {wrong[0]!r}")
    labels = Labels(sorted(found) if names is None else names, scheme)
    labels.to_ids(sorted(found))  # Refuses a tag that the given labels lack.
    return labels


def _on_words(
    sentences: Sentences,
    tag_lists: TagLists,
    labels: Labels,
    head: parts.Options,
    encoder: parts.Options | None,
    metadata: Mapping | None,
) -> Tagger:
    config = {"head": head, "encoder": encoder}
    if encoder is None:
        words = WordModel.fit(sentences, tag_lists, **head["word_model"])
        return Tagger(parts.make_head(head, labels, words), None, config, metadata)
    source = parts.new_encoder(encoder, sentences)
    if "word_model" in head:
        words = WordModel.fit(sentences, tag_lists, **head["word_model"])
        return InformedTagger(words, source, labels, config, metadata)
    return Tagger(parts.make_head(head, labels, source), source, config, metadata)


def restore(description: dict[str, Any], vocabulary: dict[str, Any]) -> Tagger:
    """The tagger that a folder describes, still without its weights."""
    head, encoder, metadata = description["head"], description["encoder"], description["metadata"]
    labels, config = Labels(description["labels"], description["scheme"]), {"head": head, "encoder": encoder}
    if vocabulary.keys() == {"vector_size"}:  # A vocabulary of static word vectors has that key too.
        return VectorTagger(vocabulary["vector_size"], labels, config, metadata)
    if "table" in head:
        return TableTagger(vocabulary["words"], labels, config, metadata)
    if head["name"] == parts.FEATURE_CRF:
        from pmmtorch.tagger.features.model import FeatureTagger

        return FeatureTagger.restore(description, vocabulary)
    if "source" in head:
        return ConvertedTagger(restore(description | {"head": head["source"]}, vocabulary), head)
    if encoder is None:
        words = WordModel.restore(vocabulary, head["word_model"])
        return Tagger(parts.make_head(head, labels, words), None, config, metadata)
    if "word_model" in head:
        return InformedTagger.restore(description, vocabulary)
    source = parts.saved_encoder(encoder, vocabulary)
    return Tagger(parts.make_head(head, labels, source), source, config, metadata)
