# @package _global_
# A softmax at each word, under the scheme's constraints: the CRF without its transitions.
defaults:
  - crf

head:
  transitions: none
