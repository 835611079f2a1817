# @package _global_
agent:
  name: qrdqn
