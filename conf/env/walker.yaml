# about: Walker2d-v5. Extra: mujoco.
id: Walker2d-v5
