# @package _global_
steps: 100000
agent:
  lr: 1e-3
train:
  learning_starts: 10000
