_target_: pmmtorch.data.load_named
name: ncbi_disease
title: NCBI Disease Corpus, disease names
label_column: 1
convert_to: null
lowercase: false
unlabelled: null
licence: public domain
credit: >-
  Labelled at NCBI by Doğan, Leaman and Lu (2014). Converted to columns by Sampo Pyysalo.
folder: ncbi-disease
url: https://raw.githubusercontent.com/spyysalo/ncbi-disease/5a266c6fc76fb2b5184cfa397ff0a5ecdb133aec/conll
files:
  train:
    name: train.tsv
    sha256: 5f87b0de649eccff21e6d6e49e304aace808056ecae55225ea31602192517be9
  dev:
    name: devel.tsv
    sha256: b4e1e7efcc2a35047bf2f3d281648357470e674f555d4a26a0049ac37d59cc61
  test:
    name: test.tsv
    sha256: 8f088ce45dc4746592188f9e69de3d89d87f3bb8f0ed8c4a287d018123fa148d
