"""The arrays that hold one step of many envs, and what an engine that fills them must do."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium import Space

from harness import spaces
from harness.config.schema import Env
from harness.envs.layers import Statistics
from harness.envs.player import Outcome

Allocate = Callable[[tuple[int, ...], Any], np.ndarray]
Saved = tuple[dict[str, Any], Any]  # an env in mid-episode, and the state of the generator of its seeds
Ended = list[tuple[int, Outcome]]
Faults = list[tuple[int, Exception]]


def shared_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that forked processes write into."""
    size = math.prod(shape)
    return np.frombuffer(mmap.mmap(-1, max(1, size * np.dtype(dtype).itemsize)), dtype, size).reshape(shape)


class View:
    """What the agent sees of several envs: observations, and the legal actions if they are obeyed."""

    def __init__(self, space: Space, count: int, actions: int | None, zeros: Allocate) -> None:
        self.parts = [zeros((count, *leaf.shape), leaf.dtype) for _, leaf in spaces.leaves(space)]
        self.obs = spaces.assemble(space, iter(self.parts))
        self.mask = None if actions is None else zeros((count, actions), bool)
        self.arrays = self.parts if self.mask is None else [*self.parts, self.mask]
        self._blank = [
            spaces.categories(leaf)[0].reshape(leaf.shape) if isinstance(leaf, spaces.DISCRETE) else 0
            for _, leaf in spaces.leaves(space)
        ]
        self.clear(slice(None))

    def clear(self, rows: slice) -> None:
        """Fill rows that no env writes with values that any network can take."""
        for array, value in zip(self.arrays, [*self._blank, True], strict=False):
            array[rows] = value


class Rows:
    def __init__(
        self, config: Env, observation_space: Space, action_space: Space, count: int, info: Sequence[str]
    ) -> None:
        zeros: Allocate = shared_zeros if config.workers else np.zeros
        actions = spaces.DiscreteActions(action_space, "env.action_mask").n if config.action_mask else None
        self.observation_space, self.info_names = observation_space, list(info)
        self.before, self.after, self.now = (View(observation_space, count, actions, zeros) for _ in range(3))
        self.action = zeros((count, *(action_space.shape or ())), action_space.dtype)
        self.reward = zeros((count,), np.float32)
        self.terminated, self.truncated = zeros((count,), bool), zeros((count,), bool)
        self.live = zeros((count,), bool)  # the rows that are stepped
        self.info = zeros((count, len(info), 2), np.float64)  # sums and counts


@dataclass(frozen=True)
class Judging:
    """Envs for evaluation: each plays the episode that it is given, and then waits."""

    cap: int  # steps, after which an episode is truncated
    render: bool = False


class Engine(Protocol):
    """Steps the live rows. In training, a row whose episode ends starts its next at once."""

    def start(self, row: int, seed: int | None) -> None:
        """Begin an episode, by default with the row's next seed."""

    def step(self, actions: np.ndarray) -> tuple[Ended, Faults]: ...

    def snapshot(self, row: int) -> Saved: ...

    def restore(self, row: int, saved: Saved, unpickle: bool) -> bool:
        """False if the saved episode is lost, and another has begun."""

    def statistics(self, row: int) -> Statistics: ...

    def set_statistics(self, row: int, arrays: Statistics, frozen: bool) -> bool: ...

    def close(self) -> None: ...
