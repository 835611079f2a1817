# @package _global_
steps: 20000
agent:
  hidden: [64, 64]
  lr: 2e-3
  tau: 0.01
  reward_scale: 0.1
train:
  batch_size: 128
  gamma: 0.98
  n_step: 3
