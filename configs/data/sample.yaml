# @package _global_
# Synthetic English-like sentences from a small grammar. Needs no network.
data:
  _target_: pmmtorch.data.load_sample
  name: sample
  task: ner        # or pos
  sentences: 500   # for training; dev has 200 and test 400
  seed: 0

trainer:
  learning_rate: 1.0e-2
  default_epochs: 10
  min_steps: 0
