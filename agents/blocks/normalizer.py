"""Statistics of observations, as entries of an agent's state."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from harness import spaces
from harness.agents.blocks.encoders import Observation, holds_pixels
from harness.agents.blocks.optim import State
from harness.buffers.spec import Batch


class Normalizer:
    """Covers each array of numbers in the observation: not categories, flags or pixels."""

    def __init__(self, space: Space) -> None:
        self._space, self._leaves = space, spaces.leaves(space)
        self._covered = {
            i: (f"obs_mean.{i}", f"obs_std.{i}")
            for i, (_, leaf) in enumerate(self._leaves)
            if isinstance(leaf, Box) and leaf.dtype != bool and not holds_pixels(leaf)
        }
        self.initial: State = {}
        for i, (mean, std) in self._covered.items():
            self.initial |= {
                mean: torch.zeros(self._leaves[i][1].shape),
                std: torch.ones(self._leaves[i][1].shape),
            }

    def apply(
        self, statistics: State, obs: Observation, scale: Callable[[Tensor, Tensor, Tensor], Tensor]
    ) -> Observation:
        """The observation, with ``scale(values, mean, std)`` in place of each array that is covered."""
        parts = [spaces.pick(obs, path) for path, _ in self._leaves]
        for i, (mean, std) in self._covered.items():
            parts[i] = scale(parts[i], statistics[mean], statistics[std])
        return spaces.assemble(self._space, iter(parts))

    def fit(self, state: State, dataset: Iterable[Batch], extra_std: float = 0.0) -> int:
        """Write the dataset's own statistics into the state. Returns how many rows it has."""
        count, origins = 0, dict[int, np.ndarray]()
        sums = {i: np.zeros((2, *self._leaves[i][1].shape)) for i in self._covered}
        for batch in dataset:
            count += len(batch)
            for i in self._covered:
                values = spaces.pick(batch.obs, self._leaves[i][0]).astype(np.float64)
                values -= origins.setdefault(i, values.mean(0))  # keeps the sum of squares precise
                sums[i] += values.sum(0), np.square(values).sum(0)
        for i, (mean, std) in self._covered.items():
            offset, square = sums[i] / count
            state[mean].copy_(torch.tensor(origins[i] + offset))
            state[std].copy_(torch.tensor(np.sqrt(np.maximum(square - offset**2, 0)) + extra_std))
        return count

    def merged(self, state: State, obs: Observation, real: Tensor | None, share: Tensor) -> State:
        """The statistics once this batch makes up ``share`` of them. ``real`` marks the steps of windows."""
        new = {}
        for i, (mean, std) in self._covered.items():
            path, leaf = self._leaves[i]
            values = (spaces.pick(obs, path).float() - state[mean]).reshape(-1, *leaf.shape)
            shift = _mean(values, real)
            variance = _mean((values - shift).square(), real) + (1 - share) * shift.square()
            new[mean] = state[mean] + share * shift
            new[std] = ((1 - share) * state[std].square() + share * variance).sqrt()
        return new


def _mean(values: Tensor, real: Tensor | None) -> Tensor:
    if real is None:
        return values.mean(0)
    return torch.where(real.reshape(-1, *[1] * (values.ndim - 1)), values, 0.0).sum(0) / real.sum()
