"""An agent's ``act`` and ``update`` as calls on NumPy arrays."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict, Tuple
from torch import Tensor

from harness import spaces
from harness.agents.base import Agent, Context, State
from harness.buffers.spec import Batch
from harness.compute.executor import Backend, Draw, Runner, runner
from harness.errors import HarnessError


class _Calls:
    def __init__(self, agent: Agent, rng: np.random.Generator | None, backend: Backend) -> None:
        self.agent, self._rng, self._backend = agent, rng, backend
        self._space = agent.spec.observation_space
        self._paths = [path for path, _ in spaces.leaves(self._space)]
        self._nested = isinstance(self._space, Dict | Tuple)
        self._progress = np.zeros((), np.float32)

    def _parts(self, obs: Any) -> list[np.ndarray]:
        return [spaces.pick(obs, path) for path in self._paths] if self._nested else [obs]

    @staticmethod
    def _context(draw: Draw, progress: Tensor, **others: Any) -> Context:
        uniform, normal = (functools.partial(draw, kind) for kind in ("random", "standard_normal"))
        return Context(uniform, normal, progress, **others)


class Actor(_Calls):
    """Acts in ``count`` envs and keeps their recurrent state. With a generator, it explores."""

    def __init__(self, agent: Agent, count: int, rng: np.random.Generator | None, backend: Backend) -> None:
        super().__init__(agent, rng, backend)
        column = agent.spec.fields.get("memory")
        self.memory = None if column is None else np.zeros((count, *column.shape), column.dtype)
        self._runners: dict[bool, Runner] = {}

    def __call__(self, obs: Any, mask: np.ndarray | None, progress: float = 1.0) -> np.ndarray:
        self._progress[...] = progress
        arrays = [self._progress, *self._parts(obs)] if self._nested else [self._progress, obs]
        masked = mask is not None
        if mask is not None:
            arrays.append(mask)
        if self.memory is not None:
            arrays.append(self.memory)
        if masked not in self._runners:
            function = functools.partial(self._act, masked)
            self._runners[masked] = runner(
                "act", function, self.agent.state, self._rng, arrays, self._backend
            )
        outputs = self._runners[masked](arrays)
        if self.memory is not None:
            self.memory = outputs[1].copy()
        return outputs[0]

    def forget(self, env: int) -> None:
        if self.memory is not None:
            self.memory[env] = 0

    def _act(
        self, masked: bool, state: State, inputs: list[Tensor], draw: Draw
    ) -> tuple[State, list[Tensor]]:
        each = iter(inputs)
        progress, obs = next(each), spaces.assemble(self._space, each)
        mask, memory = next(each) if masked else None, next(each, None)
        context = self._context(draw, progress, explore=self._rng is not None, mask=mask, memory=memory)
        result = self.agent.act(state, obs, context)
        action, *rest = result if isinstance(result, tuple) else (result,)
        space = self.agent.spec.action_space
        wanted = (len(inputs[1]), *(space.shape or ()))
        if action.shape != wanted:
            raise HarnessError(
                f"{type(self.agent).__name__}.act must return shape {wanted}, not {tuple(action.shape)}."
            )
        return {}, [action.to(getattr(torch, str(space.dtype))), *rest]


class Learner(_Calls):
    """Makes updates, and sums their metrics between two log lines."""

    def __init__(self, agent: Agent, rng: np.random.Generator, backend: Backend) -> None:
        super().__init__(agent, rng, backend)
        self._runners: dict[Hashable, Runner] = {}
        self._names: dict[Hashable, list[str]] = {}
        self.totals: dict[str, list[float]] = {}  # name -> [sum, count]

    def __call__(self, batch: Batch, updates: int, progress: float) -> np.ndarray:
        self._progress[...] = progress
        arrays = [self._progress, *self._parts(batch.obs), *self._parts(batch.next_obs)]
        arrays += (batch.action, batch.reward, batch.discount, batch.weight, *batch.extras.values())
        if batch.mask is not None:
            arrays.append(batch.mask)
        key = (self.agent.variant(updates), *batch.extras)
        if key not in self._runners:
            function = functools.partial(self._update, key)
            self._runners[key] = runner(
                "update", function, self.agent.state, self._rng, arrays, self._backend
            )
        metrics, errors = self._runners[key](arrays)
        for name, value in zip(self._names[key], metrics.tolist(), strict=True):
            if not math.isfinite(value):
                raise HarnessError(f"train/{name} is {value}. Try a lower agent.lr, or smaller rewards.")
            total = self.totals.setdefault(name, [0.0, 0])
            total[0] += value
            total[1] += 1
        return errors

    def _update(self, key: Any, state: State, inputs: list[Tensor], draw: Draw) -> tuple[State, list[Tensor]]:
        each, (variant, *extras) = iter(inputs), key
        context = self._context(draw, next(each), variant=variant)
        obs, next_obs = spaces.assemble(self._space, each), spaces.assemble(self._space, each)
        action, reward, discount, weight = (next(each) for _ in range(4))
        batch = Batch(
            obs, action, reward, next_obs, discount, weight, None, {name: next(each) for name in extras}
        )
        new, metrics, errors = self.agent.update(
            state, dataclasses.replace(batch, mask=next(each, None)), context
        )
        if errors.shape != reward.shape:
            raise HarnessError(
                f"{type(self.agent).__name__}.update must return one error for each row, shape "
                f"{tuple(reward.shape)}, not {tuple(errors.shape)}."
            )
        metrics = {**metrics, "td_error": errors.abs().mean()}
        self._names[key] = list(metrics)
        values = torch.stack([value.detach().float().reshape(()) for value in metrics.values()])
        return new, [values, errors.detach().float()]
