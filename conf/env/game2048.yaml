# about: 2048, with action masks.
id: harness/Game2048-v0
action_mask: true
