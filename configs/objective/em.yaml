# -log q(tags, observations) by expectation-maximisation, for hmm and pmc. `trainer` has no bearing on it.
name: em
weight: 1.0
restarts: 5         # the one with the highest likelihood is kept
iterations: 200     # at most, from each start
tolerance: 1.0e-6   # stop once a step gains fewer nats than this for each position
prior: 1.0          # imaginary observations that each law also counts; 0 for maximum likelihood
tie_latent: false   # whether the latent states of a tag share one observation law
