"""Compile the kernels that real calls would launch, for the GPU generation given, with no GPU at hand."""

import sys

import torch
import triton
from enumeration import random_scores
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from pmmtorch.scan import LOSS, Goal, Potentials, cuda

built = set()


def compile_instead(kernel, *args, grid, warmup, num_warps=4, num_stages=1, **options):
    values = dict(zip(kernel.arg_names, args, strict=False)) | options
    constants = {p.name: values[p.name] for p in kernel.params if p.is_constexpr or values[p.name] is None}
    signature = {n: "constexpr" if n in constants else mangle_type(values[n]) for n in kernel.arg_names}
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    binary = triton.compile(ASTSource(kernel, signature, constants), target, {"num_warps": num_warps})
    assert binary.asm["cubin"]
    built.add(kernel.__name__)


JITFunction.run = compile_instead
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
