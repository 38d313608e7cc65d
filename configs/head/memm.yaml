# @package _global_
# Maximum-entropy Markov model.
defaults:
  - override /encoder: lstm

head:
  name: memm

trainer:
  default_epochs: 12
  patience: 6
