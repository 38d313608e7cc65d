# @package _global_
# Semi-Markov CRF: it also scores how long each tag lasts.
defaults:
  - override /encoder: bilstm

head:
  name: crf
  max_duration: 8

trainer:
  default_epochs: 18
  patience: 10
