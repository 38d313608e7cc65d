# compare: plain tables, fitted by EM. A PMC's table would be too large for a vocabulary of words.
heads: [hmm, semi_hmm, triplet]
objectives: [em]
