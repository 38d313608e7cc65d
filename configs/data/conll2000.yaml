_target_: pmmtorch.data.load_named
name: conll2000
title: CoNLL-2000, chunking
label_column: 2
convert_to: null
lowercase: false
unlabelled: null
seed: ${seed}  # draws the development set, which the corpus lacks
licence: none stated; the text is from the Wall Street Journal, so for evaluation only
credit: >-
  Converted from the Penn Treebank by Tjong Kim Sang and Buchholz (CoNLL 2000). NLTK's copy.
folder: conll2000
url: https://raw.githubusercontent.com/nltk/nltk_data/5db857e6f7df11eabb5e5665836db9ec8df07e28/packages/corpora/conll2000.zip
files:
  train:
    name: train.txt
    sha256: 82033cd7a72b209923a98007793e8f9de3abc1c8b79d646c50648eb949b87cea
  test:
    name: test.txt
    sha256: 73b7b1e565fa75a1e22fe52ecdf41b6624d6f59dacb591d44252bf4d692b1628
