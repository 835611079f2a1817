# @package _global_
# about: dqn with the graph's reverse sweep on MiniGrid DoorKey 5x5.
defaults:
  - override /buffer: graph
  - override /env: minigrid

steps: 30000
agent:
  encoder: mlp
  hidden: [64]
  target_every: 200
  reward_scale: 10
  lr_decay: 0.9
  epsilon: {end: 0.2, fraction: 1.0}
buffer:
  reverse_sweep: 0.5
train:
  batch_size: 64
  gamma: 0.9
  n_step: 1
  learning_starts: 5000
eval: {every: 2500, episodes: 20, max_steps: 30, envs: 20, final_episodes: 100}
