# @package _global_
# A causal CRF whose tags have latent states. It has an exactly equivalent triplet PMM.
defaults:
  - override /encoder: lstm

head:
  name: crf
  num_latent: 2

trainer:
  default_epochs: 12
  patience: 6
