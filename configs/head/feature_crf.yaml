# @package _global_
# The classical CRF on sparse features. It is trained in full batch, so `trainer` has no bearing on it.
head:
  name: feature_crf   # docs/features.md lists its options, such as c1, c2 and features=my_module.my_function
