# about: MinAtar Breakout; env.id picks another game. Extra: minatar.
id: MinAtar/Breakout-v1
max_episode_steps: 10000
