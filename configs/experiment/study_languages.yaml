# compare: the default CRF and generative PMM on a small corpus.
heads: [crf, pmm]
objectives: [discriminative, generative]
sizes: [1000]
