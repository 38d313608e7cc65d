"""Checks at the public boundary. What passes is in the working precision, with its row and time axes."""

import warnings
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .gaussian import symmetric, variances

INITIAL = ("mean", "covariance", "noise_covariance")
COVARIANCES = ("noise", "covariance", "observation_noise", "noise_covariance")

_AXES = ("row", "step")
_ROUNDING = 1e-10
_SINGLE_ROUNDING = (1e-7, 1e-6, 1e-5)


def working_dtype(device: torch.device) -> torch.dtype:
    """Covariance recursions subtract, so they run in float64 wherever it exists."""
    return torch.float32 if device.type == "mps" else torch.float64


def result_dtype(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    return reduce(torch.promote_types, dtypes, torch.float32)


def tensors(**values: Any) -> dict[str, Tensor]:
    """The values that are given, as floating tensors on one device.

    Lists and integers take the dtype of the floating arrays beside them, or float64 if there are none.
    """
    values = {name: x for name, x in values.items() if x is not None}
    devices = {name: x.device for name, x in values.items() if isinstance(x, Tensor)}
    if len(set(devices.values())) > 1:
        raise ValueError(f"the parameters must be on one device, got {devices}")
    given = {name: tensor(x, next(iter(devices.values()), None)) for name, x in values.items()}
    typed = {name: x for name, x in given.items() if hasattr(values[name], "dtype") and x.is_floating_point()}
    dtype = result_dtype([x.dtype for x in typed.values()] or [torch.float64])
    return {name: typed[name] if name in typed else x.to(dtype) for name, x in given.items()}


def tensor(value: Any, device: torch.device | None) -> Tensor:
    """A tensor as it is, or an exact copy of an array or list. Masked values and None become NaN."""
    if isinstance(value, list | tuple) and _holds_arrays(value):  # NumPy would drop masks and gradients
        parts = [tensor(x, device) for x in value]
        if len(shapes := {tuple(x.shape) for x in parts}) > 1:
            raise ValueError(
                f"the arrays in a list must have one shape, got {min(shapes)} and {max(shapes)}: pad the "
                "ends of shorter sequences with NaN"
            )
        return torch.stack(parts)
    if not isinstance(value, Tensor):
        array = np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else np.asarray(value)
        keeps_dtype = hasattr(value, "dtype") and array.dtype.kind in "biuf" or array.dtype.kind == "c"
        value = torch.from_numpy(np.array(array, array.dtype.newbyteorder("=") if keeps_dtype else float))
        if value.dtype == torch.float64 and device is not None:
            value = value.to(working_dtype(device))
        value = value.to(device)
    if value.is_complex():
        raise TypeError(
            "complex values are not supported: give the real and imaginary parts a coordinate each"
        )
    return value


def _holds_arrays(value: Any) -> bool:
    return any(map(_holds_arrays, value)) if isinstance(value, list | tuple) else hasattr(value, "shape")


def count(name: str, value: int, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")
    return int(value)


def last_size(name: str, value: Tensor, axis: int = -1) -> int:
    if value.dim() < -axis or not value.numel():
        raise ValueError(
            f"{name} must be a {'vector' if axis == -1 else 'matrix'}, got shape {list(value.shape)}"
        )
    return value.shape[axis]


def _place(bad: Tensor, axes: tuple[str, ...] = _AXES) -> str:
    """Where the first flag of [rows, steps] is, naming only the axes that vary."""
    first = bad.nonzero()[0].tolist()
    names = [f"{axis} {i}" for axis, i, size in zip(axes, first, bad.shape, strict=False) if size > 1]
    return f" at {', '.join(names)}" if names else ""


def parameter(name: str, value: Tensor, *shape: int) -> Tensor:
    """A parameter as [rows, steps, *shape], or [rows, *shape] for the initial law."""
    axes = 1 if name in INITIAL else 2
    extra = value.dim() - len(shape)
    if not 0 <= extra <= axes or value.shape[extra:] != shape or not value.numel():
        sizes = ",".join(map(str, shape))
        forms = f"[{sizes}] or [B,{sizes}]" if axes == 1 else f"[{sizes}], [N,{sizes}] or [B,N,{sizes}]"
        raise ValueError(f"{name} must have shape {forms}, got {list(value.shape)}")
    dtype, value = value.dtype, value[(None,) * (axes - extra)]
    value = value.to(working_dtype(value.device))
    if not value.sum().isfinite() and (bad := ~value.isfinite().flatten(axes).all(-1)).any():
        raise ValueError(f"{name} is not finite{_place(bad)}")
    return covariance(name, value, dtype) if name in COVARIANCES else value


def widen(name: str, value: Tensor) -> Tensor:
    """A parameter in the working precision, in its own shape."""
    wide = value.to(working_dtype(value.device))
    return covariance(name, wide, value.dtype) if name in COVARIANCES else wide


def covariance(name: str, value: Tensor, dtype: torch.dtype, axes: tuple[str, ...] = _AXES) -> Tensor:
    """`value`, if it is symmetric and positive semi-definite up to the rounding of `dtype`.

    Rounding to float32 can leave a singular matrix indefinite, which a recursion would amplify. Such a
    matrix has its variances raised by about that rounding.
    """
    slack = [_ROUNDING] if dtype == torch.float64 else [_ROUNDING, *_SINGLE_ROUNDING]
    slack += [torch.finfo(dtype).eps * value.shape[-1]] if dtype.itemsize < 4 else []
    info, diagonal = torch.finfo(value.dtype), variances(value.detach()).abs()
    floor = diagonal.amax(-1, keepdim=True) * (info.eps * value.shape[-1]) + info.tiny
    if not torch.equal(value, value.mT):
        scale = (slack[-1] * diagonal + floor).sqrt()
        bad = ((value - value.mT).abs() > scale[..., None] * scale[..., None, :]).flatten(-2).any(-1)
        if bad.any():
            raise ValueError(f"{name} is not a covariance: it is not symmetric{_place(bad, axes)}")
    value = symmetric(value)

    def indefinite(lift: Tensor) -> Tensor:
        trial = value.detach().clone()
        variances(trial).add_(lift + _ROUNDING * diagonal + floor)
        return torch.linalg.cholesky_ex(trial).info > 0

    lift = torch.zeros_like(diagonal)
    for level in (*slack[1:], None):
        if not (bad := indefinite(lift)).any():
            return value + lift.diag_embed() if lift.any() else value
        if level:
            lift = (level * diagonal).where(bad[..., None], lift)
    lowest = torch.linalg.eigvalsh(value.detach()[bad][0].cpu())[0]
    raise ValueError(
        f"{name} is not positive semi-definite{_place(bad, axes)}: it has the eigenvalue {lowest:.3g}"
    )


def warn_if_too_diffuse(initial: Tensor, noise: Tensor, observed: int) -> None:
    """Conditioning on the first y leaves a rounding error in proportion to its variance."""
    initial, noise = (variances(x.detach())[:, -observed:] for x in (initial, noise))
    if ((noise > 0) & (initial * torch.finfo(noise.dtype).eps > 1e-4 * noise)).any():
        warnings.warn(
            "the initial covariance is so large beside the noise that rounding will make the early steps "
            "inaccurate. 1e7 times the noise is diffuse enough.",
            RuntimeWarning,
            stacklevel=4,
        )


def rows(values: Mapping[str, Tensor]) -> int:
    """The batch size that the parameters agree on."""
    sizes = {name: len(x) for name, x in values.items() if len(x) > 1}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"the parameters disagree on the batch size: {sizes}")
    return next(iter(sizes.values()), 1)


def observations(
    y: Any, size: int, batch: int, like: Tensor, first_step: int = 0
) -> tuple[Tensor, Tensor | None]:
    """`y` [B,T,size] with 0 for NaN, and where it is not NaN (None if everywhere)."""
    if y.dim() != 3 or y.shape[2] != size or not y.numel():
        raise ValueError(f"y must have shape [B,T,{size}] with B and T at least 1, got {list(y.shape)}")
    if batch not in (1, len(y)):
        raise ValueError(f"y has {len(y)} rows, but the model's parameters have {batch}")
    if y.device != like.device:
        raise ValueError(f"y is on {y.device}, but the model is on {like.device}")
    y = y.to(like.dtype)
    if y.sum().isfinite():
        return y, None
    if (infinite := y.isinf()).any():
        row, step, _ = infinite.nonzero()[0].tolist()
        raise ValueError(f"row {row}, step {first_step + step}: y is infinite; a missing value is NaN")
    seen = ~y.isnan()
    return y.where(seen, 0), seen
