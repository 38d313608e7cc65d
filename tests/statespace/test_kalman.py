"""The linear model against direct conditioning, on both back ends."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from joint_gaussian import close, condition, joint, random_covariance, random_pairwise, up_to

from pmmtorch.statespace import LinearGaussian, cpu

F64 = torch.float64


def holes(y, kind):
    y = y.clone()
    if kind == "shared":
        y[:, torch.rand(y.shape[1:]) < 0.3] = math.nan
    elif kind == "own":
        y[torch.rand(y.shape) < 0.3] = math.nan
        y[0, :2], y[-1] = math.nan, math.nan
    return y


@pytest.mark.parametrize("missing", ["none", "shared", "own"])
@pytest.mark.parametrize(
    "n, m, T, leading, rank",
    [
        (1, 1, 1, (), None),
        (2, 1, 2, (), None),
        (3, 2, 9, (), None),
        (3, 2, 9, (), 2),
        (5, 3, 7, (6,), None),
        (2, 5, 6, (3, 6), None),
        (4, 1, 6, (3, 1), 1),
        (17, 9, 4, (), None),
    ],
)
def test_equals_direct_conditioning(backend, device, n, m, T, leading, rank, missing):
    parameters = random_pairwise(n + m, *leading, rank=rank)
    model = LinearGaussian(**{name: x.to(device) for name, x in parameters.items()}, hidden_size=n)
    y = holes(torch.randn(3, T, m, dtype=F64), missing)
    given = y.to(device)
    filtered, smoothed, entropy = model.filter(given), model.smooth(given), model.entropy(given)
    for b in range(3):
        prior = joint(parameters, T, b)
        mean, covariance, log_prob = condition(*prior, y[b])
        for value in (model.log_prob(given), filtered.log_prob, smoothed.log_prob):
            close(value[b], log_prob)
        for t in range(T):
            close(smoothed.mean[b, t], mean[t, :n])
            close(smoothed.covariance[b, t], covariance[t, :n, t, :n])
            so_far = condition(*prior, up_to(y[b], t))
            close(filtered.mean[b, t], so_far[0][t, :n])
            close(filtered.covariance[b, t], so_far[1][t, :n, t, :n])
        path = covariance[:, :n, :, :n].reshape(T * n, T * n)
        close(entropy[b], -math.inf if rank else (2 * math.pi * math.e * path).logdet() / 2)


@pytest.mark.parametrize("pairwise", [False, True])
def test_converged_covariances_resume_after_a_gap(backend, pairwise):
    parameters = random_pairwise(4)
    parameters["transition"][:, 2:] *= pairwise
    y = torch.randn(37, 260, 2, dtype=F64)  # more rows than a block of lanes
    y[:, 90:93], y[:, 170:, 1] = math.nan, math.nan
    smoothed, prior = LinearGaussian(**parameters, hidden_size=2).smooth(y), joint(parameters, 260)
    for b in (0, 36):
        mean, covariance, log_prob = condition(*prior, y[b])
        close(smoothed.mean[b], mean[:, :2])
        close(smoothed.covariance[b], covariance.diagonal(0, 0, 2).permute(2, 0, 1)[:, :2, :2])
        close(smoothed.log_prob[b], log_prob)


@pytest.mark.parametrize("missing", ["none", "own"])
def test_threads_give_the_same_answer(missing):
    model, y = LinearGaussian(**random_pairwise(8), hidden_size=5), holes(torch.randn(70, 300, 3), missing)
    threads = torch.get_num_threads()
    try:
        answers = [torch.set_num_threads(count) or model.smooth(y) for count in (1, 3)]
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *answers))


@pytest.mark.parametrize("missing", ["none", "own"])
def test_running_out_of_slots_changes_nothing(monkeypatch, missing):
    parameters, y = random_pairwise(4), holes(torch.randn(3, 400, 2), missing)
    noise = parameters["noise"].requires_grad_()

    def results():
        model = LinearGaussian(**parameters, hidden_size=2)
        with torch.no_grad():
            smoothed = model.smooth(y)
        return *smoothed, *torch.autograd.grad(model.log_prob(y).sum(), noise)

    expected = results()
    monkeypatch.setattr(cpu, "_FIRST_ROOM", 5000)
    assert all(map(torch.equal, results(), expected))


def test_forecast(backend):
    parameters, y = random_pairwise(5, 8), holes(torch.randn(2, 6, 2, dtype=F64), "own")
    forecast = LinearGaussian(**parameters, hidden_size=3).forecast(y, 3)
    mean, covariance, _ = condition(*joint(parameters, 9), torch.cat([y[0], torch.full((3, 2), math.nan)]))
    covariance = covariance.diagonal(0, 0, 2).permute(2, 0, 1)[6:]
    expected = mean[6:, :3], covariance[:, :3, :3], mean[6:, 3:], covariance[:, 3:, 3:]
    for value, wanted in zip(forecast, expected, strict=True):
        close(value[0], wanted)


def test_stream_equals_the_filter():
    model, y = LinearGaussian(**random_pairwise(5, 7), hidden_size=3), holes(torch.randn(3, 8, 2), "own")
    stream, single, filtered = model.stream(), model.stream(), model.filter(y)
    for t in range(8):
        stream.copy().push(torch.ones(3, 2))
        step = stream.push(y[:, t])
        close(step.mean, filtered.mean[:, t])
        close(step.covariance, filtered.covariance[:, t])
        close(single.push(y[1, t]).mean, filtered.mean[1, t])
    close(step.log_prob, filtered.log_prob)


def test_entropy_of_a_triplet_and_of_padded_rows(backend):
    parameters, y = random_pairwise(5), torch.randn(2, 6, 2, dtype=F64)
    y[1, 4:] = math.nan
    entropy = LinearGaussian(**parameters, hidden_size=2, auxiliary_size=1).entropy(y, [6, 4])
    for b, T in enumerate([6, 4]):
        path = condition(*joint(parameters, T), y[b, :T])[1][:, :2, :, :2].reshape(2 * T, 2 * T)
        close(entropy[b], (2 * math.pi * math.e * path).logdet() / 2)


def assert_drawn_from(draws, mean, covariance):
    """Within 5 standard errors on each moment: a false alarm in under one run of a thousand."""
    draws, mean = draws.flatten(1), mean.flatten()
    covariance = covariance.reshape(len(mean), len(mean))
    scale = covariance.diagonal().sqrt()
    assert ((draws.mean(0) - mean).abs() <= 5 * scale / len(draws) ** 0.5).all()
    assert ((draws.T.cov() - covariance).abs() <= 5 * scale.outer(scale) * (2 / len(draws)) ** 0.5).all()


@pytest.mark.parametrize("leading, rank", [((), None), ((2, 4), 2)])
def test_samples(backend, leading, rank):
    parameters, y = random_pairwise(4, *leading, rank=rank), torch.randn(2, 5, 2, dtype=F64)
    y[1, 2, 0] = math.nan
    model, prior = LinearGaussian(**parameters, hidden_size=2), joint(parameters, 5, 1)
    z = torch.cat(model.sample(5, (20_000,)), -1)
    assert_drawn_from(z[:, 1] if leading else z, *map(torch.tensor, prior))
    mean, covariance, _ = condition(*prior, y[1])
    assert_drawn_from(model.sample_posterior(y, (20_000,))[:, 1], mean[:, :2], covariance[:, :2, :, :2])


def test_posterior_samples_of_an_explosive_model():
    one = torch.eye(1, dtype=F64)
    model, y = LinearGaussian.classical(1.5 * one, one, one, one, one[0], one), torch.randn(1, 500, 1)
    assert (model.sample_posterior(y, (4,)) - model.smooth(y).mean).abs().max() < 5


@pytest.mark.parametrize("varying", [False, True])
def test_classical_equals_statsmodels(backend, varying):
    peer = pytest.importorskip("statsmodels.tsa.statespace.kalman_smoother").KalmanSmoother(
        2, 3, 3, tolerance=0
    )
    T, steps = 120, (120,) if varying else ()
    p = random_pairwise(3, *steps, rank=2) | {
        "observation": torch.randn(*steps, 2, 3, dtype=F64),
        "observation_noise": random_covariance(*steps, 2),
        "observation_offset": torch.randn(*steps, 2, dtype=F64),
    }
    y = holes(torch.randn(1, T, 2, dtype=F64), "shared" if varying else "none")
    peer.bind(y[0].numpy())
    theirs = "transition", "state_cov", "state_intercept", "design", "obs_cov", "obs_intercept"
    for name, ours in zip(theirs, [name for name in p if name not in ("mean", "covariance")], strict=True):
        peer[name] = (p[ours].movedim(0, -1) if varying else p[ours]).numpy()
    peer["selection"] = np.eye(3)
    peer.initialize_known(p["mean"].numpy(), p["covariance"].numpy())
    expected, model = peer.smooth(), LinearGaussian.classical(**p)
    close(model.log_prob(y)[0], expected.llf_obs.sum())
    for result, name in ((model.filter(y), "filtered_state"), (model.smooth(y), "smoothed_state")):
        close(result.mean[0], getattr(expected, name).T)
        close(result.covariance[0], getattr(expected, f"{name}_cov").T)


def test_coloured_noise_equals_its_equations(backend):
    n, m, p, T = 3, 2, 2, 6
    F, G, H, J = (torch.randn(*shape, dtype=F64) / 2 for shape in ((n, n), (n, p), (m, n), (m, m)))
    Q, R, start, mean = (
        random_covariance(p),
        random_covariance(m),
        random_covariance(n),
        torch.randn(n).double(),
    )
    eye = torch.eye(2, dtype=F64)
    model = LinearGaussian.coloured(
        F,
        Q,
        H,
        R,
        mean,
        start,
        memory=0.8 * eye,
        observation_memory=-0.5 * eye,
        loading=G,
        observation_loading=J,
    )

    def path(x, u, v):
        steps = []
        for t in range(T):
            steps += [x, H @ x + J @ v[t]]
            x = F @ x + G @ u[t]
        return torch.cat(steps)

    zero, lags = torch.zeros(T, 2, dtype=F64), (torch.arange(T)[:, None] - torch.arange(T)).abs().double()
    weights = torch.cat(
        [x.flatten(1) for x in torch.autograd.functional.jacobian(path, (mean, zero, zero))], 1
    )
    sources = torch.block_diag(start, torch.kron(0.8**lags / 0.36, Q), torch.kron((-0.5) ** lags / 0.75, R))
    y = holes(torch.randn(1, T, m, dtype=F64), "shared")
    expected = condition(path(mean, zero, zero).numpy(), (weights @ sources @ weights.T).numpy(), y[0])
    smoothed = model.smooth(y)
    close(smoothed.mean[0], expected[0][:, :n])
    close(smoothed.covariance[0], expected[1].diagonal(0, 0, 2).permute(2, 0, 1)[:, :n, :n])
    close(smoothed.log_prob[0], expected[2])


def test_moving_average_whose_state_becomes_known(backend):
    """The filter's covariance falls to zero, where a Rauch-Tung-Striebel smoother divides by it."""
    F, Q = torch.tensor([[0.5, 1], [0, 0]], dtype=F64), torch.tensor([[1, 0.4], [0.4, 0.16]], dtype=F64)
    eye, y = torch.eye(2, dtype=F64), torch.randn(1, 80, 1, dtype=F64)
    model = LinearGaussian.classical(F, Q, eye[:1], torch.zeros(1, 1), torch.zeros(2), eye)
    mean, covariance, _ = condition(*joint(model.system._asdict(), 80), y[0])
    close(model.smooth(y).mean[0], mean[:, :2], 1e-12)
    close(model.smooth(y).covariance[0], covariance.diagonal(0, 0, 2).permute(2, 0, 1)[:, :2, :2], 1e-12)


@pytest.mark.parametrize("step", [0.1, 0.3, 0.7, 1.3])
def test_rounding_to_float32_gives_a_singular_noise_no_entropy(step):
    def entropy(noise, dtype):
        eye = torch.eye(2, dtype=dtype)
        model = LinearGaussian.classical([[1, step], [0, 1]], noise.to(dtype), eye[:1], [[1]], [0, 0], eye)
        return model.entropy(torch.zeros(1, 9, 1)).item()

    push = torch.tensor([step**2 / 2, step], dtype=F64)
    assert entropy(push.outer(push), torch.float32) == -math.inf
    full = push.outer(push) + 1e-3 * push.square().diag()
    assert entropy(full, torch.float32) == pytest.approx(entropy(full, F64), abs=1e-2)


def test_a_diffuse_start_keeps_its_digits(backend):
    """Against a straight line's posterior, in rational arithmetic."""
    y, diffuse = torch.randn(2, 20, 1, dtype=F64), 10**9
    y[1, :3] = math.nan
    eye = torch.eye(2, dtype=F64)
    model = LinearGaussian.classical([[1, 1], [0, 1]], 0 * eye, eye[:1], [[1]], [0, 0], diffuse * eye)
    covariance = model.smooth(y).covariance
    for b, first in enumerate([0, 3]):
        a, c, d = (sum(t**k for t in range(first, 20)) + Fraction(k != 1, diffuse) for k in range(3))
        start = torch.tensor(
            [[float(x / (a * d - c * c)) for x in row] for row in ((d, -c), (-c, a))], dtype=F64
        )
        for t in range(20):
            line = torch.tensor([[1, t], [0, 1]], dtype=F64)
            close(covariance[b, t], line @ start @ line.T, 1e-6)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_float32_covariances_stay_positive_over_100000_steps(missing):
    F, push = torch.tensor([[1, 0.1], [0, 1]]), torch.tensor([[0.005], [0.1]]) * 3.3
    model = LinearGaussian.classical(
        F, push @ push.T, [[1.0, 0]], [[1e-9]], torch.zeros(2), 1e4 * torch.eye(2)
    )
    y = torch.randn(1, 100_000, 1).masked_fill(torch.rand(1, 100_000, 1) < missing, math.nan)
    for mean, covariance, _ in (model.filter(y), model.smooth(y)):
        assert covariance.dtype == torch.float32 and mean.isfinite().all()
        assert torch.equal(covariance, covariance.mT)
        assert torch.linalg.eigvalsh(covariance.double()).min() >= 0


def leaves(parameters):
    """A function that makes the model from unconstrained tensors, and those tensors."""
    names = list(parameters)

    def build(*values):
        given = dict(zip(names, values, strict=True))
        given |= {name: (given[name] + given[name].mT) / 2 for name in ("noise", "covariance")}
        return LinearGaussian(**given, hidden_size=2)

    return build, [x.requires_grad_() for x in parameters.values()]


@pytest.mark.parametrize("missing", ["none", "shared", "own"])
@pytest.mark.parametrize("T, leading", [(1, ()), (5, ()), (5, (6,)), (4, (3, 3)), (4, (3, 1))])
def test_gradients_equal_finite_differences(T, leading, missing):
    parameters, gaps = random_pairwise(4, *leading), holes(torch.zeros(3, T, 2, dtype=F64), missing)
    parameters["transition"][..., 2:] *= bool(leading)  # zeros have gradients too
    build, values = leaves(parameters)

    def results(y, *values):
        model, y = build(*values), y + gaps
        return model.log_prob(y), model.entropy(y), *model.smooth(y)[:2], model.filter(y).mean

    assert torch.autograd.gradcheck(
        results, [torch.randn_like(gaps).requires_grad_(), *values], fast_mode=True
    )


def test_second_derivatives_and_transforms():
    (build, values), y = leaves(random_pairwise(3)), torch.randn(2, 4, 1, dtype=F64)
    assert torch.autograd.gradgradcheck(lambda *x: build(*x).log_prob(y), values, fast_mode=True)
    model = build(*(x.detach() for x in values))
    expected = torch.autograd.functional.jacobian(model.log_prob, y)
    close(torch.func.jacrev(model.log_prob)(y), expected)
    close(torch.func.jvp(model.log_prob, (y,), (torch.ones_like(y),))[1], expected.sum((1, 2, 3)))


def test_gradients_when_the_covariance_starts_at_its_limit(backend):
    """Its value never moves, but its derivatives take hundreds of steps to settle."""
    one, y = torch.eye(1, dtype=F64), torch.randn(1, 700, 1, dtype=F64)
    limit = (0.01 + math.sqrt(0.01**2 + 4 * 0.01)) / 2

    def results(noise):
        model = LinearGaussian.classical(one, noise, one, one, one[0], limit * one)
        smoothed = model.smooth(y)
        return model.log_prob(y), smoothed.mean[:, 650], smoothed.covariance[:, 650]

    assert torch.autograd.gradcheck(results, [(0.01 * one).requires_grad_()], eps=1e-7, atol=1e-6, rtol=1e-6)
