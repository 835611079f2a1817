# @package _global_
defaults:
  - override /env: acrobot

steps: 100000
agent:
  lr: 1e-3
  lr_decay: 1.0
  loss: squared
  target_every: 250
  epsilon: {end: 0.1, fraction: 0.12}
train:
  batch_size: 64
  n_step: 3
  every: 1
eval: {episodes: 100, envs: 100}
