# @package _global_
# A CRF that reads no later word, and so has an exactly equivalent PMM.
defaults:
  - override /encoder: lstm

head:
  name: crf
  transitions: neural

trainer:
  default_epochs: 12
  patience: 6
