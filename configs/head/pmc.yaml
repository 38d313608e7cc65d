# @package _global_
# Pairwise Markov chain.
head:
  name: pmc
