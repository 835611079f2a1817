"""A replay strategy as the ``replay_buffer_class`` of Stable-Baselines3's DQN, TD3, DDPG and SAC."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from stable_baselines3.common import buffers
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from harness import params, spaces
from harness.buffers import Batch, Part, RingBuffer, Spec, Unsupported, make, part
from harness.buffers.joining import rules
from harness.buffers.sequential import Sequential
from harness.errors import HarnessError

__all__ = ["ReplayBuffer"]


class ReplayBuffer(buffers.ReplayBuffer):
    """``replay_buffer_kwargs`` holds the ``strategy``, its own keys, and any of the keyword parameters here.

    Stable-Baselines3 tells a buffer neither its ``gamma`` and ``n_steps``, nor how long training is. Without
    ``total_timesteps``, a strategy's schedule stays at its start.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Space,
        action_space: Space,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,  # each observation is stored once anyway
        handle_timeout_termination: bool = True,
        *,
        strategy: str = "uniform",
        n_steps: int = 1,
        gamma: float | None = None,
        total_timesteps: int | None = None,
        compute_reward: Callable[..., Any] | None = None,
        **keys: Any,
    ) -> None:
        buffers.BaseBuffer.__init__(self, buffer_size, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage, self.handle_timeout_termination = False, handle_timeout_termination
        self._name, self._added = strategy, 0
        self._total = params.convert(total_timesteps, params.Count | None, "total_timesteps")
        if gamma is None and n_steps != 1:
            raise HarnessError("With n_steps, replay_buffer_kwargs needs the model's gamma too.")
        for name, cls in rules.classes(strategy).items():
            if signals := part.signals_of(cls):
                raise self._refusal(f"{name} asks the learner for {' and '.join(sorted(signals))}")
        if isinstance(action_space, Box):  # its algorithms store actions scaled to [-1, 1]
            action_space = Box(-1, 1, action_space.shape, np.float32)
        spec = Spec(
            observation_space, action_space, n_envs, gamma or 0.99, n_steps, compute_reward=compute_reward
        )
        seed = int(np.random.randint(2**31))  # the model has just seeded this generator
        self.strategy = make(strategy, spec, **{"seed": seed, "capacity": buffer_size, **keys})
        members = self.strategy._members() if isinstance(self.strategy, Part) else [self.strategy]
        if any(map(_learns_from_errors, members)):
            raise self._refusal("it learns from TD errors")
        if "graph_values" in self.strategy.provides and not getattr(self.strategy, "reverse_sweep", 0):
            raise self._refusal("its draws are uniform, and its values are for agent=ceer")

    def _refusal(self, reason: str) -> Unsupported:
        return Unsupported(
            f"strategy='{self._name}' cannot run inside Stable-Baselines3: {reason}. "
            "Its algorithms hand back no "
            f"errors and use no weights. Train with python -m harness buffer={self._name}, or use a strategy "
            "such as ere, combined, attentive, hindsight or reservoir."
        )

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: Sequence[Any],
    ) -> None:
        limits = np.array(
            [self.handle_timeout_termination and info.get("TimeLimit.truncated") for info in infos], bool
        )
        done, shape = np.asarray(done, bool), (self.n_envs, *self.action_space.shape)  # type: ignore[misc]
        self.strategy.add(obs, np.reshape(action, shape), reward, next_obs, done & ~limits, done & limits)
        self._added += self.n_envs

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        batch = self.strategy.sample(batch_size, min(self._added / self._total, 1.0) if self._total else 0.0)
        if (batch.weight != 1).any():
            raise self._refusal("it gives its rows importance weights")
        return self._samples(batch, env)

    def _samples(self, batch: Batch, env: VecNormalize | None) -> ReplayBufferSamples:
        obs, next_obs = (self._observations(each, env) for each in (batch.obs, batch.next_obs))
        reward = self._normalize_reward(batch.reward[:, None], env)
        columns = (batch.action.reshape(len(batch), -1), np.float32(batch.discount[:, None] == 0), reward)
        action, done, reward = (self.to_torch(np.asarray(column)) for column in columns)  # type: ignore[assignment]
        several = self.strategy.spec.n_step > 1
        discounts = self.to_torch(batch.discount[:, None]) if several else None
        return ReplayBufferSamples(obs, action, next_obs, done, reward, discounts)  # type: ignore[arg-type]

    def _observations(self, obs: Any, env: VecNormalize | None) -> Any:
        obs = self._normalize_obs(obs, env)
        parts = (
            self.to_torch(
                spaces.pick(obs, path)[:, None] if isinstance(leaf, Discrete) else spaces.pick(obs, path)
            )
            for path, leaf in spaces.leaves(self.observation_space)
        )
        return spaces.assemble(self.observation_space, parts)

    def size(self) -> int:
        """Steps of all the envs, as Stable-Baselines3 counts them."""
        return len(self.strategy) // self.n_envs

    def reset(self) -> None:
        if not isinstance(self.strategy, RingBuffer):
            raise HarnessError(f"strategy='{self._name}' has a store of its own, which cannot be emptied.")
        self.strategy.clear()


def _learns_from_errors(buffer: Any) -> bool:
    if isinstance(buffer, Sequential) or not isinstance(buffer, RingBuffer):
        return "priorities" in buffer.provides
    return buffer._on_feedback or rules.overrides(type(buffer), "update_priorities")
