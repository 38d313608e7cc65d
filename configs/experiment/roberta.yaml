# train: a CRF on RoBERTa-base, for English. Needs the extra `transformers`.
head: crf
encoder:
  name: pretrained
  model: FacebookAI/roberta-base
  learning_rate: 8.0e-5
trainer:
  batch_size: 32
  max_epochs: 2
