# @package _global_
steps: 20000
agent:
  hidden: [64, 64]
  lr: 2e-3
  lr_decay: 0.9
  tau: 0.01
train:
  batch_size: 128
  gamma: 0.98
