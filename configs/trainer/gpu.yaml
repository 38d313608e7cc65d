defaults:
  - default

name: gpu
accelerator: gpu
deterministic: warn   # repeatable kernels wherever PyTorch has them
