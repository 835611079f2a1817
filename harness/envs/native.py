"""The engine that steps all rows in one compiled call, for the envs that ``kernels.py`` knows."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from harness.config.schema import Env
from harness.envs import kernels, layers
from harness.envs.make import creator, make_env
from harness.envs.player import LONGEST_REPLAY, Outcome
from harness.envs.rows import Ended, Faults, Judging, Rows, Saved
from harness.errors import HarnessError

# For each of Gymnasium's classes: its kernel, and the attribute that holds its one option.
_KNOWN = {
    "gymnasium.envs.classic_control.cartpole.CartPoleEnv": (kernels.CARTPOLE, "_sutton_barto_reward"),
    "gymnasium.envs.classic_control.acrobot.AcrobotEnv": (kernels.ACROBOT, ""),
    "gymnasium.envs.classic_control.mountain_car.MountainCarEnv": (kernels.MOUNTAIN_CAR, "goal_velocity"),
    "gymnasium.envs.classic_control.pendulum.PendulumEnv": (kernels.PENDULUM, "g"),
    "gymnasium.envs.toy_text.taxi.TaxiEnv": (kernels.TABLE, ""),
    "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv": (kernels.TABLE, ""),
    "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv": (kernels.TABLE, ""),
}
_COMPARED_STEPS = 60


@dataclasses.dataclass(frozen=True)
class Model:
    """What the kernels need to know of one env."""

    kind: int
    option: float
    actions: int  # 0 for continuous ones
    limit: float
    table: np.ndarray  # [states, actions, outcomes, 4]
    starts: np.ndarray  # the cumulative chance of each first state
    masks: np.ndarray | None  # [states, actions]


class _Unfit(Exception):
    """Says why the kernels cannot stand in for an env."""


def native_model(config: Env, info: Sequence[str] = ()) -> Model | None:
    """The model to step, or None where ``env.engine`` leaves the env to Gymnasium."""
    if config.engine == "gymnasium":
        return None
    try:
        if info:
            raise _Unfit("log.info needs the info that only Gymnasium's steps give")
        return _model(config)
    except _Unfit as reason:
        if config.engine == "native":
            raise HarnessError(f"env.engine=native cannot step {config.id}: {reason}. Use auto.") from None
        return None


def _model(config: Env) -> Model:
    cls: Any = creator(config)
    if not isinstance(cls, type) or (name := f"{cls.__module__}.{cls.__qualname__}") not in _KNOWN:
        known = ", ".join(name.rpartition(".")[2].removesuffix("Env") for name in _KNOWN)
        raise _Unfit(f"it knows only Gymnasium's {known}")
    if config.wrappers or config.frame_stack > 1:
        raise _Unfit("it takes no env.wrappers and no env.frame_stack")
    with contextlib.closing(make_env(config)) as env:
        bare, *wrappers = layers.layers(env)
        (kind, option), limit = _KNOWN[name], layers.time_limit(env)
        if not all(type(wrapper) is gym.wrappers.TimeLimit for wrapper in wrappers):
            raise _Unfit("its id is registered with wrappers")
        if (
            bare.render_mode
            or getattr(bare, "fickle_passenger", False)
            or config.kwargs.get("map_name", 1) is None
        ):
            raise _Unfit("it has no rendering, fickle passenger or random map")
        if limit and limit > LONGEST_REPLAY:
            raise _Unfit(f"it can restore episodes of up to {LONGEST_REPLAY:,} steps")
        if config.action_mask and not hasattr(bare, "action_mask"):
            raise _Unfit("env.action_mask is set, and the env gives no mask")
        table, starts, masks = np.zeros((0, 0, 0, 4)), np.zeros(0), None
        if kind == kernels.TABLE:
            table, starts = _table(bare.P), np.cumsum(bare.initial_state_distrib)
        if config.action_mask:
            masks = np.array([bare.action_mask(state) for state in bare.P], bool)
        actions = int(getattr(env.action_space, "n", 0))
        model = Model(kind, float(getattr(bare, option, 0)), actions, limit or math.inf, table, starts, masks)
        if not _agrees(model, config, env):
            raise _Unfit(f"its steps are not those of this Gymnasium's {cls.__name__}")
    return model


def _table(transitions: dict[int, dict[int, list[tuple[float, int, float, bool]]]]) -> np.ndarray:
    most = max(len(outcomes) for choices in transitions.values() for outcomes in choices.values())
    padding = [(0.0, 0, 0.0, False)] * most
    table = np.array(
        [[(each + padding)[:most] for each in choices.values()] for choices in transitions.values()], float
    )
    table[..., kernels.CUMULATIVE] = table[..., kernels.CUMULATIVE].cumsum(-1)
    return table


def _agrees(model: Model, config: Env, env: gym.Env) -> bool:
    """Whether both give the same bits for a while. Another release, or a patched class, may not."""
    config = dataclasses.replace(config, workers=0, reward_clip=None)
    rows = Rows(config, env.observation_space, env.action_space, 1, ())
    engine, over = Native(model, config, rows, [np.random.SeedSequence(0)], Judging(LONGEST_REPLAY)), True
    env.action_space.seed(0)
    for step in range(_COMPARED_STEPS):
        if over:
            engine.start(0, step)
            rows.live[0] = True
            if not np.array_equal(env.reset(seed=step)[0], rows.now.obs[0]):
                return False
        action = env.action_space.sample()
        obs, reward, terminated, truncated, _ = env.step(action.item() if model.actions else action)
        engine.step(np.array([action]))
        ours = rows.reward[0], rows.terminated[0], rows.truncated[0]
        if not np.array_equal(obs, rows.after.obs[0]) or ours != (
            np.float32(float(reward)),
            terminated,
            truncated,
        ):
            return False
        over = terminated or truncated
    return True


class Native:
    def __init__(
        self,
        model: Model,
        config: Env,
        rows: Rows,
        seeds: Sequence[np.random.SeedSequence],
        judging: Judging | None,
    ) -> None:
        self._model, self._rows, self._name, count = model, rows, config.id, len(seeds)
        limit = min(model.limit, judging.cap) if judging else model.limit
        clip = config.reward_clip or math.inf
        self._settings = np.array(
            [model.kind, model.option, 2, model.actions, limit, clip, not judging], float
        )
        self._states = np.zeros((count, kernels.STATE))
        self._words = np.zeros((count, kernels.WORDS), np.uint64)
        remembered = 0 if judging else int(min(limit, LONGEST_REPLAY))
        self._history = np.zeros((count, remembered), np.float32)  # each episode's actions, for a replay
        self._report, self._actions = np.zeros((count, 3)), np.zeros(count, np.float32)
        self._given = self._actions.reshape(rows.action.shape)
        before, after, self._now = (v.obs.reshape(count, -1) for v in (rows.before, rows.after, rows.now))
        self._by_row = (self._states, self._words, self._history, rows.live, self._actions)
        self._by_row += (before, after, self._now, rows.reward, rows.terminated, rows.truncated)  # type: ignore[assignment]
        self._arguments = (self._settings, model.table, model.starts, self._report, *self._by_row)
        for row, seed in enumerate(() if judging else seeds):
            self._set_generator(row, np.random.PCG64(seed).state)

    def _set_generator(self, row: int, state: Any) -> None:
        halves = [half for key in ("state", "inc") for half in divmod(state["state"][key], 2**64)]
        self._words[row, kernels.SEEDS :] = np.array(
            [*halves, state["has_uint32"], state["uinteger"]], np.uint64
        )

    def _generator(self, row: int) -> dict[str, Any]:
        high, low, inc_high, inc_low, has_spare, spare = self._words[row, kernels.SEEDS :].tolist()
        state = {"state": high << 64 | low, "inc": inc_high << 64 | inc_low}
        return {"bit_generator": "PCG64", "state": state, "has_uint32": has_spare, "uinteger": spare}

    def start(self, row: int, seed: int | None) -> None:
        seed = -1 if seed is None else seed
        kernels.begin(self._settings, self._model.starts, self._states, self._words, self._now, row, seed)
        self._begun(row)
        self._show_masks()

    def _begun(self, row: int) -> None:
        if self._model.kind == kernels.ACROBOT:  # its first state is float32, where NumPy has its own cosine
            angles = self._states[row, :2].astype(np.float32)
            self._now[row, 0:4:2], self._now[row, 1:4:2] = np.cos(angles), np.sin(angles)

    def _show_masks(self) -> None:
        if self._model.masks is not None:
            for view in (self._rows.before, self._rows.after, self._rows.now):
                self._model.masks.take(view.obs, 0, view.mask, "clip")

    def step(self, actions: np.ndarray) -> tuple[Ended, Faults]:
        self._given[...] = actions
        count = kernels.advance(*self._arguments)
        ended: Ended = []
        faults: Faults = []
        for place, score, length in self._report[:count].tolist() if count else ():
            row = int(place)
            if length == kernels.BAD_ACTION:
                faults.append(
                    (
                        row,
                        HarnessError(f"The agent chose {actions[row]}, which is no action of {self._name}."),
                    )
                )
            else:
                ended.append((row, Outcome(score, int(length), None)))
                if self._settings[kernels.GO_ON]:
                    self._begun(row)
        if self._model.masks is not None:
            self._show_masks()
        return ended, faults

    def snapshot(self, row: int) -> Saved:
        """As a ``Player`` would write it, so that either engine can go on."""
        score, length, seed = self._states[row, kernels.SCORE :].tolist()
        taken, now = self._history[row, : int(length)], self._rows.now
        episode = {
            "pickled": None,
            "seed": int(seed),
            "score": score,
            "length": int(length),
            "actions": taken.astype(int).tolist() if self._model.actions else list(taken[:, None].copy()),
            "obs": now.obs[row].copy(),
            "mask": None if now.mask is None else now.mask[row].copy(),
        }
        return episode, self._generator(row)

    def restore(self, row: int, saved: Saved, unpickle: bool) -> bool:
        episode, generator = saved
        self.start(row, episode["seed"])
        self._rows.live[row] = True
        alone = (*self._arguments[:4], *(array[row : row + 1] for array in self._by_row))
        for action in episode["actions"]:
            self._given[row] = action
            if kernels.advance(*alone):
                break
        self._set_generator(row, generator)
        self._show_masks()
        reached = self._states[row, kernels.SCORE :].tolist()
        exact = reached == [episode[name] for name in ("score", "length", "seed")]
        if not (exact := exact and np.array_equal(self._rows.now.obs[row], episode["obs"])):
            self.start(row, None)
        return exact

    def statistics(self, row: int) -> layers.Statistics:
        return {}

    def set_statistics(self, row: int, arrays: layers.Statistics, frozen: bool) -> bool:
        return True

    def close(self) -> None:
        pass
