"""Shorthand for buffers whose observation is one number."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from harness.buffers import Spec, make

NUMBER = Box(-np.inf, np.inf, (), np.float32)


def small(name="uniform", *, gamma=0.5, n_step=1, num_envs=1, capacity=16, seed=0, **params):
    return make(
        name, Spec(NUMBER, Discrete(3), num_envs, gamma, n_step), capacity=capacity, seed=seed, **params
    )


def step(buffer, obs, next_obs=None, *, action=0, reward=0.0, terminated=False, truncated=False, **more):
    next_obs = obs + 1 if next_obs is None else next_obs
    buffer.add([obs], [action], [reward], [next_obs], [terminated], [truncated], **more)


def episodes(buffer, lengths, first=0):
    """Terminated episodes whose observations count the rows from ``first``."""
    for length in lengths:
        for t in range(length):
            step(buffer, first + t, terminated=t == length - 1)
        first += length


def everything(buffer):
    return buffer.get(buffer.ids())


def shares(ids, count):
    return np.bincount(np.ravel(ids), minlength=count) / np.size(ids)


def reloaded(buffer, fresh, folder):
    buffer.save(folder / "buffer.npz", overwrite=True)
    fresh.load(folder / "buffer.npz")
    return fresh
