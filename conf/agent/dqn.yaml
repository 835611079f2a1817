# @package _global_
agent:
  name: dqn
