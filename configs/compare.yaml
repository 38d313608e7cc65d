# pmmtorch compare: `train`, once for each head, objective, size and seed.
defaults:
  - train
  - _self_

heads: [crf, causal_crf, memm, hmm, pmc, pmm]
objectives: [discriminative, generative]   # and hybrid; a head runs those that it can
seeds: 1      # a count, from `seed` upwards, or a list
sizes: null   # a list of training sizes in sentences; null for the whole training set
