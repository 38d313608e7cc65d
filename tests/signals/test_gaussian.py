"""The Gaussian observation model, against SciPy's densities."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from pmmtorch import HMM, PMC, PMM, nets

KINDS = {
    "diagonal": {},
    "full": {"covariance": "full"},
    "mixture": {"components": 2},
    "autoregressive": {"order": 2},
    "pairwise": {"pairwise": True},
    "everything": {"covariance": "full", "components": 2, "order": 1, "pairwise": True},
}
SCALES, OFFSETS = np.array([1e-4, 1e5]), np.array([3.0, -1e9])


def shaken(head, amount=0.3):
    with torch.no_grad():
        for parameter in head.parameters():
            parameter += amount * torch.randn_like(parameter)
    return head


def fitted(family, options, scales=SCALES, offsets=OFFSETS):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    vectors, tags = rng.normal(size=(60, 2)) * scales + offsets, rng.integers(3, size=60)
    model = nets.Gaussian.fit([vectors], [tags], **options)
    return family(None, 3, observation_model=model).double(), torch.from_numpy(vectors)


def scipy_density(law, row, state, vector, past):
    terms = []
    for mean, covariance, slopes, weight in zip(*(part[row, state].numpy() for part in law), strict=True):
        covariance = covariance if covariance.ndim == 2 else np.diag(covariance)
        units = np.sqrt(covariance.diagonal())  # SciPy takes such unequal scales for a singular matrix.
        normal = multivariate_normal(cov=covariance / np.outer(units, units))
        terms.append(np.log(weight / units.prod()) + normal.logpdf((vector - mean - slopes @ past) / units))
    return logsumexp(terms)


@pytest.mark.parametrize("kind", KINDS)
def test_densities_are_those_of_the_reported_law(kind):
    head, vectors = fitted(PMC, KINDS[kind])
    model = shaken(head).observation_model
    law, vectors = model.law(), vectors[:4]
    got = model.log_prob(vectors[None], torch.zeros(1, 4, 128, dtype=torch.float64))[0].detach()
    padded = np.concatenate([np.tile(model.standard.centre, (2, 1)), vectors])
    for t in range(4):
        past = padded[t + 1 : t + 1 - model.order if t + 1 >= model.order else None : -1].flatten()
        for row in [-1] if t == 0 else range(3 if model.pairwise else 1):
            expected = [scipy_density(law, row, state, padded[t + 2], past) for state in range(3)]
            np.testing.assert_allclose(got[t, row] if model.pairwise else got[t], expected, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_law_that_is_set_is_kept_whatever_the_context(kind):
    head, vectors = fitted(PMM, KINDS[kind])
    model = shaken(head).observation_model
    law, context = model.law(), torch.randn(1, 60, 128, dtype=torch.float64)
    before = model.log_prob(vectors[None], 0 * context)
    assert not torch.allclose(model.log_prob(vectors[None], context), before)
    model.set_law(*law)
    torch.testing.assert_close(model.log_prob(vectors[None], context), before)
    with torch.no_grad():
        torch.testing.assert_close(model.log_prob(vectors[None], context), before)


@pytest.mark.parametrize("options", [{}, {"components": 2, "order": 1, "pairwise": True}])
def test_the_density_integrates_to_one_in_any_context(options):
    torch.manual_seed(0)
    head = PMM(None, 2, observation_model=nets.Gaussian(1, **options), hidden_size=4)
    model, grid = shaken(head).double().observation_model, torch.linspace(-60, 60, 6001, dtype=torch.float64)
    pairs = torch.stack([torch.full_like(grid, 0.7), grid], 1)[..., None]
    density = model.log_prob(pairs, torch.randn(4).double().expand(len(grid), 2, 4))[:, 1].exp()
    torch.testing.assert_close(torch.trapezoid(density, grid, dim=0), torch.ones_like(density[0]))


@pytest.mark.parametrize("family", [HMM, PMC, PMM])
def test_an_autoregression_skips_masked_positions(family):
    head, vectors = fitted(family, {"order": 2})
    mask = torch.tensor([[0, 1, 1, 0, 0, 1, 1, 0]]).bool()
    holed = vectors[None, :8].masked_fill(~mask[..., None], torch.nan)
    whole = shaken(head)(observations=vectors[None, :8][:, mask[0]]).log_partition()
    torch.testing.assert_close(head(mask=mask, observations=holed).log_partition(), whole)


@pytest.mark.parametrize("kind", KINDS)
def test_units_change_only_the_constant_of_the_density(kind):
    plain, small = fitted(PMC, KINDS[kind], 1, 0)
    scaled, large = fitted(PMC, KINDS[kind])
    one, other = plain(observations=small[None]), scaled(observations=large[None])
    torch.testing.assert_close(one.marginals(), other.marginals(), atol=1e-5, rtol=0)
    difference = (one.log_partition() - other.log_partition()).item()
    assert difference == pytest.approx(60 * np.log(SCALES).sum(), abs=1e-3)


def test_the_first_estimate_recovers_a_switching_autoregression():
    rng, slopes = np.random.default_rng(0), [0.9, -0.5]
    tags, signal = np.repeat(rng.integers(2, size=200), 40), np.zeros(8000)
    for t in range(1, 8000):
        signal[t] = 5 * tags[t] + slopes[tags[t]] * signal[t - 1] + rng.normal(scale=1 + tags[t])
    model = nets.Gaussian.fit([signal], [tags], order=1)
    law = HMM(None, 2, observation_model=model).observation_model.law()
    np.testing.assert_allclose(law.slopes[0].flatten(), slopes, atol=0.04)
    np.testing.assert_allclose(law.mean[0].flatten(), [0, 5], atol=0.2)
    np.testing.assert_allclose(law.covariance[0].flatten(), [1, 4], rtol=0.08)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_a_collapsing_variance_stops_at_the_floor(covariance):
    torch.manual_seed(0)
    tags = torch.arange(40) // 20
    vectors = torch.stack([100.0 * tags, 100.0 * tags, torch.full((40,), 7.0)], 1)
    model = nets.Gaussian.fit([vectors], [tags.tolist()], covariance=covariance, components=2)
    head = HMM(None, 2, observation_model=model)
    optimiser = torch.optim.Adam(head.parameters(), lr=1.0)
    for _ in range(60):
        optimiser.zero_grad()
        head.loss(tags=tags[None], observations=vectors[None]).backward()
        optimiser.step()
    densities = head.observation_model.log_prob(vectors[None], None)
    ceiling = -np.log(1e-3 * np.sqrt(2 * np.pi) * np.array([50, 50, 1])).sum()
    assert densities.isfinite().all() and densities.max() <= ceiling + 1e-3


def test_bad_input_is_named():
    head = HMM(None, 2, observation_model=nets.Gaussian(2))
    bad = torch.zeros(2, 3, 2)
    for value, message in ((torch.nan, "row 1 .* NaN"), (1e30, "row 1 .* standard deviations")):
        bad[1, 2, 0] = value
        with pytest.raises(ValueError, match=message):
            head(observations=bad)
    with pytest.raises(ValueError, match=r"must be \[B,T,2\]"):
        head(observations=torch.zeros(1, 3, 5))
    with pytest.raises(ValueError, match="needs a PMC or PMM"):
        HMM(None, 2, observation_model=nets.Gaussian(2, pairwise=True))
    with pytest.raises(ValueError, match="sequence 1: feature 0 is nan at step 1"):
        nets.Gaussian.fit([[1.0], [2.0, np.nan]])
    with pytest.raises(ValueError, match="positive semi-definite"):
        head.observation_model.set_law(torch.zeros(2, 2), -torch.ones(2, 2))
