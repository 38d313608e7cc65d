"""The generative word model: a normalised law on all strings, given the tags and the past."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pmmtorch.labels import Labels
from pmmtorch.nets import spelling
from pmmtorch.nets.layers import PairSoftmax, RowTable, Table, embedding, widen, without_autocast
from pmmtorch.nets.observations import BuiltInModel
from pmmtorch.vocabulary import (
    MIXED,
    NUM_CASES,
    Column,
    Lexicon,
    Sentences,
    casings,
    check_sentences,
    count_passages,
)


class WordTerms(NamedTuple):
    """What the word model can say of each word before it sees any context."""

    vector: Tensor  # [..., context_size], the word as later contexts read it
    group: Tensor  # [...], its class
    identity: Tensor  # [..., K], log q(lowercased word | class, tag)
    case: Tensor  # [..., 1, K], its case, repeated
    case_logits: Tensor  # [..., NUM_CASES, K]
    case_clues: Tensor  # [..., case_size], its share of the case network's hidden layer


class PreparedWords(NamedTuple):
    terms: WordTerms
    tables: tuple[Tensor, ...]

    def select(self, index: Tensor) -> PreparedWords:
        """Spread word types over positions."""

        def spread(term: Tensor) -> Tensor:
            return term.index_select(0, index.flatten()).unflatten(0, index.shape)

        return self._replace(terms=WordTerms(*(spread(term) for term in self.terms)))


def _total(count: int, index: Tensor, values: Tensor) -> Tensor:
    return torch.zeros(count, values.shape[1]).index_add_(0, index, values)


class CaseNetwork(nn.Module):
    """Logits of a word's case under each tag.

    A capital and a name-like spelling go together whatever the tag. Were the case blind to the word, a
    tagger would count that one piece of evidence twice.
    """

    def __init__(self, num_tags: int, num_shapes: int, context_size: int, hidden_size: int) -> None:
        super().__init__()
        self.word = nn.Linear((NUM_CASES + 1) * num_tags, hidden_size)
        self.shape = embedding(num_shapes, hidden_size)
        self.context = nn.Linear(context_size, hidden_size, bias=False)
        self.output = nn.Linear(hidden_size, NUM_CASES * num_tags, bias=False)

    def clues(self, counts: Tensor, tag_logits: Tensor, shape: Tensor) -> Tensor:
        """From what is known of the lowercased word: counts `[..., NUM_CASES, K]` and logits `[..., K]`."""
        inputs = torch.cat([counts.flatten(-2).log1p(), tag_logits.log_softmax(-1).clamp(min=-8) / 4 + 1], -1)
        return self.word(inputs.to(self.word.weight.dtype)) + self.shape(shape)

    def forward(self, clues: Tensor, context: Tensor) -> Tensor:
        return self.output((clues + self.context(context)).relu_())


class WordModel(BuiltInModel):
    """Emits a word in three steps, each conditioned on its tag:

    1. its class, which also reads the previous tag and the context. A frequent word is a class of its own;
       any other belongs to that of its shape (letters, digits, punctuation, length);
    2. its lowercased identity, from Pitman-Yor smoothed counts. They back off to the words of other tags, and
       to a spelling law for unseen words: a suffix, and a stem of character bigrams;
    3. its case, from a network that reads the context, and the word's counts and spelling.

    A spelling that falls outside its class counts as rejected, so the law sums to somewhat under 1.
    With latent states, each has its own law of the class. Build one with `fit`.
    """

    counts: Tensor  # [words, NUM_CASES, K]
    class_tokens: Tensor  # [classes, K]
    class_types: Tensor  # [classes, K]
    suffix_law: Tensor  # [suffixes, K], log q(suffix | tag)
    stem_law: Tensor  # [bigrams, K], log q(character | previous character, tag)

    def __init__(
        self,
        lexicon: Lexicon,
        context_words: int = 1000,
        spelling_prior: float = 500.0,
        case_size: int = 64,
        reads_tags: bool = True,
    ) -> None:
        super().__init__()
        self.case_size, self.reads_tags = case_size, reads_tags
        self.lexicon, self.context_words, self.spelling_prior = lexicon, context_words, spelling_prior
        self.tagged_words: dict[tuple[str, str], int] = {}
        self._rows = RowTable(lexicon)

    @classmethod
    def fit(
        cls,
        sentences: Sentences,
        tag_lists: Sequence[Sequence[str | None]] | None = None,
        *,
        frequent_words: int = 500,
        suffixes: int = 3000,
        passages: int = 100,
        context_words: int = 1000,
        spelling_prior: float = 500.0,
        case_size: int = 64,
        reads_tags: bool = True,
    ) -> WordModel:
        """Collect the vocabulary and its counts.

        A word without a tag (`None` or a set) is not counted; if none has one, each counts equally for all.

        Args:
            frequent_words: at most how many words are a class of their own.
            suffixes: at most how many suffixes the spelling law knows.
            passages: the corpus is cut into about this many parts, and a word counts once in each.
            context_words: how many of the commonest words the context tells apart within their class.
            spelling_prior: how many characters a tag must show before its spelling departs from the others'.
            case_size: the hidden layer of the case network, which only a head with a context has; 0 for none.
            reads_tags: whether the context also reads the tags that each earlier word suggests by itself.
        """
        check_sentences(sentences, tag_lists)
        model = cls(
            Lexicon.fit(sentences, frequent_words, suffixes),
            context_words,
            spelling_prior,
            case_size,
            reads_tags,
        )
        tag_lists = tag_lists or [[None] * len(sentence) for sentence in sentences]
        tag_lists = [[None if isinstance(tag, set | frozenset) else tag for tag in row] for row in tag_lists]
        pairs = [zip(*pair, strict=True) for pair in zip(sentences, tag_lists, strict=True)]
        model.tagged_words = dict(count_passages(pairs, passages))
        return model

    @classmethod
    def restore(cls, lexicon: dict[str, Any], options: dict[str, Any]) -> WordModel:
        """The model that a folder describes, still empty. A part that it does not name is absent."""
        parts = {"case_size": options.get("case_size", 0), "reads_tags": options.get("reads_tags", False)}
        return cls(Lexicon(**lexicon), options["context_words"], **parts)

    def describe(self, words: Sequence[str]) -> Tensor:
        """One row of integers for each word, `[U,F]`."""
        return self._rows(words)

    def encode(self, sentences: Sentences) -> tuple[Tensor, Tensor]:
        """Observations `[B,T,F]` and their mask `[B,T]`."""
        check_sentences(sentences)
        lengths = torch.tensor([len(sentence) for sentence in sentences], dtype=torch.int64)
        mask = torch.arange(max(map(len, sentences), default=0)) < lengths[:, None]
        rows = self.describe([word for sentence in sentences for word in sentence])
        observations = rows.new_zeros(*mask.shape, rows.shape[1])
        observations[mask] = rows
        return observations, mask

    def known_words(self) -> list[str]:
        """The counted words, commonest first, but for those in mixed case, whose spelling is not kept."""
        is_seen = (self.counts[1:, :MIXED].sum(2) > 0).tolist()
        return [
            form
            for word, cases in zip(self.lexicon.words, is_seen, strict=True)
            for form, seen in zip(casings(word), cases, strict=True)
            if seen and form is not None
        ]

    def _build(self, labels: Labels, context_size: int | None) -> None:
        lexicon, size = self.lexicon, len(labels)
        self.classes = PairSoftmax(size * self.num_latent, lexicon.num_classes, context_size)
        self.smoothing = Table(3, size)  # discount, strength and the weight of unseen words, unconstrained
        self.affinity = Table(size, size)  # how readily a word seen with one tag takes another
        self.shape_cases = Table(lexicon.num_shapes, NUM_CASES * size)
        self.case_trust = Table(2, NUM_CASES, size)  # in a word's cases with this tag, and with any
        self.vectors = self.context_cases = self.case_network = self.tag_reader = None
        if context_size is not None:
            self.context_words = min(self.context_words, len(lexicon.words))
            count = self.context_words + 1 + len(lexicon.suffixes) + lexicon.num_shapes * NUM_CASES
            self.vectors = embedding(count, context_size, scale=0.3)
            self.context_cases = nn.Linear(context_size, NUM_CASES * size)
            if self.reads_tags:
                self.tag_reader = nn.Linear(2 * size + 1, context_size, bias=False)
            if self.case_size:
                self.case_network = CaseNetwork(size, lexicon.num_shapes, context_size, self.case_size)
        self.register_buffer("counts", torch.zeros(len(lexicon.words) + 1, NUM_CASES, size))
        self.register_buffer("class_tokens", torch.zeros(lexicon.num_classes, size))
        self.register_buffer("class_types", torch.zeros(lexicon.num_classes, size))
        self.register_buffer("suffix_law", torch.zeros(len(lexicon.suffixes), size))
        self.register_buffer("stem_law", torch.zeros(lexicon.num_previous * lexicon.num_characters + 1, size))
        # A model that is being loaded has no words to count. One built without memory counts them later.
        self._uncounted = labels if self.tagged_words else None
        self.register_state_dict_pre_hook(WordModel._settle)
        self._settle()

    def _settle(self, *_: object) -> None:
        """Count the corpus once there is memory for it, unless `transformers` has loaded saved counts."""
        if self._uncounted is None or self.counts.is_meta:
            return
        if not getattr(self.counts, "_is_hf_initialized", False):
            with torch.inference_mode(False), torch.device("cpu"), without_autocast(torch.empty(0)):
                self._count(self._uncounted)
        self._uncounted, self.tagged_words = None, {}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._settle()  # Moving a tensor would lose the loader's mark.
        return super()._apply(fn, recurse)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        if f"{prefix}counts" in state_dict:
            self._uncounted, self.tagged_words = None, {}
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    @torch.no_grad()
    def _count(self, labels: Labels) -> None:
        """Fill the count tables, and start the class law from them."""
        lexicon, size = self.lexicon, len(labels)
        rows = self.describe([word for word, _ in self.tagged_words])
        tags = torch.tensor(labels.to_ids(tag if tag is None else str(tag) for _, tag in self.tagged_words))
        is_blind = bool((tags < 0).all())
        shares = torch.where(tags[:, None] < 0, is_blind / size, tags[:, None] == torch.arange(size))
        amounts = shares * torch.tensor(list(self.tagged_words.values()))[:, None]

        places = rows[:, Column.WORD] * NUM_CASES + rows[:, Column.CASE]
        counts = _total((len(lexicon.words) + 1) * NUM_CASES, places, amounts).view_as(self.counts)
        words, tokens = self.describe(lexicon.words), counts[1:].sum(1)
        types = tokens.clamp(max=1)
        class_tokens = _total(lexicon.num_classes, words[:, Column.CLASS], tokens)
        self.counts.copy_(counts)
        self.class_tokens.copy_(class_tokens)
        self.class_types.copy_(_total(lexicon.num_classes, words[:, Column.CLASS], types))
        logits = (class_tokens + 0.02).log()
        base = self.classes.base.weight
        base.copy_((logits - logits.amax(0) + 5).repeat_interleave(self.num_latent, 1))
        if self.num_latent > 1 or is_blind:  # States must start with different laws, to learn different ones.
            base += 0.5 * torch.randn_like(base)

        words, types = words[lexicon.num_frequent :], types[lexicon.num_frequent :]
        endings = _total(len(lexicon.suffixes), words[:, Column.SUFFIX], types)
        self.suffix_law.copy_(spelling.suffix_law(lexicon, endings))
        bigrams = words[:, Column.BIGRAMS :].flatten()
        pairs = _total(len(self.stem_law), bigrams, types.repeat_interleave(Lexicon.WIDTH, 0))
        pairs = pairs[1:].unflatten(0, (lexicon.num_previous, lexicon.num_characters))
        self.stem_law[0] = 0
        self.stem_law[1:] = spelling.stem_law(pairs, self.spelling_prior).flatten(0, 1)

    def prepare(self, observations: Tensor, tags: Tensor | None = None) -> PreparedWords:
        if observations.shape[2:] != (Lexicon.COLUMNS,) or observations.is_floating_point():
            raise ValueError(f"observations must come from WordModel.encode, got {list(observations.shape)}")
        return PreparedWords(self.terms(observations, tags), self.classes.tables())

    def terms(self, rows: Tensor, tags: Tensor | None = None) -> WordTerms:
        """The context-free terms of rows `[..., F]`. With `tags`, each word is left out of its own counts."""
        self._settle()
        word, group, shape, suffix, case, case_bits, case_cost = rows[..., : Column.STEM_COST].unbind(-1)
        counts, tokens, types = widen(self.counts[word]), self.class_tokens[group], self.class_types[group]
        size, device = counts.shape[-1], rows.device
        cases = torch.arange(NUM_CASES, device=device)
        seen = counts.sum(-2)
        if tags is not None:
            own = (case[..., None, None] == cases[:, None]) & (counts >= 1)
            own = own & (tags[..., None, None] == torch.arange(size, device=device))
            counts, removed = counts - own.to(counts.dtype), own.sum(-2)
            types = types - seen.clamp(max=1) + (seen - removed).clamp(max=1)
            seen, tokens = seen - removed, tokens - removed

        with without_autocast(rows):
            identity = self._identity(rows, seen, widen(tokens), widen(types))
        identity = identity * (group >= self.lexicon.num_frequent).unsqueeze(-1)

        trust = self.case_trust.weight
        case_logits = self.shape_cases(shape).unflatten(-1, (NUM_CASES, size))
        case_logits = case_logits + (1 + trust[0]) * (2 * counts).log1p()
        case_logits = case_logits + trust[1] * counts.sum(-1, keepdim=True).log1p()
        impossible = (2 * case_bits + 1).unsqueeze(-1).bitwise_right_shift(cases) & 1 == 0
        case_logits = case_logits.masked_fill(impossible.unsqueeze(-1), -math.inf)
        vector, clues = self._vector(word, suffix, shape * NUM_CASES + case), identity[..., :0]
        case = case[..., None, None].expand(*case.shape, 1, size)
        if self.case_network is not None or self.tag_reader is not None:
            tag_logits = identity.detach() + (tokens + 0.02).log()  # given the lowercased word alone
        if self.case_network is not None:
            clues = self.case_network.clues(counts, tag_logits, shape)
        if self.tag_reader is not None:
            cased = tag_logits + case_logits.detach().log_softmax(-2).gather(-2, case).squeeze(-2)
            rarity = 1 / (1 + seen.sum(-1, keepdim=True))
            profile = torch.cat([cased.softmax(-1), seen * rarity, rarity], -1)
            vector = vector + 3 * self.tag_reader(profile.to(self.tag_reader.weight.dtype))
        identity = identity - case_cost.unsqueeze(-1).to(identity.dtype) / 1000
        return WordTerms(vector, group, identity, case, case_logits, clues)

    def _identity(self, rows: Tensor, seen: Tensor, tokens: Tensor, types: Tensor) -> Tensor:
        """`log q(lowercased word | class, tag)` from the word's counts and its class's, `[..., K]`."""
        discount, strength, novelty = widen(self.smoothing.weight)
        discount, strength = discount.sigmoid(), strength.exp()
        affinity, present = (widen(self.affinity.weight) - 1).exp(), seen.clamp(max=1)
        unseen = novelty.exp() * (1 + types.sum(-1, keepdim=True))
        back_off = (strength + discount * types) / (unseen + types @ affinity)
        known = seen - discount * present + back_off * (present @ affinity)
        known = torch.where(known > 0, known, 1).log().masked_fill(known <= 0, -math.inf)
        spelled = F.embedding(rows[..., Column.BIGRAMS :], widen(self.stem_law)).sum(-2)
        spelled = spelled + self.suffix_law[rows[..., Column.SUFFIX]]
        spelled = spelled - rows[..., Column.STEM_COST, None].to(spelled.dtype) / 1000
        return torch.logaddexp(known, (back_off * unseen).log() + spelled) - (tokens + strength).log()

    def _vector(self, word: Tensor, suffix: Tensor, look: Tensor) -> Tensor:
        if self.vectors is None:
            return word.unsqueeze(-1)[..., :0]
        first = self.context_words + 1
        parts = [word * (word < first), first + suffix, first + len(self.lexicon.suffixes) + look]
        return self.vectors(torch.stack(parts, -1)).sum(-2)

    def vector_key(self, rows: Tensor) -> Tensor:
        """A number for each row, equal only for words that later contexts read alike."""
        if self.reads_tags:
            return torch.arange(len(rows), device=rows.device)
        word, lexicon = rows[:, Column.WORD], self.lexicon
        key = word * (word <= self.context_words) * len(lexicon.suffixes) + rows[:, Column.SUFFIX]
        return (key * lexicon.num_shapes + rows[:, Column.SHAPE]) * NUM_CASES + rows[:, Column.CASE]

    def embed(self, observations: PreparedWords) -> Tensor:
        return observations.terms.vector

    def within_class(self, terms: WordTerms, context: Tensor | None) -> Tensor:
        """`log q(word | class, tag, context)`, `[..., K]`, repeated for each of a tag's latent states."""
        logits = terms.case_logits
        if self.context_cases is not None:
            logits = logits + self.context_cases(context).unflatten(-1, (NUM_CASES, -1))
        if self.case_network is not None:
            logits = logits + self.case_network(terms.case_clues, context).unflatten(-1, (NUM_CASES, -1))
        scores = terms.identity + logits.log_softmax(-2).gather(-2, terms.case).squeeze(-2)
        return scores if self.num_latent == 1 else scores.repeat_interleave(self.num_latent, -1)

    def log_prob(self, observations: PreparedWords, context: Tensor | None) -> Tensor:
        terms, tables = observations
        rest = self.within_class(terms, context)
        return self.classes(terms.group, context, tables) + (rest if context is None else rest.unsqueeze(-2))
