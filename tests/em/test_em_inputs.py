"""Bad input gets a clear error and leaves the head alone; degenerate data never give a NaN model."""

import copy
import math

import numpy as np
import pytest
import torch
from em_cases import CHAINS, LAWS, falls, make_head, ragged

from pmmtorch import CRF, HMM, PMC, PMM, em
from pmmtorch.nets import Bigram, Categorical, Gaussian

ZEROS, IDS = np.zeros((2, 3, 2)), [[0, 1, 2], [3]]
GAP = np.array([[0, 0], [1, 1], [2, np.nan]])
QUICK = {"restarts": 1, "iterations": 5}


def assert_usable(head, values):
    assert not any(value.isnan().any() for value in head.state_dict().values())
    chain = head(observations=values)
    assert chain.log_partition().isfinite().all() and chain.marginals().isfinite().all()
    torch.testing.assert_close(chain.marginals().sum(-1).min().item(), 1.0, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "law, arguments, message",
    [
        ("diagonal", {"observations": [ZEROS[0], GAP]}, "sequence 1 holds NaN or infinity at step 2"),
        ("diagonal", {"observations": GAP[None], "mask": [[0, 1, 1]]}, "sequence 0 holds NaN .* at step 2"),
        ("diagonal", {"observations": [GAP.tolist()]}, "sequence 0: feature 1 is nan at step 2"),
        ("diagonal", {"observations": np.zeros((2, 3, 5))}, r"must be \[B,T,2\].*got \[2, 3, 5\]"),
        (
            "diagonal",
            {"observations": [ZEROS[0], np.zeros((3, 5))]},
            r"sequence 1: .*\[steps,2\], got \[3, 5\]",
        ),
        ("diagonal", {"observations": ZEROS[0]}, r"pass a single sequence as \[sequence\]"),
        ("diagonal", {"observations": [1e200 * GAP[:2]]}, "out of float64's range"),
        ("diagonal", {"observations": ZEROS, "mask": np.zeros((2, 3))}, "nothing to fit"),
        ("diagonal", {"observations": ZEROS, "mask": np.ones((2, 4))}, "mask must have shape"),
        ("diagonal", {"observations": []}, "nothing to fit"),
        ("table", {"observations": [[], []]}, "nothing to fit"),
        ("table", {"observations": None}, "observations must be"),
        ("table", {"observations": [0, 1, 2]}, "list of sequences"),
        ("table", {"observations": [[0, 4]]}, "outside the vocabulary of 4 at step 1"),
        ("table", {"observations": [[0.5, 1]]}, "integer ids"),
        ("table", {"observations": [["a", "b"]]}, "expected numbers"),
        ("table", {"mask": [[1, 1, 1], [1]]}, "a list of sequences needs none"),
        ("table", {"tags": [[0, 1, 3], [0]]}, "sequence 0 has a tag that is neither .* at step 2"),
        ("table", {"tags": [[0, 1], [0]]}, "sequence 0 has 3 live steps, but tags for 2"),
        ("table", {"tags": [[0, 1, 1]]}, "2 sequences, but tags for 1"),
        ("table", {"tags": [["0", "1", "a"], ["0"]]}, "'a' is not among the labels"),
        ("table", {"allowed": np.zeros((2, 3, 3))}, "sequence 0 allows no tag at step 0"),
        ("table", {"allowed": np.ones((2, 3, 2))}, r"allowed must have shape \[2, 3, 3\]"),
        ("diagonal", {"observations": [np.ma.masked_equal(GAP[:2], 1)]}, "masked array"),
        ("diagonal", {"observations": [np.ma.masked_equal(GAP[:2], 1), [[0, 0]]]}, "masked array"),
        ("table", {"observations": np.ma.masked_equal([[0, 1]], 1)}, "masked array"),
        ("table", {"seed": None}, "seed must be"),
        ("table", {"restarts": 0}, "restarts must be"),
        ("table", {"iterations": 1.5}, "iterations must be"),
        ("table", {"prior": -1}, "prior must be"),
        ("table", {"tolerance": math.nan}, "tolerance must be"),
    ],
)
def test_bad_input_is_named(law, arguments, message):
    head = make_head(law)
    before = copy.deepcopy(head.state_dict())
    with pytest.raises(ValueError, match=message):
        em.fit(head, **{"observations": IDS, **arguments})
    torch.testing.assert_close(head.state_dict(), before)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: CRF(3, 2), "got CRF with no observation model"),
        (lambda: HMM(3, 2), "got HMM with no observation model"),
        (lambda: PMM(None, 2, observation_model=Categorical(4)), "got PMM with Categorical"),
        (lambda: PMC(None, 2, observation_model=Categorical(4)), "got PMC with Categorical"),
        (lambda: PMC(3, 2, observation_model=Bigram(4)), "without input_size"),
        (lambda: HMM(None, 2, observation_model=Bigram(4)), "needs a PMC"),
        (lambda: PMC(None, 20, observation_model=Bigram(5000)), "past the limit"),
    ],
)
def test_other_heads_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        em.fit(build(), IDS)


def test_a_sequence_too_large_is_refused():
    with pytest.raises(ValueError, match="sequence 0 has 300,000 positions.*split it"):
        em.fit(make_head("table", 1000), [np.zeros(300_000, int)])


@pytest.mark.parametrize("law", ["table", "full"])
def test_a_start_that_holds_nan_is_refused(law):
    head = make_head(law).requires_grad_(False)
    next(head.observation_model.parameters()).fill_(math.nan)
    with pytest.raises(ValueError, match="hold NaN"):
        em.fit(head, *ragged(law)[:2], initialise=False)


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("law", ["table", "table-pmc", "pairwise"])
def test_a_scheme_holds(law, chain):
    head, (values, mask, _) = make_head(law, ["O", "B-X", "I-X", "E-X", "S-X"], **CHAINS[chain]), ragged(law)
    result = em.fit(head, values, mask, **QUICK)
    assert falls(result.history) < 1e-9
    assert head(mask=mask, observations=values).log_partition().sum().item() == pytest.approx(
        result.log_likelihood
    )
    with pytest.raises(ValueError, match="sequence 1 is impossible: .* break the tag scheme"):
        em.fit(head, [values[0][mask[0]][:2]] * 2, tags=[["O", None], ["O", "I-X"]])


@pytest.mark.parametrize("prior", [0, 1])
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("law", ["table", "diagonal", "table-pmc", "pairwise-mixture"])
def test_a_state_never_left_and_one_never_entered_keep_a_law(law, chain, prior):
    values, mask, _ = ragged(law)
    head, rows = make_head(law, stop=False, **CHAINS[chain]).float(), values[mask][:40].unflatten(0, (10, 4))
    em.fit(head, rows, tags=torch.tensor([[0, 0, 0, 1]] * 10), prior=prior, **QUICK)
    moves = head.moves(head.context(None)).exp().squeeze()
    torch.testing.assert_close(moves.sum(1) - (chain == "semi") * moves.diagonal(), torch.ones(len(moves)))
    assert_usable(head, rows)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_a_state_that_em_empties_stays_as_it_was(covariance):
    head = HMM(None, 2, observation_model=Gaussian(1, covariance=covariance), stop=False).double()
    head.observation_model.set_law([0, 1e4], [1, 2])
    values = torch.randn(1, 200, 1, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    em.fit(head, values, prior=0, initialise=False)
    law = head.observation_model.law()
    np.testing.assert_allclose(law.mean.flatten(), [values.mean(), 1e4])
    np.testing.assert_allclose(law.covariance.flatten(), [values.var(correction=0), 2])
    assert_usable(head, values)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
@pytest.mark.parametrize("min_scale, floor", [(0.01, 0.01), (1e-12, 1e-5)])
def test_a_collapsing_variance_stops_at_the_floor(covariance, min_scale, floor):
    values = np.r_[np.random.default_rng(0).normal(size=100), [8.0] * 50]
    head = HMM(None, 2, observation_model=Gaussian(1, min_scale, covariance=covariance)).double()
    em.fit(head, [values], prior=0, **QUICK)
    assert head.observation_model.law().covariance.min().sqrt() == pytest.approx(floor * values.std())


@pytest.mark.parametrize("prior", [0, 1])
@pytest.mark.parametrize("data", ["constant", "one step", "copied feature"])
@pytest.mark.parametrize("law", LAWS)
def test_degenerate_data(law, data, prior):
    values = torch.arange(1 if data == "one step" else 12)[None] % (1 if data == "constant" else 4)
    values = values if law.startswith("table") else values[..., None].expand(-1, -1, 2) + 0.1
    head = make_head(law).float()
    assert falls(em.fit(head, values, prior=prior, restarts=2, iterations=5).history) < 1e-7
    assert_usable(head, values)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_a_floor_that_hides_the_states_warns(covariance):
    rng = np.random.default_rng(0)
    walk = (20 + rng.normal(size=2000) * (1 + 2 * (np.arange(2000) // 100 % 2))).cumsum()
    with pytest.warns(RuntimeWarning, match="Lower the Gaussian's min_scale"):
        em.fit(HMM(None, 2, observation_model=Gaussian(1, covariance=covariance, order=1)), [walk], **QUICK)
    head = HMM(None, 2, observation_model=Gaussian(1, 1e-5, covariance=covariance, order=1), stop=False)
    em.fit(head, [walk])
    deviations = head.observation_model.law().covariance[0].flatten().sqrt()
    np.testing.assert_allclose(sorted(deviations), [1, 3], rtol=0.1)
    constant_state = np.r_[rng.normal(size=500), [8.0] * 2000]
    em.fit(HMM(None, 2, observation_model=Gaussian(1, covariance=covariance)), [constant_state], **QUICK)


def test_a_column_of_ids_warns():
    with pytest.warns(RuntimeWarning, match="each of the 4 sequences has one step"):
        em.fit(make_head("table"), np.arange(4)[:, None], **QUICK)


def test_every_form_of_tags_gives_one_fit():
    def fit(row):
        return em.fit(make_head("table", ["a", "b"]), [[0, 1, 2]], tags=[row], seed=np.int64(1), **QUICK)

    for row in (["b", None, "a"], [1, None, 0], np.array(["b", None, "a"]), torch.tensor([1, -100, 0])):
        assert fit(row) == fit([1, -100, 0])
    assert fit(np.array(["b", "b", "a"])) == fit([1, 1, 0])


def test_the_default_prior_leaves_unseen_symbols_possible():
    head = make_head("table")
    em.fit(head, [[0, 1, 0, 1, 1]], **QUICK)
    assert_usable(head, torch.tensor([[3, 2]]))


def test_the_best_restart_is_kept_and_the_seed_alone_decides():
    (values, mask, _), seen = ragged("mixture"), []
    head, twin = make_head("mixture"), make_head("mixture")
    state = torch.get_rng_state()
    result = em.fit(head, values, mask, restarts=4, iterations=3, on_step=lambda *step: seen.append(step[:2]))
    assert torch.get_rng_state().equal(state)
    assert seen == [(restart, step) for restart in range(4) for step in range(4)]
    assert result.history[-1] == max(result.restarts) > result.restarts[-1] and not result.converged
    assert head(mask=mask, observations=values).log_partition().sum().item() == pytest.approx(
        result.log_likelihood
    )
    torch.manual_seed(5)
    with torch.inference_mode():
        assert em.fit(twin, values.numpy(), mask.numpy(), restarts=4, iterations=3) == result
    assert em.fit(twin, values, mask, restarts=4, iterations=3, seed=1) != result


@pytest.mark.parametrize("chain", ["markov", "semi"])
@pytest.mark.parametrize("law", ["table", "table-pmc", "pairwise"])
def test_a_head_keeps_its_device_and_dtype_and_trains_on(law, chain, device):
    values, mask, tags = (part.to(device) for part in ragged(law))
    head = make_head(law, **CHAINS[chain]).to(device, torch.float32)
    em.fit(head, values, mask, **QUICK)
    result = em.fit(head, values, mask, iterations=1, initialise=False)
    loss = head.loss(tags=torch.full_like(tags, -100), mask=mask, observations=values, reduction="sum")
    assert loss.dtype == torch.float32 and loss.item() == pytest.approx(-result.log_likelihood, abs=0.05)
    loss.backward()
    assert all(weight.grad is None or weight.grad.isfinite().all() for weight in head.parameters())


@pytest.mark.parametrize("family", [HMM, PMC])
def test_gradient_training_with_weight_decay_goes_on_after_em(family):
    signal = torch.randn(2, 30, 1, generator=torch.Generator().manual_seed(0))
    head = family(None, ["O", "B-X", "I-X"], observation_model=Gaussian(1), stop=False)
    em.fit(head, signal, restarts=1, iterations=3)
    optimizer = torch.optim.Adam(head.parameters(), 1e-3, weight_decay=0.01)
    (-head(observations=signal).log_partition().sum()).backward()
    optimizer.step()
    assert all(weight.isfinite().all() for weight in head.parameters())
