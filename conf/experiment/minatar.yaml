# @package _global_
defaults:
  - override /env: minatar

steps: 500000
env:
  num: 4
agent:
  hidden: [128]
  lr: 2.5e-4
  lr_decay: 0.0
  loss: huber
  target_every: 1000
  epsilon: {end: 0.05, fraction: 0.2}
train:
  batch_size: 32
  learning_starts: 5000
eval: {every: 100000, final_episodes: 100, envs: 25}
checkpoint: {every: 100000}
log: {every: 5000}
