_target_: pmmtorch.data.load_named
name: ewt_ner
title: English Web Treebank (Universal NER v1), named entities
label_column: 2
convert_to: null
lowercase: false
unlabelled: null
licence: CC BY-SA 4.0 for the annotations
credit: >-
  Labelled by the Universal NER project: Mayhew, Blevins et al. (NAACL 2024). Words from UD English-EWT.
folder: uner-english-ewt
url: https://raw.githubusercontent.com/UniversalNER/UNER_English-EWT/8ed072de2fd24022cc62458997fe96a8fe191ea4
files:
  train:
    name: en_ewt-ud-train.iob2
    sha256: 647b296624433d2b0f304f81974404fb1d5ed1520cc05649b4646f5777a5497d
  dev:
    name: en_ewt-ud-dev.iob2
    sha256: 0cafd881cf31d39897b6d588420fab8fbbe4423d271725c59921ac9dd49c0713
  test:
    name: en_ewt-ud-test.iob2
    sha256: 821ad826d5f503ac03b4edc3fbc2174f21fbb005ec25863caf2051c434616d6e
