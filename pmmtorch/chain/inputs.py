"""Checks on the shapes, dtypes and devices that users pass. The kernels rely on them."""

import torch
from torch import Tensor

from ..scan import Potentials, may_wait


def _check(name: str, tensor: Tensor, device: torch.device, *shapes: tuple[int, ...]) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    if not _fits(tensor.shape, shapes):
        expected = " or ".join(str(list(shape)) for shape in shapes)
        raise ValueError(
            f"{name} must have shape {expected} to match the emissions, got {list(tensor.shape)}"
        )
    if tensor.device != device:
        raise ValueError(f"{name} must be on {device} with the emissions, got {tensor.device}")


def _fits(shape: torch.Size, shapes: tuple[tuple[int, ...], ...]) -> bool:
    return shape == shapes[0] if len(shape) == len(shapes[0]) else shape == shapes[-1]


def flags(name: str, tensor: Tensor, device: torch.device, shape: tuple[int, ...]) -> Tensor:
    """A tensor of any dtype as bool: true where it is not zero."""
    _check(name, tensor, device, shape)
    return as_flags(name, tensor)


def as_flags(name: str, tensor: Tensor) -> Tensor:
    """An additive attention mask would read inverted, so it is refused wherever that needs no waiting."""
    if tensor.dtype == torch.bool:
        return tensor
    can_look = tensor.is_cpu and may_wait(tensor) and not torch.jit.is_tracing()
    if can_look and tensor.is_floating_point() and (tensor < 0).any():
        raise ValueError(f"{name} has negative values; if it is additive (0 and -inf), pass {name} == 0")
    return tensor != 0


def potentials(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    end: Tensor | None,
    mask: Tensor | None,
    legal: Tensor | None,
) -> Potentials:
    """Checked scores, in float64 if any of them is, and otherwise in float32."""
    if not isinstance(emissions, Tensor):
        raise TypeError(f"emissions must be a tensor, got {type(emissions).__name__}")
    shape = emissions.shape
    if len(shape) != 3 or shape[2] == 0:
        raise ValueError(f"emissions must have shape [batch, length, tags], with tags > 0, got {list(shape)}")
    B, T, K = shape
    device = emissions.device
    _check("transitions", transitions, device, (K, K), (B, T, K, K))
    dtypes = [emissions.dtype, transitions.dtype]
    if start is not None:
        _check("start", start, device, (K,), (B, K))
        dtypes.append(start.dtype)
    if end is not None:
        _check("end", end, device, (K,), (B, K))
        dtypes.append(end.dtype)
    if mask is not None:
        mask = flags("mask", mask, device, (B, T))
    if legal is not None:
        legal = flags("legal", legal, device, (K + 1, K + 1))
    p = Potentials(emissions, transitions, start, end, mask, legal)
    dtype = torch.float64 if torch.float64 in dtypes else torch.float32
    return p if dtypes == [dtype] * len(dtypes) else p.to(dtype)


def tags(given: Tensor, p: Potentials) -> Tensor:
    """Checked tags [B,T], as int64."""
    B, T, _ = p.emissions.shape
    _check("tags", given, p.emissions.device, (B, T))
    if given.dtype == torch.int64:
        return given
    if given.is_floating_point() or given.is_complex():
        raise ValueError(f"tags must be integers, got {given.dtype}")
    return given.long()
