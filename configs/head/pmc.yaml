# @package _global_
# Pairwise Markov chain.
head:
  name: pmc

trainer:
  default_epochs: 6
  min_steps: 300   # more would only fit a small corpus's noise
