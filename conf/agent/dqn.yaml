# @package _global_
# about: Deep Q-learning: double, dueling, n-step.
# actions: discrete
agent:
  name: dqn
