"""The feature CRF with scikit-learn's verbs, spelled as in sklearn-crfsuite."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from pmmtorch.chain import Chain
from pmmtorch.data.records import with_unknowns
from pmmtorch.tagger.features.model import FeatureTagger, Weight
from pmmtorch.tagger.features.options import NAME, Options
from pmmtorch.tagger.tagger import Tagger
from pmmtorch.vocabulary import check_sentences

Items = Iterable[Sequence[Any]]


class FeatureCRF(BaseEstimator):
    """A linear-chain CRF on sparse features, which minimises `-Σ log p(tags) + c1·|w|₁ + c2·|w|²`.

    A sentence is a list of words, or of CRFsuite-style feature dicts, or of whatever your functions read.
    In a feature dict, the entry "transitions" holds the features of the move into that word.

    Args:
        features: `f(sentence, position)`, which returns that word's feature dict.
        joint_features: `f(previous, tag, sentence, position)`, which returns a dict of features with one
            weight each. `previous` is None at the first word. It is called K² times a word.
        template: whether to use the default features of words. By default, only if no function is given.
        c1: the L1 penalty, which sets weights to exactly 0.
        c2: the L2 penalty.
        max_iterations: of the optimiser; None for no limit.
        delta: stop once ten iterations have lowered the objective by less than this share.
        min_freq: leave out a weight whose feature and tag meet fewer times than this in training.
        all_possible_states: give a feature a weight for every tag, and not only those it was seen with.
        all_possible_transitions: give every move a weight, and not only those seen.
        scheme: "auto", IOB2, BIOES, BILOU or BMES, whose illegal moves get probability 0; or None.
        algorithm: only "lbfgs", which is orthant-wise when `c1` is not 0.

    Attributes:
        tagger_: the trained `Tagger`.
        history_: the objective after each iteration.
    """

    def __init__(
        self,
        features: Callable | None = None,
        *,
        joint_features: Callable | None = None,
        template: bool | None = Options.template,
        c1: float = Options.c1,
        c2: float = Options.c2,
        max_iterations: int | None = Options.max_iterations,
        delta: float = Options.delta,
        min_freq: float = Options.min_freq,
        all_possible_states: bool = Options.all_possible_states,
        all_possible_transitions: bool = Options.all_possible_transitions,
        scheme: str | None = "auto",
        algorithm: str = "lbfgs",
    ) -> None:
        self.features, self.joint_features, self.template = features, joint_features, template
        self.c1, self.c2, self.max_iterations, self.delta = c1, c2, max_iterations, delta
        self.min_freq, self.scheme, self.algorithm = min_freq, scheme, algorithm
        self.all_possible_states, self.all_possible_transitions = (
            all_possible_states,
            all_possible_transitions,
        )

    def fit(self, X: Items, y: Iterable[Sequence[str | None]]) -> Self:
        """Train on sentences `X` and their tag lists `y`. A tag of None or `_` is unknown, and summed out."""
        head = self.get_params(deep=False) | {"name": NAME}
        if head.pop("algorithm") != "lbfgs":
            raise ValueError(f"the only algorithm is 'lbfgs', got {self.algorithm!r}")
        X, y, scheme = list(X), with_unknowns(y), head.pop("scheme")
        tagger: Any = Tagger.build(X, y, head, scheme=scheme)
        self.history_, self.tagger_ = tagger.fit(X, y), tagger
        return self

    @property
    def _tagger(self) -> FeatureTagger:
        if "tagger_" not in vars(self):
            raise NotFittedError("this FeatureCRF is not trained: call fit, or FeatureCRF.load")
        return self.tagger_

    def predict(self, X: Items) -> list[list[str]]:
        """The most probable tags of each sentence."""
        X = list(X)
        check_sentences(X)  # The tagger would take a list of words for so many raw sentences.
        return self._tagger.predict(X)

    def predict_single(self, sentence: Sequence[Any]) -> list[str]:
        return self.predict([sentence])[0]

    def predict_marginals(self, X: Items) -> list[list[dict[str, float]]]:
        """For each word of each sentence, `p(tag | sentence)` by tag."""
        tagger, names = self._tagger, self.classes_

        def by_tag(chain: Chain) -> list[list[dict[str, float]]]:
            rows = zip(chain.marginals().tolist(), chain.mask.sum(1).tolist(), strict=True)
            return [[dict(zip(names, word, strict=True)) for word in row[:length]] for row, length in rows]

        return tagger._ask(tagger.encode(list(X)), by_tag)

    def predict_marginals_single(self, sentence: Sequence[Any]) -> list[dict[str, float]]:
        return self.predict_marginals([sentence])[0]

    def score(self, X: Items, y: Iterable[Sequence[str | None]]) -> float:
        """The share of the words of known tag that are tagged correctly."""
        predicted, y = self.predict(X), with_unknowns(y)
        check_sentences(predicted, y)
        pairs = (pair for rows in zip(y, predicted, strict=True) for pair in zip(*rows, strict=True))
        hits = [gold == guess for gold, guess in pairs if gold is not None]
        if not hits:
            raise ValueError("cannot score: no word has a tag")
        return sum(hits) / len(hits)

    @property
    def classes_(self) -> list[str]:
        return list(self._tagger.labels)

    @property
    def state_features_(self) -> dict[tuple[str, str], float]:
        """`{(feature, tag): weight}`."""
        weights = self._tagger.weights()
        return {(w.feature, w.tag): w.weight for w in weights if w.previous is None and w.tag is not None}  # type: ignore[misc]

    @property
    def transition_features_(self) -> dict[tuple[str, str], float]:
        """`{(previous, tag): weight}` of the moves themselves."""
        return {(w.previous, w.tag): w.weight for w in self._tagger.weights() if w.feature is None}  # type: ignore[misc]

    def heaviest(self, count: int = 20, tag: str | None = None) -> list[Weight]:
        """The weights furthest from 0, heaviest first; with `tag`, those for it and for moves to it."""
        return self._tagger.heaviest(count, tag)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write a model folder, which `Tagger.load` and the commands also read."""
        self._tagger.save(folder, overwrite)

    @classmethod
    def load(cls, folder: str | Path, **functions: Callable) -> Self:
        """Read a model folder. Pass the `features` and `joint_features` that it was trained with."""
        tagger = Tagger.load(folder, "cpu", **functions)
        if not isinstance(tagger, FeatureTagger):
            raise ValueError(f"{folder} holds a {tagger.config['head']['name']} model: use Tagger.load")
        estimator = cls(**vars(tagger.options), scheme=tagger.labels.requested_scheme)
        estimator.tagger_ = tagger
        return estimator
