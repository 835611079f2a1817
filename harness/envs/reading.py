"""The one place where what an env gives is checked and copied: observations, rewards and action masks."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import MultiBinary

from harness import spaces
from harness.errors import HarnessError

LARGEST_REWARD = float(np.finfo(np.float32).max)


def numbers(value: object) -> np.ndarray | None:
    """The value as an array of real numbers, if it is one."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):  # ragged, or a tensor that NumPy may not read
        return None
    return array if array.dtype.kind in "biuf" else None


def number(value: object) -> float | None:
    """The value as one real number, if it is one."""
    if isinstance(value, float | int):
        return float(value)
    array = numbers(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def read_reward(given: object, who: str) -> float:
    reward = number(given)
    if reward is None:
        raise HarnessError(
            f"{who} gave the reward {reprlib.repr(given)}, but a reward is one number. "
            "A wrapper (env.wrappers) can turn several into one."
        )
    if not abs(reward) <= LARGEST_REWARD:
        raise HarnessError(f"{who} gave the reward {reward}. Rewards must be finite in float32.")
    return reward


class Observations:
    """Copies observations into rows of arrays, and refuses any change beyond a float's rounding."""

    def __init__(self, space: gym.Space, who: str) -> None:
        self._who, self.leaves = who, spaces.leaves(space)
        self._parts = [
            (i, path, leaf.shape, leaf.dtype, _whole_numbers(leaf))
            for i, (path, leaf) in enumerate(self.leaves)
        ]
        self._floats = [i for i, (_, leaf) in enumerate(self.leaves) if leaf.dtype.kind == "f"]
        self._bounded = [
            (i, first.reshape(leaf.shape), (first + counts).reshape(leaf.shape))
            for i, (_, leaf) in enumerate(self.leaves)
            if isinstance(leaf, spaces.DISCRETE)
            for first, counts in [spaces.categories(leaf)]
        ]

    def write(self, obs: Any, arrays: Sequence[np.ndarray], row: int) -> None:
        """``arrays`` has one array for each leaf of the space."""
        for i, path, shape, dtype, whole in self._parts:
            part = self.pick(obs, path) if path else obs
            exact = type(part) is np.ndarray and part.dtype is dtype and part.shape == shape
            if exact or (type(part) is int and part in whole):
                arrays[i][row] = part
            else:
                arrays[i][row] = self.converted(part, path, shape, dtype)

    def pick(self, obs: Any, path: spaces.Path) -> Any:
        try:
            if path and isinstance(obs, np.ndarray) and isinstance(path[0], str):
                raise TypeError
            return spaces.pick(obs, path)
        except (KeyError, IndexError, TypeError):
            raise HarnessError(f"{self._who} gave no {spaces.label('observation', path)}.") from None

    def converted(self, part: object, path: spaces.Path, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        given, what = numbers(part), f"{self._who} gave an {spaces.label('observation', path)}"
        if given is None:
            raise HarnessError(f"{what} that is not an array of numbers: {reprlib.repr(part)}.")
        if given.shape != shape:
            raise HarnessError(f"{what} of shape {given.shape}, but its space says {shape}.")
        if np.can_cast(given.dtype, dtype):
            return given
        with np.errstate(all="ignore"):
            cast = given.astype(dtype)
        if dtype.kind != "f" and (lost := cast != given).any():
            raise HarnessError(
                f"{what} with the value {given[lost].flat[0]}, which its space's dtype, {dtype}, cannot "
                "hold. Give the space a dtype that fits, such as float32."
            )
        return cast

    def faults(self, arrays: Sequence[np.ndarray]) -> dict[int, HarnessError]:
        """For each row that is not finite, or lies outside a discrete space, what is wrong with it."""
        found: dict[int, HarnessError] = {}
        for i in self._floats:
            if b"\0" in (good := np.isfinite(arrays[i])).tobytes():  # four times as fast as `all`
                found |= self._describe(i, arrays[i], good, f"is NaN or infinite in {arrays[i].dtype}")
        for i, low, high in self._bounded:
            if b"\0" in (good := (low <= arrays[i]) & (arrays[i] < high)).tobytes():
                found |= self._describe(i, arrays[i], good, f"lies outside {self.leaves[i][1]}")
        return found

    def _describe(self, i: int, array: np.ndarray, good: np.ndarray, how: str) -> dict[int, HarnessError]:
        what = f"{self._who} gave an {spaces.label('observation', self.leaves[i][0])} that {how}"
        rows = np.flatnonzero(~good.reshape(len(good), -1).all(1)).tolist()
        return {row: HarnessError(f"{what}: {np.array2string(array[row], threshold=12)}.") for row in rows}


def _whole_numbers(leaf: Any) -> range:
    """The Python ints that an observation of this space holds exactly."""
    if leaf.shape or leaf.dtype.kind not in "iu":
        return range(0)
    return range(np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max)


class Masks:
    """Turns an action mask, in any of its usual forms, into one bool for each action.

    ``form`` settles the one case that size does not: two parts of two choices each have four combinations,
    and four entries when their masks are joined.
    """

    def __init__(self, space: gym.Space, form: bool | str, who: str) -> None:
        actions = spaces.DiscreteActions(space, "An action mask")
        self.n, self._space, self.form, self._who = actions.n, space, form, who
        self._counts = spaces.categories(space)[1]
        self._starts = np.cumsum(self._counts) - self._counts  # of each part, in a joined mask
        self._entries = actions.table.reshape(self.n, -1) - actions.first + self._starts  # [actions, parts]
        self._plain = len(self._counts) == 1 or self.n != self._counts.sum()

    def __call__(self, given: Any) -> np.ndarray:
        usual = type(given) is np.ndarray and given.shape == (self.n,) and given.dtype.char in "?bB"
        if usual and self._plain:
            return given.astype(bool)
        counts = self._counts
        if isinstance(given, tuple | list) and len(counts) > 1:
            parts = _parts(given)
            if [len(part) for part in parts] == counts.tolist():
                return self._from_joined(self._numbers(np.concatenate(parts)))
        mask = self._numbers(given)
        each_action = mask.size == self.n and mask.squeeze().shape in ((self.n,), (), tuple(counts))
        joined = mask.size == counts.sum() and len(counts) > 1
        if each_action and joined and self.form not in ("joined", "combinations"):
            raise HarnessError(
                f"{self._who} gave an action mask of {mask.size} entries for {self._space}. Say which it is: "
                "env.action_mask=joined for the parts' masks one after another, or "
                "env.action_mask=combinations for one entry a combination."
            )
        if joined and not (each_action and self.form == "combinations"):
            return self._from_joined(mask.ravel())
        if each_action:
            return mask.ravel().astype(bool)
        if isinstance(self._space, MultiBinary) and mask.size == len(counts) and mask.dtype != bool:
            return self._from_joined(np.stack([mask != 1, mask != 0], -1).ravel())  # 2 leaves a bit free
        forms = "" if len(counts) == 1 else f", or a mask for each part, of lengths {counts.tolist()}"
        raise HarnessError(
            f"{self._who} gave an action mask of shape {mask.shape}. "
            f"{self._space} needs one entry for each of the {self.n} actions{forms}."
        )

    def _numbers(self, given: object) -> np.ndarray:
        mask = numbers(given)
        if mask is None or not (mask >= 0).all():
            raise HarnessError(
                f"{self._who} gave the action mask {reprlib.repr(given)}. "
                f"A mask for {self._space} holds 1 for each legal action, and 0 for the others."
            )
        return mask

    def _from_joined(self, mask: np.ndarray) -> np.ndarray:
        legal = mask.astype(bool)
        if legal.any():  # as in Gymnasium, a part with no legal choice takes its first
            legal[self._starts[~np.logical_or.reduceat(legal, self._starts)]] = True
        return legal[self._entries].all(1)


def _parts(mask: Any) -> list[np.ndarray]:
    """The vectors in nested tuples."""
    if isinstance(mask, tuple | list) and any(isinstance(x, tuple | list | np.ndarray) for x in mask):
        return [part for inner in mask for part in _parts(inner)]
    return [np.ravel(mask)]


def offered_mask(env: gym.Env, obs: object, info: dict[str, Any], stack: int) -> tuple[str, Any] | None:
    """Where the env says which actions are legal, and what it says."""
    if "action_mask" in info:
        return "info['action_mask']", info["action_mask"]
    if isinstance(obs, dict) and "action_mask" in obs:
        return "observation['action_mask']", obs["action_mask"][-1] if stack > 1 else obs["action_mask"]
    if env.has_wrapper_attr("action_masks"):
        method = env.get_wrapper_attr("action_masks")
        return "action_masks()", method() if callable(method) else method
    return None
