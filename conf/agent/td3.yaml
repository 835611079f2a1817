# @package _global_
# about: Twin delayed deterministic policy gradients.
# actions: continuous
defaults:
  - override /env: pendulum

agent:
  name: td3
steps: 30000
train:
  batch_size: 256
  every: 1
