"""One env, from the ``env`` section of a config."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import inspect
import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from harness import plugins
from harness.config.schema import Env
from harness.errors import HarnessError, missing_extra, require, suggest

# Suites that register their envs on demand: the ids' pattern, the module, the extra.
_SUITES = (
    (r"ALE/|.*NoFrameskip-", "ale_py", "atari"),
    (r"MinAtar/", "minatar.gym", "minatar"),
    (r"MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    (r"Fetch|Hand|PointMaze|AntMaze|Adroit|FrankaKitchen", "gymnasium_robotics", "robotics"),
)


def make_env(config: Env, render: bool = False) -> gym.Env:
    spec = _find(str(config.id))
    kwargs = {**config.kwargs, **({"render_mode": "rgb_array"} if render else {})}
    bare = dataclasses.replace(spec, order_enforce=False)  # one wrapper less on every step
    try:
        creator = spec.entry_point if callable(spec.entry_point) else load_env_creator(str(spec.entry_point))
        _check_call(creator, {**spec.kwargs, **config.kwargs}, f"env.kwargs of {spec.id}")
        env = gym.make(bare, max_episode_steps=config.max_episode_steps, disable_env_checker=True, **kwargs)
    except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        for extra in ("box2d", "mujoco"):
            if extra in str(spec.entry_point):
                raise missing_extra(spec.id, extra) from error
        raise HarnessError(f"{spec.id} cannot be made: {error}") from error
    for entry in config.wrappers:
        options = dict(entry) if isinstance(entry, dict) else {"_target_": entry}
        if not isinstance(target := options.pop("_target_", None), str):
            raise HarnessError(
                f"env.wrappers: {entry} needs a _target_, as in {{_target_: module:Class, key: 1}}."
            )
        wrapper = plugins.locate(
            target if re.search("[.:]", target) else f"gymnasium.wrappers:{target}", "env.wrappers"
        )
        _check_call(wrapper, options, f"env.wrappers: {target}", env)
        with warnings.catch_warnings():  # a config has no way to write a bound as float32
            warnings.filterwarnings("ignore", ".*precision lowered by casting")
            env = wrapper(env, **options)
    return gym.wrappers.FrameStackObservation(env, config.frame_stack) if config.frame_stack > 1 else env


def _check_call(function: Callable[..., object], kwargs: dict[str, Any], what: str, *args: object) -> None:
    """Tell a mistyped argument apart from a TypeError inside the env, which keeps its traceback."""
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        unknown = next((key for key in kwargs if key not in signature.parameters), "")
        raise HarnessError(f"{what}: {error}. {suggest(unknown, signature.parameters)}") from error


def _find(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise HarnessError(f"env.id={env_id}: {error}. Install it, or add plugins=FILE.py.") from error
    for pattern, suite, extra in _SUITES:
        if name not in gym.registry and re.match(pattern, name):
            with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):  # their banners
                warnings.simplefilter("ignore")
                imported = require(suite, extra, name)
                if extra == "minatar":
                    imported.register_envs()
                if extra == "atari":
                    require("cv2", extra, name)
                    imported.ALEInterface.setLoggerMode(imported.LoggerMode.Error)
    if name in gym.registry:
        return gym.registry[name]
    stem = re.sub(r"-v\d+$", "", name).lower()
    versions = [spec for spec in gym.registry.values() if re.sub(r"-v\d+$", "", spec.id).lower() == stem]
    newest = max(versions, key=lambda spec: spec.version or 0, default=None)
    hint = f"Did you mean '{newest.id}'?" if newest else suggest(name, gym.registry)
    raise HarnessError(
        f"Unknown env '{name}'. {hint} For one from another package, write env.id=module:Id-v0."
    )
