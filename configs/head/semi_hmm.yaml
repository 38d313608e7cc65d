# @package _global_
# Hidden semi-Markov model: an HMM with a law of durations for each tag.
head:
  name: hmm
  max_duration: 8
