# about: FrozenLake 8x8, not slippery.
id: FrozenLake8x8-v1
kwargs:
  is_slippery: false
