# @package _global_
defaults:
  - override /env: lunarlander

steps: 100000
agent:
  hidden: [128, 128]
  dueling: true
  lr: 1e-3
  lr_decay: 0.9
  loss: squared
  target_every: 250
  reward_scale: 0.1
  epsilon: {end: 0.01, fraction: 0.2}
train:
  batch_size: 64
  gamma: 0.995
  n_step: 10
  every: 1
eval: {episodes: 20, final_episodes: 100, envs: 50}
