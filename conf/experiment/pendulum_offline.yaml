# @package _global_
defaults:
  - override /agent: td3_bc

offline_updates: 10000
dataset:
  picks_env: false
agent:
  hidden: [64, 64]
  lr: 1e-3
  tau: 0.01
  alpha: 50
train:
  batch_size: 128
  gamma: 0.98
eval: {every: 5000, final_episodes: 100, envs: 50}
