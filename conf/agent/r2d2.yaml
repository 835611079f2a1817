# @package _global_
defaults:
  - override /buffer: sequential

agent:
  name: r2d2
buffer:
  length: 16
train:
  batch_size: 256
  n_step: 3
