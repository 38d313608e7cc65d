"""Nonlinear and switching models, against the Kalman filter, quadrature and enumeration."""

import itertools
import math

import pytest
import torch
from joint_gaussian import close, condition, joint, random_covariance, random_pairwise, up_to

from pmmtorch.statespace import LinearGaussian, Nonlinear, Switching, particles

F64 = torch.float64


def twins(form, T=6):
    """One linear model as both classes, with y drawn from it."""
    p = random_pairwise(2 if form == "classical" else 4, rank=3 if form == "singular" else None)
    F, Q, c, mean, start = p.values()
    if form == "classical":
        H, R = torch.randn(2, 2, dtype=F64), random_covariance(2) + torch.eye(2)
        linear = LinearGaussian.classical(**p, observation=H, observation_noise=R)
        model = Nonlinear.classical(lambda x, t: x @ F.T + c, Q, lambda x, t: x @ H.T, R, mean, start)
    else:
        sizes = {"hidden_size": 1, "auxiliary_size": 1} if form == "triplet" else {"hidden_size": 2}
        linear = LinearGaussian(**p, **sizes)
        model = Nonlinear(lambda z, t: z @ F.T + c, Q, mean, start, **sizes)
    y = linear.sample(T, (2,))[1]
    y[0, 2], y[1, 3, 0] = math.nan, math.nan
    return linear, model, y


FORMS = ["pairwise", "triplet", "singular", "classical"]


@pytest.mark.parametrize("form", FORMS)
def test_the_extended_filter_is_exact_on_a_linear_model(form):
    linear, model, y = twins(form)
    for found, expected in zip(
        (*model.extended_filter(y), *model.extended_smooth(y)),
        (*linear.filter(y), *linear.smooth(y)),
        strict=True,
    ):
        close(found, expected)


def test_the_extended_filter_equals_the_textbook_recursion_and_has_gradients():
    y = torch.randn(1, 5, 1, dtype=F64)

    def run(a):
        model = Nonlinear.classical(
            lambda x, t: a * x.sin() + t, [[0.3]], lambda x, t: x**2, [[0.5]], [1], [[2]]
        )
        return model.extended_filter(y)

    result, mean, variance = run(0.8), 1.0, 2.0
    for t in range(5):
        gain = variance * 2 * mean / (4 * mean**2 * variance + 0.5)
        mean, variance = mean + gain * (y[0, t].item() - mean**2), (1 - gain * 2 * mean) * variance
        close(result.mean[0, t, 0], mean)
        close(result.covariance[0, t, 0, 0], variance)
        mean, variance = 0.8 * math.sin(mean) + t, (0.8 * math.cos(mean)) ** 2 * variance + 0.3
    assert torch.autograd.gradcheck(run, [torch.tensor(0.8, dtype=F64, requires_grad=True)], fast_mode=True)


def gap(found, expected):
    return max((a - b).abs().max() for a, b in zip(found[:3], expected, strict=True))


def assert_centred(runs, expected):
    """The mean of 24 runs is within 6 standard errors: a false alarm for 4 values in a million."""
    assert ((runs.mean(0) - expected).abs() <= 6 * runs.std(0) / 24**0.5 + 1e-8).all()


@pytest.mark.parametrize("form", FORMS)
def test_particles_converge_to_the_kalman_answers(form):
    linear, model, y = twins(form)
    y = y[:1].expand(24, -1, -1).clone()
    y[:, 3, 0] = math.nan
    for run, exact in ((model.particle_filter, linear.filter), (model.particle_smooth, linear.smooth)):
        few, many = run(y, 20), run(y, 1280)
        for rough, close_by, expected in zip(few, many, exact(y[:1]), strict=False):
            assert (close_by - expected).norm() < (rough - expected).norm() / 4  # 8 in theory
            assert_centred(close_by, expected)
        assert ((few.effective_size > 0.999) & (few.effective_size < 20.001)).all()


def test_the_likelihood_estimate_is_unbiased():
    linear, model, y = twins("classical")
    ratios = (model.particle_filter(y[:1].expand(4000, -1, -1), 8).log_prob - linear.log_prob(y[:1])).exp()
    assert (ratios.mean() - 1).abs() < 4 * ratios.std() / 4000**0.5 < 0.1


def test_the_smoother_keeps_many_early_particles():
    _, model, y = twins("classical", T=150)
    assert model.particle_smooth(y, 200).effective_size[:, :10].mean() > 20


def test_particles_equal_quadrature_when_the_noise_depends_on_the_state():
    def noise(z, t):
        return torch.stack([0.3 + 0.2 * z[..., 0].square(), torch.full_like(z[..., 0], 0.4)], -1).diag_embed()

    def move(z, t):
        return torch.stack([z[..., 0].sin(), 0.3 * z[..., 1]], -1)

    model = Nonlinear(move, noise, [0.5, 0], [[1, 0], [0, 0.4]], 1, observation=lambda x, t: x.square())
    y, grid = model.sample(5)[1], torch.linspace(-8, 8, 801, dtype=F64)

    def density(value, mean, variance):
        return (-((value - mean) ** 2) / (2 * variance)).exp() / (2 * math.pi * variance) ** 0.5

    kernel = 0.02 * density(grid, grid.sin()[:, None], 0.3 + 0.2 * grid[:, None] ** 2)
    fits = density(y - 0.3 * torch.cat([0 * y[:1], y[:-1]]), grid**2, 0.4)
    forward, backward = [0.02 * density(grid, 0.5, 1) * fits[0]], [torch.ones_like(grid)]
    for t in range(1, 5):
        forward.append(forward[-1] @ kernel * fits[t])
        backward.insert(0, kernel @ (fits[-t] * backward[0]))
    forward, backward = torch.stack(forward), torch.stack(backward)
    for run, weights in ((model.particle_filter, forward), (model.particle_smooth, forward * backward)):
        result, weights = run(y.expand(24, -1, -1), 1000), weights / weights.sum(1, keepdim=True)
        assert_centred(result.mean.flatten(1), weights @ grid)
        assert_centred(result.covariance.flatten(1), weights @ grid**2 - (weights @ grid) ** 2)
        assert_centred(result.log_prob, forward[-1].sum().log())
        assert result.mean.std(0).max() < 0.2


def test_the_particle_likelihood_has_the_right_gradient():
    a, y = torch.tensor([[0.7]], dtype=F64, requires_grad=True), 2 * torch.randn(1, 8, 1, dtype=F64)
    linear = LinearGaussian.classical(a, [[1]], [[1]], [[1]], [0], [[1]])
    model = Nonlinear.classical(lambda x, t: x @ a, [[1]], lambda x, t: x, [[1]], [0], [[1]])
    (expected,) = torch.autograd.grad(linear.log_prob(y).sum(), a)
    (found,) = torch.autograd.grad(model.particle_filter(y, 50_000).log_prob.sum(), a)
    assert found.item() == pytest.approx(expected.item(), rel=0.05)


def regimes(rank=None):
    """Three regimes, one of which cannot follow another, and y drawn from them."""
    laws = [random_pairwise(4, rank=rank) for _ in range(3)]
    switch = torch.tensor([[0.7, 0.3, 0], [0.2, 0.5, 0.3], [0.3, 0.1, 0.6]], dtype=F64)
    start = torch.tensor([0.5, 0.2, 0.3], dtype=F64)
    model = Switching([LinearGaussian(**law, hidden_size=2) for law in laws], switch, start)
    y = model.sample(4)[2]
    y[2, 0] = math.nan
    return model, (laws, switch, start), y


def enumerated(laws, switch, start, y):
    """The means, covariances, log p(y) and regime probabilities, over every path of regimes."""
    T, rows = len(y), []
    for path in itertools.product(range(len(laws)), repeat=T):
        law = laws[path[0]] | {
            name: torch.stack([laws[k][name] for k in path[1:]]) for name in ("transition", "noise", "offset")
        }
        mean, covariance, log_prob = condition(*joint(law, T), y)
        prior = start[path[0]] * switch[path[:-1], path[1:]].prod()
        squares = covariance.diagonal(0, 0, 2).permute(2, 0, 1) + mean[..., None] * mean[:, None]
        rows.append(
            (prior * math.exp(log_prob), mean[:, :2], squares[:, :2, :2], torch.eye(len(laws))[[*path]])
        )
    total = sum(row[0] for row in rows)
    mean, squares, shares = (sum(row[0] * row[i].double() for row in rows) / total for i in (1, 2, 3))
    return mean, squares - mean[..., None] * mean[:, None], total.log(), shares


@pytest.mark.parametrize("rank", [None, 2, 1])
def test_switching_equals_enumeration(rank):
    model, laws, y = regimes(rank)
    filtered, smoothed = model.particle_filter(y[None], 27), model.particle_smooth(y[None], 10_000)
    for t in range(4):
        mean, covariance, log_prob, shares = enumerated(*laws, up_to(y, t))
        close(filtered.mean[0, t], mean[t])
        close(filtered.covariance[0, t], covariance[t])
        close(filtered.regimes[0, t], shares[t])
    close(filtered.log_prob[0], log_prob)
    close(smoothed.log_prob[0], log_prob)
    close(smoothed.regimes[0], shares, 0.02)
    close(smoothed.mean[0], mean, 0.04)
    close(smoothed.covariance[0], covariance, 0.08)


def test_the_switching_smoother_does_not_mind_a_far_origin():
    def model(origin):
        eye = torch.eye(2, dtype=torch.float64)
        noises = (1e-4 * eye, 0.1 * eye)
        models = [
            LinearGaussian.classical([[1, 1], [0, 1]], q, eye[:1], [[0.01]], [origin, 0], eye) for q in noises
        ]
        return Switching(models, [[0.9, 0.1], [0.1, 0.9]])

    y = model(0).sample(15, (1,))[2]
    near, far = (model(x).particle_smooth(y + x, 50, torch.Generator().manual_seed(0)) for x in (0, 1e8))
    close(far.regimes, near.regimes, 0.05)


def test_too_few_switching_particles_are_still_unbiased():
    """Once each run is weighted by its likelihood estimate."""
    model, laws, y = regimes()
    _, _, log_prob, shares = enumerated(*laws, y)
    for run, rows, steps in ((model.particle_filter, 4000, [3]), (model.particle_smooth, 500, [0, 1, 2, 3])):
        result = run(y.expand(rows, -1, -1), 6)
        masses = (result.log_prob - log_prob).exp()[:, None, None] * result.regimes[:, steps]
        assert result.log_prob.std() > 0
        assert ((masses.mean(0) - shares[steps]).abs() < 4 * masses.std(0) / rows**0.5 + 1 / rows).all()


def test_pruning_keeps_distinct_particles_and_their_mass():
    log_weights = (3 * torch.randn(50, 12, dtype=F64)).masked_fill(torch.rand(50, 12) < 0.4, -math.inf)
    index, kept = particles.prune(log_weights, 5, None)
    assert all(len(set(row)) == 5 for row in index.tolist())
    close(kept.logsumexp(1), log_weights.logsumexp(1))


def test_one_regime_is_the_linear_model_with_its_rows_and_steps():
    linear, y = LinearGaussian(**random_pairwise(4, 2, 5), hidden_size=2), torch.randn(2, 6, 2, dtype=F64)
    model = Switching([linear], [[1]])
    assert gap(model.particle_filter(y, 3), linear.filter(y)) < 1e-8
    assert gap(model.particle_smooth(y, 3), linear.smooth(y)) < 1e-8


def test_samples_follow_the_models():
    linear, model, _ = twins("classical")
    for found, expected in zip(model.sample(3, (40_000,)), linear.sample(3, (40_000,)), strict=True):
        close(found.flatten(1).T.cov(), expected.flatten(1).T.cov(), 0.15)
        close(found.mean(0), expected.mean(0), 0.06)
    model, laws, y = regimes()
    mean, _, _, shares = enumerated(*laws, y[:3] * math.nan)
    path, x, _ = model.sample(3, (40_000,))
    close(torch.eye(3)[path].mean(0), shares, 0.012)
    close(x.mean(0), mean, 0.05)


def test_a_generator_repeats_a_run():
    for model, y in (twins("pairwise")[1:], (regimes()[0], torch.randn(1, 5, 2))):
        a, b, c = (
            model.particle_smooth(y, 9, torch.Generator().manual_seed(seed)).mean for seed in (1, 1, 2)
        )
        assert torch.equal(a, b) and not torch.equal(a, c)


def test_every_model_runs_on_the_device(device):
    p = {name: x.to(device) for name, x in random_pairwise(3).items()}
    linear = LinearGaussian(**p, hidden_size=2)
    model = Nonlinear(
        lambda z, t: z @ p["transition"].T + p["offset"], p["noise"], p["mean"], p["covariance"], 2
    )
    switching = Switching([linear, linear], [[0.5, 0.5], [0.5, 0.5]])
    y = torch.stack([x.sample(4)[-1] for x in (linear, model, switching)])
    assert gap(switching.particle_smooth(y, 8), linear.smooth(y)) < 1e-8
    assert gap(model.extended_smooth(y), linear.smooth(y)) < 1e-8
    assert gap(model.particle_smooth(y, 3000), linear.smooth(y)) < 0.5
