# @package _global_
# Triplet Markov chain: an HMM whose tags have latent states.
head:
  name: hmm
  num_latent: 4
