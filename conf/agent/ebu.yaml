# @package _global_
defaults:
  - override /buffer: episodic
  - override /env: frozenlake

agent:
  name: ebu
