# @package _global_
defaults:
  - override /buffer: graph
  - override /env: taxi

agent:
  name: ceer
  class: dqn
  graph_mix: 0.5
  graph_policy: 2.0
