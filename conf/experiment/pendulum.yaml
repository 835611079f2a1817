# @package _global_
defaults:
  - override /agent: td3

steps: 15000
eval: {every: 2500, final_episodes: 100, envs: 50}
