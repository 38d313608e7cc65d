"""The feature CRF against plain loops over every path, and against CRFsuite."""

import itertools
from collections import Counter

import pytest
import sklearn_crfsuite
import torch
from feature_cases import joint, plain, sample, tiny

from pmmtorch import FeatureCRF

SHAPES = {"a": "a", "Bb": "Aa", "bb": "a", "7": "0", "": "", "c=d": "a=a"}
LENGTHS = {word: f"{len(word)}{shape[:2]}" for word, shape in SHAPES.items()}


def template_names(words, position):
    """The table in docs/features.md, spelled out."""
    for offset in range(-2, 3):
        if not 0 <= position + offset < len(words):
            yield f"edge[{offset:+}]"
            continue
        word = words[position + offset]
        lower = word.lower()
        found = {"word": lower, "shape": SHAPES[word]}
        if abs(offset) <= 1:
            found |= {"form": word, "suffix2": lower[-2:], "suffix3": lower[-3:]}
        if offset == 0:
            found |= {"bias": "", "length": LENGTHS[word]}
            found |= {f"prefix{size}": lower[:size] for size in (1, 2, 3, 4)}
            found |= {f"suffix{size}": lower[-size:] for size in (1, 2, 3, 4, 5)}
        for kind, value in found.items():
            yield kind + (f"[{offset:+}]" if offset else "") + (f"={value}" if value else "")


def counts(words, path):
    """How much of each weight a path collects, by (feature, previous, tag)."""
    found = Counter()
    for position, (previous, tag) in enumerate(zip([None, *path], path, strict=False)):
        word = words[position]
        for name in (*template_names(words, position), f"word:{word}"):
            found[name, None, tag] += 1
        found["size", None, tag] += len(word) - 1.5
        if position:
            found[None, previous, tag] += 1
            found["title", previous, tag] += word.istitle()
            found["at", previous, tag] += position / 2
        for name, value in joint(previous, tag, words, position).items():
            found[name, None, None] += value
    return found


def legal_paths(length):
    paths = itertools.product(["B-X", "I-X", "O"], repeat=length)
    return [path for path in paths if ("O", "I-X") not in itertools.pairwise(("O", *path))]


@pytest.mark.parametrize(("seed", "c1", "c2"), [(0, 0.0, 0.5), (1, 0.2, 0.1), (2, 0.4, 0.0)])
def test_the_listed_weights_give_the_law_and_minimise_the_objective(seed, c1, c2):
    sentences, tag_lists = tiny(seed)
    options = {"c1": c1, "c2": c2, "max_iterations": None, "delta": 0, "all_possible_states": True}
    crf = FeatureCRF(plain, joint_features=joint, template=True, **options).fit(sentences, tag_lists)
    listed = {weight[:3]: weight.weight for weight in crf.heaviest(10**6)}
    paths = [legal_paths(len(words)) for words in sentences]
    collected = [[counts(words, path) for path in own] for words, own in zip(sentences, paths, strict=True)]
    keys = list({key for row in collected for found in row for key in found})
    assert set(listed) <= set(keys)
    weights = torch.tensor([listed.get(key, 0) for key in keys], dtype=torch.float64, requires_grad=True)

    loss, marginals, best = (
        c2 * weights.square().sum(),
        crf.predict_marginals(sentences),
        crf.predict(sentences),
    )
    for number, (own, gold) in enumerate(zip(paths, tag_lists, strict=True)):
        design = torch.tensor([[found[key] for key in keys] for found in collected[number]]).double()
        law = dict(zip(own, (design @ weights).softmax(0), strict=True))
        agree = [path for path in own if all(g in (None, tag) for g, tag in zip(gold, path, strict=True))]
        loss = loss - sum(law[path] for path in agree).log()
        assert law[tuple(best[number])].item() == pytest.approx(max(law.values()).item(), abs=1e-5)
        assert len(marginals[number]) == len(gold)
        for position, found in enumerate(marginals[number]):
            expected = {
                tag: sum(p.item() for path, p in law.items() if path[position] == tag) for tag in found
            }
            assert found == pytest.approx(expected, abs=1e-5)

    assert crf.history_[-1] == pytest.approx((loss + c1 * weights.abs().sum()).item(), rel=1e-4)
    gradient = dict(zip(keys, torch.autograd.grad(loss, weights)[0].tolist(), strict=True))
    for key, weight in listed.items():
        assert gradient[key] == pytest.approx(-c1 if weight > 0 else c1, abs=0.02)
    # A weight that L1 left at 0 has no steeper slope than the penalty's. These features are in every corpus.
    resting = [
        key for key in keys if key not in listed and key[0] in (None, "bias", "word=a", "word:7", "size")
    ]
    assert bool(resting) == bool(c1)
    assert all(abs(gradient[key]) < c1 + 0.02 for key in resting)


def every_spelling(words, position):
    word = words[position]
    if position % 5 == 4:
        return ["bias", "odd", "odd", f"word:{word.lower()}"]
    found = {
        "bias": 1.0,
        "word": word.lower(),
        "size": len(word) / 4,
        "count": 2,
        "ends": [word[:1], word[-1:]],
    }
    found["previous"] = {"word": words[position - 1], "far": {"start": 0.5}} if position else {"none": True}
    return found | ({"title": True} if word.istitle() else {})


@pytest.mark.parametrize(
    "options",
    [
        {"c1": 0, "c2": 1, "all_possible_transitions": False},
        {"c1": 0.3, "c2": 0.2, "all_possible_transitions": True},
        {"c1": 0.1, "c2": 0.5, "all_possible_transitions": True, "all_possible_states": True},
    ],
)
def test_weights_are_those_of_crfsuite(options):
    sentences, y = sample(40)
    X = [[every_spelling(words, position) for position in range(len(words))] for words in sentences]
    theirs = sklearn_crfsuite.CRF(delta=1e-9, epsilon=1e-7, max_iterations=1000, **options).fit(X, y)
    ours = FeatureCRF(algorithm="lbfgs", scheme=None, delta=0, max_iterations=None, **options).fit(X, y)

    assert ours.history_[-1] == pytest.approx(theirs.training_log_.last_iteration["loss"], rel=1e-4)
    for name in ("state_features_", "transition_features_"):
        expected, found = getattr(theirs, name), getattr(ours, name)
        assert len(found) == pytest.approx(len(expected), rel=0.03)
        assert max(abs(found.get(key, 0) - expected.get(key, 0)) for key in {*found, *expected}) < 0.02
    assert ours.predict(X) == [list(tags) for tags in theirs.predict(X)]
    for found, expected in zip(
        ours.predict_marginals_single(X[0]), theirs.predict_marginals_single(X[0]), strict=True
    ):
        assert found == pytest.approx(expected, abs=5e-3)


def test_a_transition_feature_learns_what_state_features_cannot():
    """The tag flips at "flip" and stays at "stay"."""
    sentences = [[first, *rest] for first in "AB" for rest in itertools.product(["flip", "stay"], repeat=3)]
    flips = [itertools.accumulate(word in ("B", "flip") for word in words) for words in sentences]
    y = [["AB"[count % 2] for count in row] for row in flips]
    with_moves = [[{"word": word, "transitions": [word]} for word in words] for words in sentences]
    without = [[{"word": word} for word in words] for words in sentences]
    assert FeatureCRF().fit(without, y).score(without, y) < 0.8
    crf = FeatureCRF().fit(with_moves, y)
    assert crf.predict(with_moves) == y
    moves = {weight[:3] for weight in crf.heaviest(100) if weight.feature and weight.previous}
    assert moves == {("flip", "A", "B"), ("flip", "B", "A"), ("stay", "A", "A"), ("stay", "B", "B")}
