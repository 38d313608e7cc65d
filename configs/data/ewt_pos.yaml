_target_: pmmtorch.data.load_named
name: ewt_pos
title: English Web Treebank (UD 2.16), parts of speech
label_column: upos
lowercase: false
unlabelled: null
licence: CC BY-SA 4.0 for the annotations
credit: >-
  UD English-EWT, labelled at Stanford University by Silveira, Dozat, de Marneffe, Bowman, Connor, Bauer and
  Manning (LREC 2014), and by Schuster, Schneider, Chi, Zhu and Galbraith. Source text: LDC2012T13.
folder: ud-english-ewt
url: https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb
files:
  train:
    name: en_ewt-ud-train.conllu
    sha256: 3fb78e2b55482c8ee00caa653af436c88c9e5bc9a73ce26e4ae3ddc79d2b7e7b
  dev:
    name: en_ewt-ud-dev.conllu
    sha256: 531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6
  test:
    name: en_ewt-ud-test.conllu
    sha256: e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd
