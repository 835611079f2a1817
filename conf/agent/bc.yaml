# @package _global_
agent:
  name: bc
  normalize: true
train:
  batch_size: 256
  every: 1
