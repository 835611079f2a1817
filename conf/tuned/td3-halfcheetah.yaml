# @package _global_
agent:
  lr: 1e-3
train:
  learning_starts: 10000
