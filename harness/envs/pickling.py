"""Pickling an env, where that keeps its state."""

from __future__ import annotations

import io
import logging
import pickle
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

log = logging.getLogger("harness")


class _Pickler(cloudpickle.CloudPickler):
    def reducer_override(self, obj: object) -> object:
        if isinstance(obj, EzPickle):
            raise pickle.PicklingError("EzPickle keeps the constructor's arguments and drops the state")
        return super().reducer_override(obj)


def dumps(env: gym.Env) -> bytes | None:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(env)
    except Exception as error:  # the episode's seed and actions are saved too
        log.debug(f"{env} cannot be pickled: {error!r}")
        return None
    return file.getvalue()


def same(a: Any, b: Any) -> bool:
    """Whether two nests of dicts, tuples and arrays hold the same values."""
    if isinstance(a, dict):
        return isinstance(b, dict) and a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    return np.array_equal(a, b)
