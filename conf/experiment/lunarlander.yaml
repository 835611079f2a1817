# @package _global_
# about: dqn on LunarLander.
defaults:
  - override /env: lunarlander

steps: 100000
agent:
  dueling: true
  lr: 2e-3
  lr_decay: 0.9
  loss: squared
  target_every: 250
  epsilon: {end: 0.05, fraction: 0.12}
train:
  batch_size: 64
  n_step: 5
eval: {every: 20000, episodes: 10, final_episodes: 100, envs: 50}
