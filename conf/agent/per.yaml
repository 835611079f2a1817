# @package _global_
# about: dqn with prioritized replay.
# actions: discrete
defaults:
  - override /buffer: prioritized

agent:
  name: per
  class: dqn
