# compare: the CRF and both PMMs on fewer sentences.
heads: [crf, pmm]
objectives: [discriminative, generative]
seeds: 3
sizes: [250, 1000, 4000]
