# @package _global_
agent:
  name: iql
  normalize: true
train:
  batch_size: 256
  every: 1
