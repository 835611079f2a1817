# @package _global_
defaults:
  - override /buffer: prioritized

agent:
  loss: huber
buffer: {alpha: 0.4, floor: 1.0, eps: 0.0, beta: 0.0, beta_end: 0.0}
