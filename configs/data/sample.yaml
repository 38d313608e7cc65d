# @package _global_
# Synthetic English-like sentences from a small grammar. Needs no network.
data:
  _target_: pmmtorch.data.load_sample
  name: sample
  task: ner        # or pos
  sentences: 1000  # for training; dev has 200 and test 400
  seed: 0
  convert_to: null
  lowercase: false
  unlabelled: null

trainer:
  learning_rate: 5.0e-3
  default_epochs: 12
  min_steps: 0
