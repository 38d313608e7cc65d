"""From its own starts and no labels, EM finds the parameters that simulated the data.

The data are seeded. Each tolerance is at least three standard errors of the estimate.
"""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from em_cases import draw, markov_path, sticky

from pmmtorch import HMM, PMC, em
from pmmtorch.nets import Bigram, Categorical, Gaussian

MOVES = np.array([[0.9, 0.07, 0.03], [0.05, 0.8, 0.15], [0.1, 0.05, 0.85]])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fitted(kind, labels, model, sequences, restarts=2, tie_latent=False, **options):
    head = kind(None, labels, observation_model=model, **{"stop": False, **options})
    em.fit(head, sequences, restarts=restarts, tolerance=1e-5, tie_latent=tie_latent)
    return head.requires_grad_(False)


def moves_of(head, order):
    return head.moves(head.context(None)).exp().squeeze()[order][:, order]


def assert_near(found, true, tolerance):
    np.testing.assert_allclose(found, true, rtol=0, atol=tolerance)


def test_table_hmm_with_its_start_and_stop(rng):
    symbols = np.array([[0.6, 0.3, 0.05, 0.05, 0], [0.05, 0.1, 0.7, 0.1, 0.05], [0.05, 0, 0.05, 0.3, 0.6]])
    paths = [markov_path(rng, MOVES, length, first=0) for length in rng.geometric(0.05, 800)]
    head = fitted(
        HMM, 3, Categorical(5), [[draw(rng, symbols[x]) for x in path] for path in paths], stop=True
    )
    table = head.observation_model.log_prob(torch.arange(5), None).exp().T
    order = (table @ torch.arange(5.0)).argsort()
    assert_near(table[order], symbols, 0.04)
    assert_near(moves_of(head, order), 0.95 * MOVES, 0.04)
    assert_near(head.moves().exp()[order, -1], 0.05, 0.015)
    assert head.moves().exp()[-1, order[0]] > 0.95


@pytest.mark.parametrize("offset, unit", [(0, 1), (1e9, 1e-3)])
def test_full_covariances_in_any_units(rng, offset, unit):
    means = np.array([[-2.0, 0], [0, 1], [2, 0]])
    factors = np.array([[[1, 0], [0.8, 0.6]], [[0.5, 0], [0, 1]], [[1, 0], [-0.6, 0.8]]])
    path = markov_path(rng, MOVES, 12_000)
    values = means[path] + np.einsum("tij,tj->ti", factors[path], rng.normal(size=(len(path), 2)))
    head = fitted(HMM, 3, Gaussian(2, covariance="full"), [offset + unit * values])
    mean, covariance = (part[0, :, 0] for part in head.observation_model.law()[:2])
    order = mean[:, 0].argsort()
    assert_near((mean[order] - offset) / unit, means, 0.08)
    assert_near(covariance[order] / unit**2, factors @ factors.transpose(0, 2, 1), 0.1)
    assert_near(moves_of(head, order), MOVES, 0.03)


def test_narrow_states_beside_a_far_and_wide_one(rng):
    """An appliance that is off, on standby or running."""
    means, deviations = np.array([0, 5, 1000]), np.array([1, 1, 20])
    path = markov_path(rng, sticky(3, 0.95), 3000)
    head = HMM(None, 3, observation_model=Gaussian(1), stop=False)
    em.fit(head, [rng.normal(means[path], deviations[path])])
    law = head.observation_model.law()
    order = law.mean.flatten().argsort()
    np.testing.assert_allclose(law.mean.flatten()[order], means, rtol=0.01, atol=0.2)
    np.testing.assert_allclose(law.covariance.flatten()[order].sqrt(), deviations, rtol=0.1)


def test_interleaved_mixtures(rng):
    means, path = np.array([[-3.0, 1], [-1, 3]]), markov_path(rng, sticky(2, 0.95), 6000)
    values = means[path, (rng.random(len(path)) < 0.3).astype(int)] + 0.5 * rng.normal(size=len(path))
    law = fitted(HMM, 2, Gaussian(1, components=2), [values], restarts=3).observation_model.law()
    order = law.mean.flatten().argsort()
    assert order[0] // 2 == order[2] // 2
    assert_near(law.mean.flatten()[order], [-3, -1, 1, 3], 0.08)
    assert_near(law.weights.flatten()[order], [0.7, 0.7, 0.3, 0.3], 0.04)


def test_gaussian_pmc_whose_states_differ_only_in_how_they_move(rng):
    slopes, shifts = np.array([[-0.6, 0], [0, 0.8]]), np.array([[0, 2], [-2, 0]])
    path, values = markov_path(rng, sticky(2, 0.95), 12_000), [0.0]
    for pair in zip(path, path[1:], strict=False):
        values.append(shifts[pair] + slopes[pair] * values[-1] + 0.5 * rng.normal())
    head = fitted(PMC, 2, Gaussian(1, order=1, pairwise=True), [values], restarts=3)
    mean, variance, found = (part[:2].reshape(2, 2) for part in head.observation_model.law()[:3])
    order = found.diagonal().argsort()
    assert_near(found[order][:, order], slopes, 0.2)
    assert_near(mean[order][:, order], shifts, 0.2)
    assert_near(variance.diagonal(), 0.25, 0.03)
    assert_near(moves_of(head, order), sticky(2, 0.95), 0.02)


def test_table_pmc(rng):
    # One state tends to count up, and the other down.
    tables = np.stack([0.05 + 0.8 * np.roll(np.eye(4), step, 1) for step in (1, -1)])
    path, symbols = markov_path(rng, sticky(2, 0.97), 12_000), [0]
    for state in path[1:]:
        symbols.append(draw(rng, tables[state, symbols[-1]]))
    head = fitted(PMC, 2, Bigram(4), [symbols], restarts=3)
    found = head.observation_model.table().exp()[:4, :, :2].diagonal(dim1=2, dim2=3).movedim(2, 0)
    assert_near(found[found[:, 0, 3].argsort()], tables, 0.05)
    assert_near(head.moves(torch.eye(4)[None]).exp()[0, :, [0, 1], [0, 1]], 0.97, 0.03)


def test_triplet_chain_whose_latent_state_sets_the_pace(rng):
    moves = np.einsum("uv,vxy->xuyv", sticky(2, 0.99), [sticky(2, 0.97), sticky(2, 0.3)]).reshape(4, 4)
    path = markov_path(rng, moves, 15_000)
    values = 3 * (path // 2) + rng.normal(size=len(path))
    head = fitted(HMM, 2, Gaussian(1), [values], num_latent=2, tie_latent=True)
    mean, stays = head.observation_model.law().mean.flatten(), head.moves().exp().diagonal()[:4]
    order = (10 * mean - stays).argsort()
    assert_near(mean[order], [0, 0, 3, 3], 0.06)
    assert_near(moves_of(head, order), moves, 0.04)


def test_semi_markov_durations_and_their_tail(rng):
    durations, stay = np.array([[0, 0.1, 0.6, 0.3, 0, 0], [0.3, 0, 0, 0, 0.2, 0.5]]), 0.7
    tags = np.arange(3000) % 2
    lengths = np.array([1 + draw(rng, durations[tag]) for tag in tags])
    path = tags.repeat(lengths + (lengths == 6) * (rng.geometric(1 - stay, len(tags)) - 1))
    head = fitted(HMM, 2, Gaussian(1), [3 * path + rng.normal(size=len(path))], max_duration=6)
    mean, (found, tail) = head.observation_model.law().mean.flatten(), head.durations.scores()
    assert_near(mean.sort().values, [0, 3], 0.06)
    assert_near(found.exp()[mean.argsort()], durations, 0.06)
    assert_near(tail.exp()[mean.argmax(), 0], stay, 0.04)


@pytest.mark.parametrize("hint", ["tags", "allowed"])
@pytest.mark.parametrize("means", [(0, 3, 6), (6, 0, 3)])
def test_a_few_labels_name_the_states(rng, hint, means):
    path = torch.from_numpy(markov_path(rng, MOVES, 2000))
    values, is_seen = np.array(means)[path] + rng.normal(size=2000), torch.from_numpy(rng.random(2000) < 0.02)
    wrong = (path + torch.from_numpy(rng.integers(1, 3, 2000))) % 3
    hints = {
        "tags": path.where(is_seen, -100),
        "allowed": (wrong[:, None] != torch.arange(3)) | ~is_seen[:, None],
    }
    head = HMM(None, 3, observation_model=Gaussian(1), stop=False)
    em.fit(head, [values], restarts=2, **{hint: [hints[hint]]})
    assert_near(head.observation_model.law().mean.flatten(), means, 0.2)


def test_the_examples_on_the_page_run():
    page, names = (Path(__file__).parents[2] / "docs" / "em.md").read_text("utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert_near(names["means"].sort().values, [0, 3], 0.15)
