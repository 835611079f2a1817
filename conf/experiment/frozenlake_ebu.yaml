# @package _global_
# about: Episodic backward update on FrozenLake 8x8.
defaults:
  - override /agent: ebu
  - override /env: frozenlake

steps: 60000
agent:
  hidden: [64]
  epsilon: {end: 0.1, fraction: 0.8}
train:
  batch_size: 64
  n_step: 1
  every: 16
eval: {every: 2000, episodes: 1, final_episodes: 100, envs: 50}
