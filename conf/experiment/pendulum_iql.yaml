# @package _global_
defaults:
  - override /agent: iql
  - override /env: pendulum

dataset:
  picks_env: false
agent:
  hidden: [64, 64]
  lr: 1e-3
  tau: 0.01
  expectile: 0.8
  beta: 50
train:
  gamma: 0.98
eval: {every: 5000, final_episodes: 100, envs: 50}
