# compare: the CRF, and the PMM under both objectives.
heads: [crf, pmm]
objectives: [discriminative, generative]
seeds: 3
