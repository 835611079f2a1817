"""Copies of an env, stepped together.

These are plain envs in a list. Gymnasium's vector envs cost more a step, and their autoreset either emits
a step that is no transition or does not copy the last observation.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from harness import spaces
from harness.config.schema import Env
from harness.envs.player import EVALUATION_SEEDS, Outcome, Player
from harness.envs.workers import Worker
from harness.errors import HarnessError

Seen = tuple[object, np.ndarray]  # an observation and its mask
Saved = tuple[dict[str, Any], Mapping[str, Any]]  # a player's snapshot, and its generator's state


class View:
    """What the agent sees of several envs: observations, and the legal actions if they are obeyed."""

    next: View

    def __init__(self, config: Env, observation_space: Space, action_space: Space, count: int) -> None:
        self._id = config.id
        self.obs = spaces.zeros(observation_space, count)
        self._parts = [
            (path, leaf.shape, spaces.pick(self.obs, path)) for path, leaf in spaces.leaves(observation_space)
        ]
        self.mask = None
        if config.action_mask:
            self.mask = np.ones((count, spaces.DiscreteActions(action_space, "env.action_mask").n), bool)

    def put(self, env: int, obs: object, mask: np.ndarray) -> None:
        for path, shape, array in self._parts:
            try:
                part = spaces.pick(obs, path)
            except (KeyError, IndexError, TypeError):
                raise HarnessError(f"{self._id} gave no {spaces.label('observation', path)}.") from None
            if (part.shape if type(part) is np.ndarray else np.shape(part)) != shape:
                raise HarnessError(
                    f"{self._id} gave an {spaces.label('observation', path)} of shape {np.shape(part)}, "
                    f"but its space says {shape}."
                )
            array[env] = part
        if self.mask is not None:
            if mask.shape != self.mask.shape[1:]:
                raise HarnessError(
                    f"{self._id} gave an action mask of shape {mask.shape}, not one entry an action."
                )
            self.mask[env] = mask

    def finite(self) -> bool:
        return all(np.isfinite(array).all() for _, _, array in self._parts if array.dtype.kind == "f")


class RandomActions:
    """Uniform legal actions, shaped like the ones that they replace."""

    def __init__(self, space: Any, rng: np.random.Generator) -> None:
        self.space, self.rng = space, rng
        self._all = (
            spaces.DiscreteActions(space, "Exploring").table if isinstance(space, spaces.DISCRETE) else None
        )

    def __call__(self, like: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if self._all is not None:
            scores = 1 + self.rng.random((len(like), len(self._all)))
            return self._all[(scores if mask is None else scores * mask).argmax(1)]
        if self.space.is_bounded():
            return self.rng.uniform(self.space.low, self.space.high, like.shape).astype(like.dtype)
        return like  # there is no uniform draw from an unbounded space


class _Players:
    """The envs of one process. Each draws its episodes' seeds from a generator of its own."""

    def __init__(self, config: Env, seeds: Sequence[np.random.SeedSequence]) -> None:
        self.pairs = [(Player(config), np.random.default_rng(seed)) for seed in seeds]

    @staticmethod
    def _restart(player: Player, rng: np.random.Generator) -> Seen:
        player.reset(int(rng.integers(EVALUATION_SEEDS)))
        return player.obs, player.mask

    def reset(self) -> list[Seen]:
        return [self._restart(*pair) for pair in self.pairs]

    def step(self, actions: np.ndarray) -> list[Any]:
        results = []
        for i, (player, rng) in enumerate(self.pairs):
            reward, terminated, truncated = player.step(actions[i])
            seen, ended = (player.obs, player.mask), None
            if terminated or truncated:
                seen = copy.deepcopy(seen)  # the reset may write into the same array
                ended = player.outcome(), self._restart(player, rng)
            results.append((seen, reward, terminated, truncated, ended))
        return results

    def snapshot(self) -> list[Saved]:
        return [(player.snapshot(), rng.bit_generator.state) for player, rng in self.pairs]

    def restore(self, saved: list[Saved]) -> list[tuple[bool, Seen]]:
        results = []
        for (player, rng), (snapshot, state) in zip(self.pairs, saved, strict=True):
            rng.bit_generator.state = state
            exact = player.restore(snapshot)
            results.append((exact, (player.obs, player.mask) if exact else self._restart(player, rng)))
        return results

    def close(self) -> None:
        for player, _ in self.pairs:
            player.env.close()


class EnvGroup:
    """After ``step``, the transitions are ``before``, ``reward``, ``after`` and the flags.

    ``now`` is what to act on next. It differs from ``after`` where an episode ended.
    """

    def __init__(
        self, config: Env, observation_space: Space, action_space: Space, seed: np.random.SeedSequence
    ) -> None:
        count, seeds = config.num, seed.spawn(config.num)
        views = (View(config, observation_space, action_space, count) for _ in range(3))
        self.before, self.after, self.now = views
        self.before.next, self.after.next, self.now.next = self.after, self.now, self.before
        self.reward = np.zeros(count, np.float32)
        self.terminated, self.truncated = np.zeros(count, bool), np.zeros(count, bool)
        self._local = None if config.workers else _Players(config, seeds)
        self._workers: list[Worker] = []
        processes = min(config.workers, count)
        self._shares = [slice(count * i // processes, count * (i + 1) // processes) for i in range(processes)]
        for share in self._shares:
            self._workers.append(Worker(functools.partial(_Players, config, seeds[share]), self._workers))

    def _call(self, method: str, *per_env: Any) -> list[Any]:
        if self._local:
            return getattr(self._local, method)(*per_env)
        for worker, share in zip(self._workers, self._shares, strict=True):
            worker.send(method, *(values[share] for values in per_env))
        return [result for worker in self._workers for result in worker.receive()]

    def reset(self) -> None:
        for env, seen in enumerate(self._call("reset")):
            self.now.put(env, *seen)

    def step(self, actions: np.ndarray) -> list[tuple[int, Outcome]]:
        """Returns the episodes that ended, each with its env's number."""
        self.before = self.now
        # The three views take turns, so that an observation is copied once unless its episode ends.
        self.after = self.now = after = self.before.next
        results, finished = self._local.step(actions) if self._local else self._call("step", actions), []
        for env, (seen, reward, terminated, truncated, ended) in enumerate(results):
            self.reward[env], self.terminated[env], self.truncated[env] = reward, terminated, truncated
            after.put(env, *seen)
            if ended:
                finished.append((env, ended[0]))
        if finished:
            self.now = after.next
            for env, (seen, *_, ended) in enumerate(results):
                self.now.put(env, *(ended[1] if ended else seen))
        return finished

    def snapshot(self) -> list[Saved]:
        return self._call("snapshot")

    def restore(self, saved: list[Saved]) -> list[int]:
        """Returns the envs that could not be restored, and have started a new episode."""
        results = self._call("restore", saved)
        for env, (_, seen) in enumerate(results):
            self.now.put(env, *seen)
        return [env for env, (exact, _) in enumerate(results) if not exact]

    def close(self) -> None:
        for part in [self._local] if self._local else self._workers:
            part.close()
