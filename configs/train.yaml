# pmmtorch train. A later entry in the defaults may override the values of an earlier one.
defaults:
  - _self_
  - trainer: default
  - objective: discriminative
  - encoder: none
  - head: crf
  - data: sample

seed: 0
train_size: null         # train on this many sentences, drawn by the seed; null for all
generative_weight: 0.1   # λ of the hybrid objective
output_dir: null         # null for runs/DATE_TIME
