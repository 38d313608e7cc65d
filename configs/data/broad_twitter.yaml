_target_: pmmtorch.data.load_named
name: broad_twitter
title: Broad Twitter Corpus, named entities
label_column: 1
convert_to: null
lowercase: false
unlabelled: null
licence: CC BY 4.0
credit: >-
  Labelled by experts and the crowd for Derczynski, Bontcheva and Roberts (COLING 2016). Splits by
  Christopher Goh.
folder: broad-twitter
url: https://raw.githubusercontent.com/GateNLP/broad_twitter_corpus/0c45ef7b1924a6b8115bceab388781590b1b553a/train_dev_test_conll
files:
  train:
    name: btc.train
    sha256: 2117732e744d8f1692786c7ebb919c52dadd406f082b43fe1e625a51f2cadd0f
  dev:
    name: btc.dev
    sha256: 9f7d33bcd195cecf9767357a5f1fe0ba879af6c55ebb68b8e846bff23c4e7fa5
  test:
    name: btc.test
    sha256: 3bd2387dfc98ebc9d8b77d8b9c59826262e9beadce71ce8edde272821b9c87c8
