# compare: the other heads that have a law of the words.
heads: [hmm, pmc, semi_hmm, triplet]
objectives: [discriminative, hybrid, generative]
