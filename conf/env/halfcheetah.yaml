# about: HalfCheetah-v5. Extra: mujoco.
id: HalfCheetah-v5
