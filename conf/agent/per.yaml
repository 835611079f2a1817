# @package _global_
defaults:
  - override /buffer: prioritized

agent:
  name: per
  class: dqn
