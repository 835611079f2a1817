# about: MiniGrid DoorKey 5x5, fully observed. Extra: minigrid.
id: MiniGrid-DoorKey-5x5-v0
wrappers:
  - minigrid.wrappers:FullyObsWrapper
  - harness.envs.wrappers:MiniGridCodes
