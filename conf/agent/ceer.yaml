# @package _global_
# about: dqn with the graph's value mix and policy term.
# actions: discrete
# needs: graph_values
defaults:
  - override /buffer: graph
  - override /env: taxi

agent:
  name: ceer
  class: dqn
  graph_mix: 0.5
  graph_policy: 2.0
