"""One EM step against enumeration, counting and hmmlearn; many steps against the head's own likelihood."""

import copy
import itertools

import numpy as np
import pytest
import torch
from em_cases import CHAINS, LAWS, SYMBOLS, falls, make_head, ragged

from pmmtorch import em
from pmmtorch.em import products

ONE_STEP = {"iterations": 1, "prior": 0, "initialise": False}


def partly_known(tags, seed=0):
    generator = torch.Generator().manual_seed(seed)
    allowed = torch.rand(*tags.shape, 3, generator=generator) < 0.8
    allowed.scatter_(2, tags[..., None], True)
    return tags.masked_fill(torch.rand(tags.shape, generator=generator) < 0.8, -100), allowed


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("stop, prior, clamped", [(True, 0, False), (False, 0, True), (True, 1, True)])
def test_no_step_falls_and_the_head_has_the_reported_likelihood(law, chain, stop, prior, clamped):
    values, mask, truth = ragged(law)
    tags, allowed = partly_known(truth) if clamped else (None, None)
    head = make_head(law, stop=stop, **CHAINS[chain])
    options = {"restarts": 1, "iterations": 8, "tolerance": 0, "tie_latent": bool(prior)}
    result = em.fit(head, values, mask, tags, allowed, prior=prior, **options)
    assert falls(result.history) < 1e-9
    assert result.history[-1] > result.history[0]
    assert prior or falls(result.log_likelihoods) < 1e-9
    fitted = head(mask=mask, observations=values)
    if clamped:
        known = (tags[..., None] == torch.arange(3)) | (tags[..., None] == -100)
        fitted = fitted.restrict(allowed & known)
    assert fitted.log_partition().sum().item() == pytest.approx(result.log_likelihood, abs=1e-5)


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("law", ["table", "full", "mixture", "autoregressive", "table-pmc", "pairwise"])
def test_a_second_call_goes_on_where_the_first_left_off(law, chain):
    values, mask, _ = ragged(law, rows=30)
    head, options = make_head(law, **CHAINS[chain]), {"tolerance": 0, "prior": 0}
    em.fit(head, values, mask, restarts=1, iterations=1)
    twin = copy.deepcopy(head)
    whole = em.fit(head, values, mask, iterations=2, initialise=False, **options).log_likelihoods
    halves = [em.fit(twin, values, mask, **ONE_STEP).log_likelihoods for _ in range(2)]
    np.testing.assert_allclose([*halves[0], *halves[1]], [whole[0], whole[1], whole[1], whole[2]], atol=1e-5)


@pytest.mark.parametrize("chain", ["markov", "semi"])
@pytest.mark.parametrize("law", ["table", "diagonal", "full", "autoregressive", "table-pmc", "pairwise"])
def test_with_all_tags_known_one_step_zeroes_the_gradient(law, chain):
    values, mask, tags = ragged(law, rows=60)
    head = make_head(law, **CHAINS[chain])
    result = em.fit(head, values, mask, tags, **ONE_STEP)
    loss = head.loss(tags=tags, mask=mask, observations=values, reduction="sum")
    assert loss.item() == pytest.approx(-result.log_likelihood)
    loss.backward()
    # A Gaussian PMC's networks could also read the last vector, which is no part of EM's family.
    outside = ("network.weight", "pair.weight", "column.weight") if law == "pairwise" else ()
    gradients = [p.grad for n, p in head.named_parameters() if p.grad is not None and not n.endswith(outside)]
    assert len(gradients) > 1 and max(gradient.abs().max() for gradient in gradients) < 1e-6


@pytest.mark.parametrize("prior", [0, 2])
def test_with_all_tags_known_a_table_hmm_is_counted(prior):
    values, mask, tags = ragged("table")
    moves, symbols = np.full((4, 4), prior / 4), np.full((SYMBOLS, 3), prior / SYMBOLS)
    moves[3] = [prior / 3] * 3 + [0]
    for y, live, x in zip(values.numpy(), mask.numpy(), tags.numpy(), strict=True):
        if live.any():
            np.add.at(moves, ([3, *x[live]], [*x[live], 3]), 1)
            np.add.at(symbols, (y[live], x[live]), 1)
    head = make_head("table")
    result = em.fit(head, values, mask, tags, prior=prior)
    assert result.converged and len(result.history) == 2 and len(result.restarts) == 1
    np.testing.assert_allclose(head.moves().exp().detach(), moves / moves.sum(1, keepdims=True))
    np.testing.assert_allclose(
        head.observation_model.law.base.weight.exp().detach(), symbols / symbols.sum(0)
    )


@pytest.mark.parametrize("chain", CHAINS)
def test_a_step_counts_what_enumeration_counts(chain):
    head, rows = make_head("table", 2, **CHAINS[chain]), [[0, 3, 1, 1, 2], [2, 0], [1]]
    tags, size = [[-100, 1, -100, -100, -100], [-100, -100], [-100]], head.num_states
    with torch.no_grad():
        for weight in head.parameters():
            weight.normal_()
        laws = [head.moves(), head.observation_model.law.base.weight.log_softmax(0)]
        laws = [law.exp().numpy() for law in (*laws, *(head.durations.scores() if chain == "semi" else ()))]

    def uses(path, row):
        moves = list(zip((size, *path), (*path, size), strict=True))
        found = [(1, pair) for pair in zip(row, path, strict=True)]
        found += [(0, (i, j)) for i, j in moves if i != j or chain != "semi"]
        for tag, run in itertools.groupby(path) if chain == "semi" else ():
            extra = len(list(run)) - 3
            found += [
                (2, (tag, 2 + min(extra, 0))),
                *[(3, (tag, 0))] * extra,
                *[(3, (tag, 1))] * (extra >= 0),
            ]
        return found

    counts = [np.zeros_like(law) for law in laws]
    for row, known in zip(rows, tags, strict=True):
        states = ([s for s in range(size) if tag in (-100, s // head.num_latent)] for tag in known)
        paths = [uses(path, row) for path in itertools.product(*states)]
        weights = np.array([np.prod([laws[law][entry] for law, entry in path]) for path in paths])
        for path, weight in zip(paths, weights / weights.sum(), strict=True):
            for law, entry in path:
                counts[law][entry] += weight
    em.fit(head, rows, tags=tags, **ONE_STEP)
    moves = head.moves().exp() * (1 - torch.eye(size + 1) * (chain == "semi"))
    found = [moves, head.observation_model.law.base.weight.exp()]
    found += [part.exp() for part in head.durations.scores()] if chain == "semi" else []
    for number, (law, counted) in enumerate(zip(found, counts, strict=True)):
        expected = counted / counted.sum(int(number != 1), keepdims=True)
        np.testing.assert_allclose(law.detach(), expected, atol=1e-12)


@pytest.mark.parametrize("law", ["categorical", "diagonal", "full"])
@pytest.mark.parametrize("rows, longest", [(1, 600), (40, 20)])
def test_it_follows_hmmlearn(law, rows, longest):
    pytest.importorskip("hmmlearn")
    from scripts.benchmark_em import simulate, starting_pair

    values, lengths = simulate(law, 3, rows, longest, 6, 2)
    head, peer = starting_pair(law, 3, values, 6)
    peer.n_iter = peer.monitor_.n_iter = 25
    peer.fit(values.reshape(len(values), -1), lengths)
    sequences = np.split(values, lengths.cumsum()[:-1])
    result = em.fit(head, sequences, iterations=25, tolerance=0, prior=0, initialise=False)
    np.testing.assert_allclose(result.log_likelihoods[:-1], peer.monitor_.history, rtol=0, atol=1e-6)
    np.testing.assert_allclose(head.moves().exp().detach()[:-1, :-1], peer.transmat_, atol=1e-8)


@pytest.mark.parametrize("law", LAWS)
def test_batches_and_blocks_change_nothing(law, monkeypatch):
    values, mask, _ = ragged(law, rows=80, length=6)
    whole = em.fit(make_head(law), values, mask, restarts=1, iterations=3)
    monkeypatch.setattr(products, "_STORED", 0)
    monkeypatch.setattr(products, "_AT_ONCE", 0)
    monkeypatch.setattr("pmmtorch.em.corpus._SCORES_IN_A_BATCH", 1500)
    rows = [row[live].tolist() for row, live in zip(values, mask, strict=True)]
    np.testing.assert_allclose(em.fit(make_head(law), rows, restarts=1, iterations=3).history, whole.history)
