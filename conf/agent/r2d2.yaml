# @package _global_
# about: Recurrent Q-learning with stored state and burn-in.
# actions: discrete
# needs: sequences
defaults:
  - override /buffer: sequential

agent:
  name: r2d2
buffer:
  length: 16
train:
  batch_size: 256
  n_step: 3
