# @package _global_
# Partially Markov model.
head:
  name: pmm
