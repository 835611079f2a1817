# @package _global_
defaults:
  - override /buffer: prioritized

agent:
  name: rainbow
  class: qrdqn
  dueling: true
  noisy: true
buffer:
  alpha: 0.5
train:
  n_step: 3
