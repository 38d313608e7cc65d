# @package _global_
# Hidden Markov model.
head:
  name: hmm
