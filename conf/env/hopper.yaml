# about: Hopper-v5. Extra: mujoco.
id: Hopper-v5
