# compare: the other heads that have no law of the words.
heads: [softmax, feature_crf, causal_crf, memm, hidden_crf, semi_crf]
objectives: [discriminative]
