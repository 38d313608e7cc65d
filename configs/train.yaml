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
num_tags: null           # train without supervision, on this many states; any tags then serve only to score
self_training: 2         # how often a word model tags data.unlabelled and learns again; 0 sums its tags out
output_dir: null         # null for runs/DATE_TIME
