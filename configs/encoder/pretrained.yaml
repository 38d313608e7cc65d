# @package _global_
# A Hugging Face model, fine-tuned. Needs the extra `transformers`.
encoder:
  name: pretrained
  model: ???              # a name on the Hub, or a folder
  learning_rate: 5.0e-5   # of the pretrained weights; trainer.learning_rate is the head's

trainer:
  batch_size: 16
  max_epochs: 4
  warmup: 0.1
  weight_decay: 0.01
  checkpoint_seconds: 600   # a checkpoint is four times the model's size
