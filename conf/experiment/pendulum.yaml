# @package _global_
# about: td3 on Pendulum, with a small network.
defaults:
  - override /agent: td3

steps: 15000
eval: {every: 2500, final_episodes: 100, envs: 50}
