"""The bit-flipping task of Hindsight Experience Replay (Andrychowicz et al. 2017)."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from harness.errors import HarnessError
from harness.params import Count, convert

Observation = dict[str, np.ndarray]


class BitFlip(gym.Env):
    """Flip one bit a step until the bits equal the goal, which random play almost never reaches.

    A step costs 1 unless it reaches the goal. An episode is truncated after ``bits`` steps, which always
    suffice.
    """

    def __init__(self, bits: int = 15) -> None:
        self.bits: int = convert(bits, Count, "env.kwargs.bits")
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict({key: gym.spaces.MultiBinary(self.bits) for key in keys})
        self.action_space = gym.spaces.Discrete(self.bits)
        self._state = np.zeros(self.bits, np.int8)
        self._goal = np.ones(self.bits, np.int8)
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        while True:
            self._state, self._goal = self.np_random.integers(0, 2, (2, self.bits), np.int8)
            if (self._state != self._goal).any():
                return self._observe(), {"is_success": False}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self.bits:
            raise HarnessError(f"A BitFlip action is from 0 to {self.bits - 1}, not {action!r}.")
        self._state[action] ^= 1
        self._steps += 1
        success = self._state.tobytes() == self._goal.tobytes()
        truncated = not success and self._steps >= self.bits
        return self._observe(), success - 1.0, success, truncated, {"is_success": success}

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> np.ndarray:
        """Whether each goal was reached. Leading axes are a batch."""
        return np.all(np.equal(achieved_goal, desired_goal), axis=-1)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> np.ndarray:
        return self.compute_terminated(achieved_goal, desired_goal, info).astype(np.float32) - 1

    def _observe(self) -> Observation:
        return {
            "achieved_goal": self._state.copy(),
            "desired_goal": self._goal.copy(),
            "observation": self._state.copy(),
        }
