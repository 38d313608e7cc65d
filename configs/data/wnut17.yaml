_target_: pmmtorch.data.load_named
name: wnut17
title: WNUT-17, emerging and rare entities
label_column: 1
convert_to: null
lowercase: false
unlabelled: null
licence: CC BY 4.0
credit: >-
  Labelled by crowd annotators, with expert adjudication, for Derczynski, Nichols, van Erp and Limsopatham
  (W-NUT 2017).
folder: wnut17
url: https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2a71ac1a051ca2d532eef28653c5c02603
files:
  train:
    name: wnut17train.conll
    sha256: 731820e13f71af324c6b55a1575ec2ce59fbaa2a0806f8f0400b98d56cd6a7a5
  dev:
    name: emerging.dev.conll
    sha256: e053b752b8155113ca66e7db08af5f2f5f43ab993694e4774f1ec5bad42312d8
  test:
    name: emerging.test.annotated
    sha256: 2aa79b764e56ec9264a1b30fdd9b70195bd00ff400b62edd8f399d5f13c178f0
