# pmmtorch compare: `train`, once for each head, objective, size and seed.
defaults:
  - train
  - _self_

heads: [crf, causal_crf, memm, hmm, pmc, pmm]
objectives: [discriminative, generative]   # and hybrid, once for each generative_weight, which may be a list
seeds: 1      # a count, from `seed` upwards, or a list
sizes: null   # a list of training sizes in sentences; null, alone or in the list, is the whole set
