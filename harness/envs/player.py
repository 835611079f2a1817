"""One env that plays seeded episodes, and can be saved and restored in the middle of one."""

from __future__ import annotations

import contextlib
import copy
import io
import logging
import pickle
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from harness.config.schema import Env
from harness.envs.make import make_env
from harness.errors import HarnessError

log = logging.getLogger("harness")

EVALUATION_SEEDS = 2**30  # training draws its episodes' seeds below this, and evaluation above
_LONGEST_REPLAY = 200_000  # actions remembered, so that an endless episode cannot fill the memory
GlobalState = tuple[tuple[Any, ...], Any]  # as Python's and NumPy's modules give them


class Outcome(NamedTuple):
    score: float
    length: int
    success: bool | None


def global_random_state() -> GlobalState:
    """The generators that some envs use in place of their own."""
    return random.getstate(), np.random.get_state()


def set_global_random_state(state: GlobalState) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])


@contextlib.contextmanager
def private_global_random(seed: int | None = None) -> Iterator[None]:
    before = global_random_state()
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed)
    try:
        yield
    finally:
        set_global_random_state(before)


class Player:
    def __init__(self, config: Env, render: bool = False) -> None:
        self.config, self.env = config, make_env(config, render)
        self._discrete = isinstance(self.env.action_space, gym.spaces.Discrete)
        self.obs: object = None
        self.mask = np.ones(0, bool)

    def reset(self, seed: int) -> None:
        self.seed, self.score, self.length = seed, 0.0, 0
        self.actions: list[int | np.ndarray] = []
        self.obs, self.info = self.env.reset(seed=seed)
        if self.config.action_mask:
            self._read_mask(False)

    def step(self, action: int | np.ndarray) -> tuple[float, bool, bool]:
        action = int(action) if self._discrete else np.array(action)
        if self.length < _LONGEST_REPLAY:
            self.actions.append(copy.copy(action))
        self.obs, given, terminated, truncated, self.info = self.env.step(action)
        reward = float(given.item() if isinstance(given, np.ndarray) else given)
        if reward - reward != 0:
            raise HarnessError(f"{self.config.id} gave the reward {reward}. Rewards must be finite.")
        self.score += reward
        self.length += 1
        if self.config.action_mask:
            self._read_mask(terminated)
        return reward, terminated, truncated

    def _read_mask(self, terminated: bool) -> None:
        if "action_mask" in self.info:
            self.mask = np.array(self.info["action_mask"], bool)
        elif not terminated:
            raise HarnessError(f"env.action_mask=true, but {self.config.id} gives no info['action_mask'].")
        if not terminated and not self.mask.any():
            self.mask = ~self.mask  # nothing legal: any action is as good as another

    def outcome(self) -> Outcome:
        success = self.info.get("is_success", self.info.get("success"))
        return Outcome(self.score, self.length, None if success is None else bool(success))

    def snapshot(self) -> dict[str, Any]:
        kept = ("seed", "score", "length", "actions", "obs", "mask")
        return {"pickled": _pickled(self.env), **{name: copy.deepcopy(getattr(self, name)) for name in kept}}

    def restore(self, saved: dict[str, Any]) -> bool:
        """Go back to a snapshot, by its pickle or by replaying its episode. False if neither is right."""
        try:
            if saved["pickled"] is not None and self._pickles_truthfully():
                restored = pickle.loads(saved["pickled"])
                self.env.close()
                vars(self).update({name: saved[name] for name in saved if name != "pickled"}, env=restored)
                return True
        except Exception as error:  # unpickling runs the env's own code, which may raise anything
            log.info(f"Replaying the episode of {self.config.id}, since its pickle fails: {error!r}")
        self.env.close()
        self.env = make_env(self.config)
        self.reset(saved["seed"])
        for action in saved["actions"]:
            if any(self.step(action)[1:]):
                return False
        return all(_same(getattr(self, name), saved[name]) for name in ("obs", "score", "length"))

    def _pickles_truthfully(self) -> bool:
        """Whether a copy made in mid-episode goes on as the original does. Uses up this env's episode."""

        def play(env: gym.Env, actions: list[object]) -> list[object]:
            with private_global_random(0):
                seen: list[object] = []
                for action in actions:
                    seen.append(step := copy.deepcopy(env.step(action)[:4]))
                    if any(step[2:]):
                        seen.append(copy.deepcopy(env.reset(seed=len(seen))[0]))
                return seen

        self.env.action_space.seed(0)
        actions = [self.env.action_space.sample() for _ in range(40)]
        self.reset(0)
        play(self.env, actions[:10])
        twin = pickle.loads(_pickled(self.env) or b"")
        return _same(play(twin, actions[10:]), play(self.env, actions[10:]))


class _Pickler(cloudpickle.CloudPickler):
    def reducer_override(self, obj: object) -> object:
        if isinstance(obj, EzPickle):
            raise pickle.PicklingError("EzPickle keeps the constructor's arguments and drops the state")
        return super().reducer_override(obj)


def _pickled(env: gym.Env) -> bytes | None:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(env)
    except Exception as error:  # the episode's seed and actions are saved too
        log.debug(f"{env} cannot be pickled: {error!r}")
        return None
    return file.getvalue()


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(_same, a, b))
    return np.array_equal(a, b)
