"""The buffers in a training script of your own, with no Hydra and no torch: Q-learning on FrozenLake.

python examples/plain_script.py
"""

import gymnasium as gym
import numpy as np

from harness.buffers import Spec, make

STEPS = 4_000

env = gym.make("FrozenLake-v1", is_slippery=False)
buffer = make("prioritized", Spec(env.observation_space, env.action_space, gamma=0.9), capacity=STEPS, seed=0)
q = np.zeros((env.observation_space.n, env.action_space.n))
rng = np.random.default_rng(0)

obs, _ = env.reset(seed=0)
for step in range(STEPS):
    action = rng.integers(env.action_space.n)
    next_obs, reward, terminated, truncated, _ = env.step(int(action))
    buffer.add([obs], [action], [reward], [next_obs], [terminated], [truncated])  # the first axis counts envs
    obs = env.reset()[0] if terminated or truncated else next_obs

    batch = buffer.sample(32, progress=step / STEPS)
    errors = batch.reward + batch.discount * q[batch.next_obs].max(1) - q[batch.obs, batch.action]
    q[batch.obs, batch.action] += 0.5 * batch.weight * errors
    buffer.update_priorities(batch.ids, errors)

print(buffer)
print(f"Value of the start: {q[0].max():.3f}. The best possible is {0.9**5:.3f}.")
