"""Classical and coloured-noise parameters, rewritten as a pairwise chain."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from . import inputs
from .gaussian import apply, identity, symmetric

Values = dict[str, Tensor]


def _blocks(*rows: Sequence[Tensor]) -> Tensor:
    """A block matrix, whose blocks' leading axes broadcast."""
    shape = torch.broadcast_shapes(*(block.shape[:-2] for row in rows for block in row))
    return torch.cat([torch.cat([x.expand(*shape, -1, -1) for x in row], -1) for row in rows], -2)


def block_diagonal(first: Tensor, second: Tensor) -> Tensor:
    return _blocks([pad(first, (0, second.shape[-1]))], [pad(second, (first.shape[-1], 0))])


def _check(given: Values, **shapes: tuple[int, ...]) -> Values:
    """The parameters with their axes. An offset that is not given is zero."""
    values = {
        name: inputs.parameter(name, given[name] if name in given else given["mean"].new_zeros(shape), *shape)
        for name, shape in shapes.items()
    }
    inputs.rows(values)
    return values


def pairwise(given: Values) -> Values:
    D = inputs.last_size("transition", given["transition"])
    return _check(given, transition=(D, D), noise=(D, D), offset=(D,), mean=(D,), covariance=(D, D))


def _align(values: Values) -> tuple[Values, Values]:
    """The observation's parameters at step 0, and every parameter at the moves that all of them reach."""
    varying = {name: x for name, x in values.items() if name not in inputs.INITIAL and x.shape[1] > 1}
    lag = {name: int(name.startswith("observation")) for name in varying}
    moves = min((x.shape[1] - lag[name] for name, x in varying.items()), default=1)
    later = {name: x[:, lag[name] : lag[name] + moves] for name, x in varying.items()}
    return {name: x[:, 0] for name, x in values.items() if name.startswith("observation")}, values | later


def ends_at_two(given: Values) -> bool:
    """Whether y's parameters are given for just 2 steps. That is one move, which would pass for fixed."""
    axes = {"observation": -3, "observation_loading": -3, "observation_offset": -2}
    if "memory" not in given:
        axes["observation_noise"] = -3
    return any(given[name].shape[axis : axis + 1] == (2,) for name, axis in axes.items() if name in given)


def _observe(values: Values, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The law of (x, y) from that of x."""
    H = values["observation"]
    cross, seen = H @ covariance, apply(H, mean) + values["observation_offset"]
    joint = _blocks([covariance, cross.mT], [cross, symmetric(cross @ H.mT) + values["observation_noise"]])
    return _blocks([mean[..., None]], [seen[..., None]])[..., 0], joint


def _pair(values: Values) -> Values:
    first, later = _align(values)
    F, H = later["transition"], later["observation"]
    mean, covariance = _observe(first, values["mean"], values["covariance"])
    offset, noise = _observe(later, later["offset"], later["noise"])
    transition = pad(_blocks([F], [H @ F]), (0, H.shape[-2]))
    return {
        "transition": transition,
        "noise": noise,
        "offset": offset,
        "mean": mean,
        "covariance": covariance,
    }


def _sizes(given: Values) -> tuple[int, int]:
    return inputs.last_size("transition", given["transition"]), inputs.last_size(
        "observation", given["observation"], -2
    )


def classical(given: Values) -> Values:
    n, m = _sizes(given)
    shapes = {"transition": (n, n), "noise": (n, n), "observation": (m, n), "observation_noise": (m, m)}
    return _pair(_check(given, **shapes, mean=(n,), covariance=(n, n), offset=(n,), observation_offset=(m,)))


def coloured(given: Values) -> Values:
    """A classical model of the state (x, u, v), observed without further noise."""
    n, m = _sizes(given)
    like = given["mean"]
    given = {"loading": identity(n, like), "observation_loading": identity(m, like)} | given
    p, q = (inputs.last_size(name, given[name]) for name in ("loading", "observation_loading"))
    values = _check(
        given, transition=(n, n), loading=(n, p), memory=(p, p), noise=(p, p), mean=(n,), covariance=(n, n),
        observation=(m, n), observation_loading=(m, q), observation_memory=(q, q), observation_noise=(q, q),
    )  # fmt: skip
    for name in ("memory", "noise", "observation_memory", "observation_noise"):
        if values[name].shape[1] > 1 and "noise_covariance" not in given:
            raise ValueError(
                f"{name} varies with time, so the noises have no stationary law: pass noise_covariance"
            )

    def joined(join: Callable[..., Tensor], *names: str) -> Tensor:
        steps = min((values[name].shape[1] for name in names if values[name].shape[1] > 1), default=1)
        return join(*(values[name][:, :steps] for name in names))

    memory, noise = (joined(block_diagonal, name, f"observation_{name}") for name in ("memory", "noise"))
    if "noise_covariance" in given:
        start = inputs.parameter("noise_covariance", given["noise_covariance"], p + q, p + q)
    else:
        start = _stationary(memory[:, 0], noise[:, 0])
    values["memory"], zeros = memory, memory.new_zeros
    return _pair({
        "transition": joined(
            lambda F, G, A: _blocks([F, pad(G, (0, q))], [zeros(p + q, n), A]),
            "transition", "loading", "memory",
        ),
        "noise": pad(noise, (n, 0, n, 0)),
        "offset": zeros(1, 1, n + p + q),
        "observation": joined(
            lambda H, J: _blocks([H, zeros(m, p), J]), "observation", "observation_loading"
        ),
        "observation_noise": zeros(1, 1, m, m),
        "observation_offset": zeros(1, 1, m),
        "mean": pad(values["mean"], (0, p + q)),
        "covariance": block_diagonal(values["covariance"], start),
    })  # fmt: skip


def _stationary(memory: Tensor, noise: Tensor) -> Tensor:
    """`Σ_k memory^k noise memory^kᵀ`, doubling the number of terms in each round."""
    for _ in range(40):
        noise, memory = noise + memory @ noise @ memory.mT, memory @ memory
        if memory.abs().max() < 1e-16:
            return symmetric(noise)
    raise ValueError(
        "a memory has an eigenvalue of modulus 1 or more, so the noises have no stationary law: "
        "pass noise_covariance"
    )
