# @package _global_
defaults:
  - override /buffer: prioritized

dataset:
  priority: return
buffer: {alpha: 1.0, beta: 0.0, beta_end: 0.0, fixed: true}
