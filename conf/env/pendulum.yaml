# about: Pendulum-v1.
id: Pendulum-v1
