# @package _global_
steps: 300
offline_updates: 50
compile: false
buffer:
  capacity: 1000
train:
  batch_size: 32
  learning_starts: 200
eval:
  every: 0
  episodes: 2
  final_episodes: null
  max_steps: 100
log:
  every: 100
