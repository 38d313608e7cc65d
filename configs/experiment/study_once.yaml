# compare: the CRF and both PMMs, with one seed.
heads: [crf, pmm]
objectives: [discriminative, generative]
