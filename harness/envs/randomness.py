"""Python's and NumPy's global generators, which some envs and plugins use in place of their own."""

from __future__ import annotations

import contextlib
import ctypes
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

GlobalState = tuple[tuple[Any, ...], Any]  # as Python's and NumPy's modules give them

# The functions of `random` are methods of one hidden object, which cannot be replaced. Its getstate and
# setstate take 10 us each, longer than a small env's step, so its C fields are copied as plain bytes.
_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]
_FIELDS = (ctypes.c_char * (random.Random.__mro__[1].__basicsize__ - object.__basicsize__)).from_address(
    id(_PYTHON) + object.__basicsize__
)


def global_random_state() -> GlobalState:
    return random.getstate(), np.random.get_state()


def set_global_random_state(state: GlobalState) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])


def seed_global_random(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


@contextlib.contextmanager
def private_global_random(seed: int | None = None) -> Iterator[None]:
    """What is drawn inside leaves no trace outside."""
    before = global_random_state()
    if seed is not None:
        seed_global_random(seed)
    try:
        yield
    finally:
        set_global_random_state(before)


class GlobalRandom:
    """A pair of generators that stand in for the global ones inside ``with``, at about 1 us a time.

    NumPy makes normal numbers in pairs, and drops a spare one at each change of generator.
    """

    def __init__(self, seed: int) -> None:
        self._python, self._spare, self._numpy = _FIELDS.raw, None, np.random.MT19937(0)
        with self:
            seed_global_random(seed)

    def _swap(self, *_: object) -> None:
        self._python, _FIELDS.raw = _FIELDS.raw, self._python
        self._spare, _PYTHON.gauss_next = _PYTHON.gauss_next, self._spare
        other = np.random.get_bit_generator()  # type: ignore[attr-defined]
        np.random.set_bit_generator(self._numpy)  # type: ignore[attr-defined]
        self._numpy = other  # type: ignore[assignment]

    __enter__ = __exit__ = _swap

    def state(self) -> GlobalState:
        with self:
            return global_random_state()

    def restore(self, state: GlobalState) -> None:
        with self:
            set_global_random_state(state)
