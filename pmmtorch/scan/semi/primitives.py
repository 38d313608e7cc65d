"""Each primitive's way to its back end. First derivatives of a likelihood come from the kernels, and all
others from the torch reference."""

from collections.abc import Callable, Sequence
from functools import wraps
from math import inf
from types import ModuleType
from typing import Any, cast

import torch
from torch import Tensor

from .. import backends, faults
from ..autograd import _aliases, _with_graph
from ..goal import Goal, Gradients
from ..potentials import Potentials
from . import reference
from .lengths import Counts, Lengths

Definition = Callable[[Potentials, Lengths, Any], Sequence[Tensor]]


def _kernels(p: Potentials) -> ModuleType | None:
    if not p.emissions.is_cpu or backends.kernels(p) is None:
        return None
    return backends._load("semi.cpu", "numba")


def _laid_out(p: Potentials, lengths: Lengths) -> tuple[Potentials, Lengths]:
    """Any scores as kernels take them. Autograd casts the gradients back to each score's own dtype."""
    if p.emissions.dtype != torch.float64:
        with torch.no_grad():
            p, lengths = p.wide(), lengths.to(torch.float64)
    return p.contiguous(), lengths.contiguous()


def _uncompiled(primitive: Any) -> Any:
    """Run a primitive outside compiled graphs, which can neither trace a kernel nor keep the length free."""

    @wraps(primitive)
    def run(*args: Any) -> Any:
        return (torch.compiler.disable(primitive) if torch.compiler.is_compiling() else primitive)(*args)

    return run


class _Computed(torch.autograd.Function):
    """Ties results that a kernel has computed already to the scores."""

    @staticmethod
    def forward(ctx: Any, call: list[Any], *fields: Tensor | None) -> tuple[Tensor, ...]:
        results, ctx.definition, ctx.gradients = call
        ctx.save_for_backward(*fields)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        fields, is_recorded = ctx.saved_tensors, torch.is_grad_enabled()
        if ctx.gradients is not None and not is_recorded:
            found = ctx.gradients(*grads)
            return None, *found[:4], None, None, *found[4:], None
        with torch.enable_grad():
            fields = _aliases(fields)
            results = ctx.definition(Potentials(*fields[:6]), Lengths(*fields[6:9]), fields[9])
            found = _with_graph(results, grads, fields)
        return None, *(x if x is None or is_recorded else x.detach() for x in found)


_attach: Any = super(torch.autograd.Function, _Computed).apply  # type: ignore[misc]


def _needs_grad(p: Potentials, lengths: Lengths) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in (*p[:4], *lengths))


def _forbidden_run(tags: Tensor, live: Tensor, lengths: Lengths) -> str | None:
    """Describe a row's first run whose length is forbidden, if all its tags are known and in range."""
    positions, (K, D) = live.nonzero()[:, 0], lengths.durations.shape
    runs, sizes = tags[positions].unique_consecutive(return_counts=True)
    if ((runs < 0) | (runs >= K)).any():
        return None
    ages = (sizes - 1).clamp(max=D)
    scores = torch.cat([lengths.closed()[runs[:-1], ages[:-1]], lengths.last()[runs[-1:], ages[-1:]]])
    for run in ((scores == -inf) | ((ages == D) & (lengths.stay()[runs] == -inf))).nonzero()[:1, 0]:
        first = int(positions[sizes[:run].sum()])
        return f"tag {int(runs[run])} may not have the run of length {int(sizes[run])} at position {first}"
    return None


def _refuse(bad: Tensor, p: Potentials, lengths: Lengths, tags: Tensor | None = None) -> None:
    """Raise a ValueError that names the first row where `bad` [B] is set, if there is one."""
    if not bad.any():
        return
    row = int(bad.nonzero()[0])
    for name, scores in (("durations", lengths.durations), ("tail scores", lengths.tail)):
        if scores is not None and len(broken := (~(scores < inf)).nonzero()):
            tag, column = broken[0].tolist()
            raise ValueError(
                f"row {row}: the {name} hold {scores[tag, column].item()} for tag {tag}; "
                "scores must be finite or -inf"
            )
    if tags is not None and (cause := _forbidden_run(tags[row], p.live()[row], lengths)):
        raise ValueError(f"row {row}: the gold tags are forbidden: {cause}")
    faults.refuse(bad, p, tags)


def _require_paths(totals: Tensor, p: Potentials, lengths: Lengths) -> None:
    if faults.may_wait(totals):
        _refuse(~totals.isfinite(), p, lengths)


@_uncompiled
def likelihood(p: Potentials, lengths: Lengths, tags: Tensor | None, goal: Goal) -> Tensor:
    """The value of `goal`, differentiable. A NaN row raises, where the host may look."""
    if (kernels := _kernels(p)) is None:
        rows = reference.likelihood(p, lengths, tags, goal)
        value = goal.reduce(rows, p)
    else:
        tags, training = None if tags is None else tags.contiguous(), _needs_grad(p, lengths)
        value, rows, gradients = kernels.likelihood(
            *_laid_out(p, lengths), tags, goal, training, p.emissions.dtype
        )
        if training:

            def definition(p: Potentials, lengths: Lengths, tags: Tensor | None) -> list[Tensor]:
                return [goal.reduce(reference.likelihood(p, lengths, tags, goal), p)]

            (value,) = _attach([[value], definition, gradients], *p, *lengths, tags)
    if rows is not None and faults.may_wait(value):
        _refuse(rows.isnan(), p, lengths, tags)
    return value


def _differentiable(name: str, p: Potentials, lengths: Lengths) -> Sequence[Tensor]:
    """A primitive of wide scores whose first result is the log-partition. A row without a path raises."""
    definition = getattr(reference, name)
    if (kernels := _kernels(p)) is None:
        results = definition(p, lengths)
    else:
        results = getattr(kernels, name)(p.contiguous(), lengths.contiguous())
        if _needs_grad(p, lengths):
            results = _attach([results, lambda *args: definition(*args[:2]), None], *p, *lengths, None)
    _require_paths(results[0], p, lengths)
    return results


@_uncompiled
def counts(p: Potentials, lengths: Lengths) -> Counts:
    """Each row's expected counts of wide scores, differentiable."""
    return Counts._make(_differentiable("counts", p, lengths))


@_uncompiled
def filtered(p: Potentials, lengths: Lengths) -> Tensor:
    """The law [B,T,K] of each tag if the row stopped there, differentiable. `p` has no end scores."""
    return _differentiable("filtered", p, lengths)[1]


@_uncompiled
@torch.no_grad()
def topk(p: Potentials, lengths: Lengths, k: int, check: bool = True) -> tuple[Tensor, Tensor]:
    """The k best paths [k,B,T] of wide scores, and their scores [k,B]. A path that scores -inf is arbitrary.

    With `check`, a row without a path raises.
    """
    paths, scores = (_kernels(p) or reference).topk(p.contiguous(), lengths.contiguous(), k)
    if check:
        _require_paths(scores[0], p, lengths)
    return paths, scores


@_uncompiled
@torch.no_grad()
def sample(p: Potentials, lengths: Lengths, uniform: Tensor) -> Tensor:
    """Paths [n,B,T] of wide scores, from `uniform` [n,B,T,2] in [0, 1)."""
    paths, total = (_kernels(p) or reference).sample(p.contiguous(), lengths.contiguous(), uniform)
    _require_paths(total, p, lengths)
    return cast(Tensor, paths)
