# @package _global_
# Conditional random field.
defaults:
  - override /encoder: bilstm

head:
  name: crf
