seed: 0
train_size: null
num_tags: null
self_training: 2
output_dir: a
trainer:
  name: default
  batch_size: 3
  learning_rate: 0.005
  warmup: 0.05
  betas:
  - 0.9
  - 0.99
  weight_decay: 0.1
  decay_steps: 125
  max_epochs: 3
  default_epochs: 12
  min_steps: 0
  patience: 4
  threads: 1
  checkpoint_seconds: 30
  logger: null
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: 32-true
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
objective:
  name: discriminative
  weight: 0.0
encoder:
  name: none
head:
  name: hmm
  num_latent: 1
  max_duration: null
  stop: true
  word_model:
    frequent_words: 500
    suffixes: 3000
    passages: 100
    context_words: 1000
    spelling_prior: 500.0
    case_size: 64
    reads_tags: true
data:
  _target_: pmmtorch.data.load_sample
  name: sample
  task: ner
  sentences: 6
  seed: 0
  convert_to: null
  lowercase: false
  unlabelled: null
