# about: CartPole-v1 with the velocities hidden.
id: CartPole-v1
wrappers:
  - _target_: harness.envs.wrappers:KeepEntries
    entries: [0, 2]
