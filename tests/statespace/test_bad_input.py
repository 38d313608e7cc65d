"""What is refused, with its cause and place, and the forms of good input that must agree."""

import math
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from joint_gaussian import close, random_pairwise

from pmmtorch.statespace import LinearGaussian, LinearGaussianModule, Nonlinear, Switching, fit_em

EYE, Y = torch.eye(3), torch.zeros(2, 5, 1)


def linear(**changes):
    given = {"transition": EYE / 2, "noise": EYE, "mean": torch.zeros(3), "covariance": EYE, "hidden_size": 2}
    return LinearGaussian(**given | changes)


def nonlinear(transition=lambda z, t: z / 2, noise=EYE):
    return Nonlinear(transition, noise, torch.zeros(3), EYE, 2)


def changed(tensor, index, value):
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


MOVES = EYE.expand(4, 3, 3)
BLIND = changed(MOVES, (2, 2, 2), 0)  # y[3] has no noise of its own
CASES = {
    r"noise must have shape \[3,3\].* got \[2, 2\]": lambda: linear(noise=torch.eye(2)),
    r"transition must have shape .* got \[2, 3\]": lambda: linear(transition=EYE[:2]),
    r"mean must have shape \[3\]": lambda: linear(mean=torch.zeros(2)),
    "leave none for y": lambda: linear(hidden_size=3),
    "hidden_size must be an integer": lambda: linear(hidden_size=1.5),
    "disagree on the batch size": lambda: linear(mean=torch.zeros(2, 3), covariance=MOVES),
    r"y must have shape \[B,T,1\].* got \[5, 1\]": lambda: linear().filter(Y[0]),
    r"y must have shape .* got \[2, 0, 1\]": lambda: linear().smooth(Y[:, :0]),
    "y has 2 rows, but the model's parameters have 4": lambda: linear(covariance=MOVES).filter(Y),
    "reach 5 steps, but 7 are needed": lambda: linear(noise=MOVES).forecast(Y, 2),
    "reach 2 steps, but 5": lambda: LinearGaussian.classical(
        EYE, EYE, MOVES[:2, :1], [[1]], EYE[0], EYE
    ).filter(Y),
    "reach 2 steps, but 3": lambda: nonlinear().linearise(Y[:, :2]).forecast(Y[:, :2], 1),
    "reach 2 steps, but 4": lambda: Nonlinear.classical(
        lambda x, t: x, EYE, lambda x, t: x, MOVES[:2], EYE[0], EYE
    ).sample(4),
    "pad the ends of shorter sequences with NaN": lambda: linear().filter([Y[0], Y[1, :3]]),
    "row 0: the state has overflowed": lambda: linear(transition=10 * EYE, mean=EYE[0]).log_prob(
        torch.full((1, 400, 1), math.nan)
    ),
    "a noise has collapsed": lambda: fit_em(linear(), Y),
    r"lengths must be .* got \[1.5": lambda: linear().entropy(Y, [1.5, 1]),
    "row 1, step 3: y is infinite": lambda: linear().log_prob(changed(Y, (1, 3), math.inf)),
    "transition is not finite at step 1": lambda: linear(transition=changed(MOVES, (1, 0, 0), math.nan)),
    "noise is not positive semi-definite at step 2.* -0.001": lambda: linear(
        noise=changed(MOVES, (2, 1, 1), -1e-3)
    ),
    "covariance is not positive semi-definite: ": lambda: linear(covariance=2 - EYE),
    "covariance is not a covariance: it is not symmetric": lambda: linear(
        covariance=changed(EYE, (0, 1), 0.5)
    ),
    "observation_noise is not positive": lambda: LinearGaussian.classical(
        EYE, EYE, EYE[:1], [[-1]], EYE[0], EYE
    ),
    "row 0, step 3: .* singular": lambda: linear(noise=BLIND).smooth(Y),
    "step 0: .* singular": lambda: linear(covariance=0 * EYE).stream().push(Y[:, 0]),
    "no stationary law": lambda: LinearGaussian.coloured(
        EYE, EYE, EYE, EYE, EYE[0], EYE, memory=EYE, observation_memory=EYE / 2
    ),
    "lengths must be 2 integers": lambda: linear().entropy(Y, [6, 1]),
    "no parameter 'nose'": lambda: fit_em(linear(), Y, fixed="nose"),
    "noise has shape .* name it in `fixed`": lambda: fit_em(linear(noise=MOVES), Y),
    "EM needs 2 steps": lambda: fit_em(linear(), Y * math.nan),
    "cannot both be fixed": lambda: LinearGaussianModule(linear(), ["noise"], noise=torch.nn.Identity()),
    r"step 0: transition must map \[2, 9, 3\]": lambda: nonlinear(lambda z, t: z[..., 0]).particle_filter(
        Y, 9
    ),
    r"noise\(z, 2\) is not positive semi-definite": lambda: nonlinear(
        noise=lambda z, t: (1.5 - t) * EYE.expand(*z.shape, 3)
    ).particle_filter(Y, 9),
    "row 1, step 2: every particle's weight vanished": lambda: nonlinear().particle_filter(
        changed(Y.double(), (1, 2), 1e200)
    ),
    "row 0, step 3: every particle's weight vanished": lambda: nonlinear(
        lambda z, t: z * math.nan if t == 2 else z
    ).particle_smooth(Y, 9),
    "step 3: every particle's weight vanished, since": lambda: nonlinear(noise=BLIND).particle_filter(Y, 9),
    "step 1: the model's functions": lambda: nonlinear(lambda z, t: z.sqrt()).extended_filter(Y),
    "particles must be an integer of at least 1": lambda: nonlinear().particle_filter(Y, 0),
    "row 0, step 4: every particle's weight vanished": lambda: Switching([linear()], [[1]]).particle_filter(
        changed(Y.double(), (0, 4), 1e200)
    ),
    "must have the same sizes": lambda: Switching([linear(), linear(hidden_size=1)], torch.eye(2)),
    r"switch must have shape \[2, 2\]": lambda: Switching([linear()] * 2, EYE),
    "switch must hold probabilities": lambda: Switching([linear()] * 2, torch.ones(2, 2)),
}


@pytest.mark.parametrize("message", CASES)
def test_refused(message):
    with pytest.raises(ValueError, match=message):
        CASES[message]()


def test_a_singular_observation_is_named_on_both_back_ends(backend):
    with pytest.raises(ValueError, match="row 1, step 3"):
        linear(noise=torch.stack([MOVES, BLIND])).log_prob(Y)


def test_an_overflowing_covariance_is_named(backend):
    with pytest.raises(ValueError, match="step 15.: .* overflowed"):
        linear(transition=torch.tensor([10, 0.5, 0.5]).diag()).filter(torch.zeros(1, 200, 1))


def test_a_start_too_diffuse_for_float64_warns():
    with pytest.warns(RuntimeWarning, match="initial covariance is so large"):
        linear(covariance=1e12 * EYE)


def test_some_dead_particles_are_dropped():
    result = nonlinear(lambda z, t: z.where(z[..., :1] > 0, math.nan)).particle_filter(Y, 200)
    assert all(x.isfinite().all() for x in result) and result.effective_size[:, 1].max() < 130


def test_arrays_lists_and_masked_arrays_equal_tensors():
    parameters, y = random_pairwise(3), changed(torch.randn(2, 5, 1, dtype=torch.float64), (0, 2), math.nan)
    expected = LinearGaussian(**parameters, hidden_size=2).smooth(y).mean
    masked = np.ma.masked_equal(y.nan_to_num(-999).numpy(), -999)
    forms = masked, list(masked), y.tolist(), np.array(masked.tolist()), y.numpy().astype(">f8")
    for convert, given in product((torch.Tensor.numpy, torch.Tensor.tolist), forms):
        model = LinearGaussian(**{name: convert(x) for name, x in parameters.items()}, hidden_size=2)
        close(model.smooth(given).mean, expected, 0)
        close(LinearGaussianModule(model).loss(given), -model.log_prob(y).sum() / 9)


def test_tensors_in_lists_keep_their_gradients():
    def log_prob(p):
        models = [LinearGaussian.classical([[k * p]], [[1]], [[1]], [[p]], [1], [[1]]) for k in (1, 2)]
        return Switching(models, [[p, 1 - p], [0.5, 0.5]]).particle_filter(Y[:, :3]).log_prob

    assert torch.autograd.gradcheck(log_prob, torch.tensor(0.7, dtype=torch.float64, requires_grad=True))


def test_the_page_runs():
    page = (Path(__file__).parents[2] / "docs" / "statespace.md").read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
