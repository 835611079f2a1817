# @package _global_
defaults:
  - override /env: mountaincar

steps: 120000
env:
  wrappers:
    - {_target_: RescaleObservation, min_obs: -2.0, max_obs: 2.0}
agent:
  lr: 4e-3
  lr_decay: 1.0
  loss: squared
  target_every: 1000
  epsilon: {end: 0.05, fraction: 0.1}
buffer:
  capacity: 30000
train:
  batch_size: 64
  n_step: 3
eval: {episodes: 20, final_episodes: 100, envs: 50}
