# @package _global_
# about: dqn on MountainCar.
defaults:
  - override /env: mountaincar

steps: 120000
env:
  wrappers:
    - {_target_: RescaleObservation, min_obs: -2.0, max_obs: 2.0}
agent:
  lr: 2e-3
  lr_decay: 1.0
  loss: squared
  target_every: 250
  epsilon: {end: 0.02, fraction: 0.1}
train:
  batch_size: 64
  gamma: 0.99
  n_step: 4
eval: {episodes: 20, final_episodes: 100, envs: 50}
