# @package _global_
# Conditional random field.
defaults:
  - override /encoder: bilstm

head:
  name: crf

trainer:
  default_epochs: 18
  patience: 10
