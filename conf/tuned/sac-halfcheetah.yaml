# @package _global_
# For speed over the first 100,000 steps. A run of millions may do better with tuned=none.
steps: 100000
agent:
  hidden: [128, 128]
  lr: 1e-3
  tau: 0.01
train:
  gamma: 0.98
  learning_starts: 5000
