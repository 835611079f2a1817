# @package _global_
# about: Episodic backward update.
# actions: discrete
# needs: episodes
defaults:
  - override /buffer: episodic
  - override /env: frozenlake

agent:
  name: ebu
