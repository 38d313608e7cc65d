# @package _global_
# Partially Markov model.
head:
  name: pmm

trainer:
  default_epochs: 6
  min_steps: 300   # more would only fit a small corpus's noise
