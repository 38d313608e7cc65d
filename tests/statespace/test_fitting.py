"""EM and gradient fitting, against the textbook, closed-form M steps and each other."""

import math

import pytest
import torch
from joint_gaussian import close, condition, joint, random_covariance, random_pairwise
from torch import nn

from pmmtorch.statespace import LinearGaussian, LinearGaussianModule, as_covariance, fit_em

F64 = torch.float64
LEVEL = ["transition", "observation", "mean", "covariance"]


def nile(dtype=F64):
    flow = pytest.importorskip("statsmodels.datasets.nile").load().data["volume"].to_numpy()
    one = torch.eye(1, dtype=dtype)
    model = LinearGaussian.classical(one, 1e3 * one, one, 1e3 * one, 0 * one[0], 1e9 * one)
    return model, torch.tensor(flow, dtype=dtype).view(1, -1, 1)


def assert_textbook(model):
    assert model.parameters["observation_noise"].item() == pytest.approx(15_099, rel=0.02)
    assert model.parameters["noise"].item() == pytest.approx(1_469, rel=0.02)


@pytest.mark.parametrize("dtype", [torch.float32, F64])
def test_em_finds_the_nile_variances(dtype):
    model, y = nile(dtype)
    fit = fit_em(model, y, fixed=LEVEL)
    assert fit.converged and fit.model.dtype == dtype
    assert_textbook(fit.model)
    assert all(torch.equal(fit.model.parameters[name], model.parameters[name]) for name in LEVEL)


def test_gradient_finds_the_nile_variances():
    model, y = nile()
    module = LinearGaussianModule(model, fixed=LEVEL)
    optimizer = torch.optim.LBFGS(module.parameters(), max_iter=50, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := module.loss(y)).backward()
        return loss

    optimizer.step(closure)
    assert_textbook(module())
    again = LinearGaussianModule(model, fixed=LEVEL)
    again.load_state_dict(module.state_dict())
    assert again.loss(y) == module.loss(y)


@pytest.mark.parametrize("missing", [0, 0.3])
def test_one_pairwise_step_is_least_squares_on_the_posterior(missing):
    parameters, (B, T, D) = random_pairwise(3), (5, 6, 3)
    y = torch.randn(B, T, 2, dtype=F64).masked_fill(torch.rand(B, T, 2) < missing, math.nan)
    moves, starts = torch.zeros(2 * D + 1, 2 * D + 1, dtype=F64), []
    for row in y:
        mean, covariance, _ = condition(*joint(parameters, T), row)
        starts.append((mean[0], covariance[0, :, 0] + mean[0].outer(mean[0])))
        for t in range(T - 1):
            point = torch.cat([torch.ones(1), mean[t], mean[t + 1]])
            moves += point.outer(point)
            moves[1:, 1:] += covariance[t : t + 2, :, t : t + 2].reshape(2 * D, 2 * D)
    slopes = moves[-D:, :-D] @ moves[:-D, :-D].inverse()
    mean, square = (torch.stack(x).mean(0) for x in zip(*starts, strict=True))
    fitted = fit_em(LinearGaussian(**parameters, hidden_size=1), y, iterations=1).model.parameters
    close(fitted["offset"], slopes[:, 0])
    close(fitted["transition"], slopes[:, 1:])
    close(fitted["noise"], (moves[-D:, -D:] - slopes @ moves[:-D, -D:]) / (B * (T - 1)))
    close(fitted["mean"], mean)
    close(fitted["covariance"], square - mean.outer(mean))


def classical(*steps):
    return LinearGaussian.classical(
        **random_pairwise(2),
        observation=torch.randn(2, 2, dtype=F64),
        observation_noise=random_covariance(*steps, 2),
        observation_offset=torch.randn(2, dtype=F64),
    )


def coloured():
    p, eye = random_pairwise(2), torch.eye(2, dtype=F64)
    return LinearGaussian.coloured(
        p["transition"], p["noise"], eye, eye, p["mean"], eye, memory=0.5 * eye, observation_memory=-0.3 * eye
    )


@pytest.mark.parametrize(
    "make, held",
    [
        (lambda: LinearGaussian(**random_pairwise(4), hidden_size=2), []),
        (lambda: LinearGaussian(**random_pairwise(4, rank=3), hidden_size=2), []),
        (classical, []),
        (lambda: classical(15), ["observation_noise"]),
        (coloured, ["transition", "observation"]),
    ],
)
def test_em_climbs_and_holds_any_parameters(make, held):
    for _ in range(4):
        model, y = make(), torch.randn(6, 15, 2, dtype=F64).masked_fill(torch.rand(6, 15, 2) < 0.2, math.nan)
        fixed = held + [name for name in model.parameters if name != "mean" and torch.rand(()) < 0.4]
        fit = fit_em(model, y, fixed, iterations=4)
        assert (torch.tensor(fit.log_probs).diff() > 0).all() and len(fit.log_probs) == 5
        close(fit.model.log_prob(y).sum(), fit.log_probs[-1])
        for name, value in model.parameters.items():
            assert torch.equal(fit.model.parameters[name], value) == (name in fixed)


@torch.inference_mode()
def test_em_runs_in_inference_mode():
    before, after = fit_em(classical(), torch.randn(1, 9, 2, dtype=F64), iterations=1).log_probs
    assert after > before


def test_em_stops_where_the_gradient_vanishes():
    model = classical()
    y, free = model.sample(60, (8,))[1], ["transition", "observation_noise", "observation_offset"]
    fit = fit_em(model, y, set(model.parameters) - set(free), tolerance=1e-7)
    slopes = []
    for point in (model, fit.model):
        leaves = {name: point.parameters[name].clone().requires_grad_() for name in free}
        gradients = torch.autograd.grad(point.replace(**leaves).log_prob(y).sum(), list(leaves.values()))
        slopes.append(max(x.abs().max() for x in gradients))
    assert fit.converged and slopes[1] < slopes[0] / 20


def test_a_network_learns_when_the_sensor_is_noisy():
    class Noise(nn.Linear):
        def forward(self, features):
            return as_covariance(super().forward(features)[..., None])

    one, storm = torch.eye(1), torch.randint(2, (8, 100, 1)).float()
    start = LinearGaussian.classical(0.9 * one, 0.1 * one, one, one, one[0], one)
    y = start.replace(observation_noise=(0.25 + 8.75 * storm)[..., None]).sample(100)[1]
    module = LinearGaussianModule(start, [*LEVEL, "noise"], observation_noise=Noise(1, 1))
    optimizer = torch.optim.Adam(module.parameters(), 0.1)
    for _ in range(80):
        optimizer.zero_grad()
        module.loss(y, storm).backward()
        optimizer.step()
    learned = module.networks["observation_noise"](torch.tensor([[0.0], [1.0]])).flatten().tolist()
    assert learned == pytest.approx([0.25, 9], rel=0.25)
