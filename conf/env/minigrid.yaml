# about: MiniGrid DoorKey 5x5, fully observed. Extra: minigrid.
id: MiniGrid-DoorKey-5x5-v0
kwargs:
  agent_view_size: 3 # the partial view is thrown away, and a small one is quicker
wrappers:
  - minigrid.wrappers:FullyObsWrapper
  - harness.envs.wrappers:MiniGridCodes
