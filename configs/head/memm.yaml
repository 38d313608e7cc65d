# @package _global_
# Maximum-entropy Markov model.
defaults:
  - override /encoder: lstm

head:
  name: memm
