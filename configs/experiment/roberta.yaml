# train: a CRF on RoBERTa-base, for English. Needs the extra `transformers`.
head: crf
encoder:
  name: pretrained
  model: FacebookAI/roberta-base
trainer:
  batch_size: 32
  max_epochs: 3
  precision: bf16-mixed   # on a CPU without bfloat16 instructions, 32-true is far faster
