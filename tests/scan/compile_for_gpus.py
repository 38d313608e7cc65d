"""Compile the kernels that real calls would launch, for the GPU generation given, with no GPU at hand."""

import sys
from types import SimpleNamespace

import torch
import triton
from enumeration import random_scores
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from pmmtorch.scan import LOSS, Goal, Potentials, cuda

built = set()


def compile_instead(kernel, *args, warmup, launch=JITFunction.run, **options):
    assert launch(kernel, *args, warmup=True, **options).asm["cubin"]
    built.add(kernel.__name__)


JITFunction.run = compile_instead
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", int(sys.argv[1]), 32),
    )
)
for seed, T, K, per_position in [(3, 1024, 9, False), (4, 3, 130, True)]:
    p = Potentials(**random_scores(seed, 2, T, K, forbid=0.1, per_position=per_position))
    value, _, gradients = cuda.likelihood(
        p, torch.zeros(2, T, dtype=torch.long), Goal(LOSS, "token_mean"), True
    )
    gradients(value)
    p = p.wide()
    if per_position:
        results = cuda.sweep(p, p.transitions)
        cuda.adjoint(p, p.transitions, results[0], *results)
        cuda.backtrace(p, torch.zeros(1, 2, T, dtype=torch.long), torch.rand(1, 2, T, dtype=torch.float64))
    else:
        cuda.best(p, False)
print(*sorted(built))
