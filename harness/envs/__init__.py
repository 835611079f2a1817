"""Making and stepping envs. Importing this registers the built-in ones."""

import gymnasium

gymnasium.register("harness/Game2048-v0", "harness.envs.game2048:Game2048", max_episode_steps=20_000)
gymnasium.register("harness/BitFlip-v0", "harness.envs.bitflip:BitFlip")
