"""Steps on their way to the buffers: packed for all seeds at once, and stored a few at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from harness import spaces
from harness.buffers import RingBuffer
from harness.buffers.store.staging import Stage

_ROOM = 1 << 18  # bytes that may wait for each buffer, so that they stay in the processor's cache


class Intake:
    """`put` takes the arguments of ``add``, with one buffer's rows after another's.

    Up to ``period`` rows wait for each buffer, unless it has hooks or an ``add`` of its own, which
    see each step.
    """

    def __init__(self, buffers: Sequence[Any], period: int) -> None:
        first, self._buffers, self.waiting = buffers[0], buffers, 0
        self._envs, self._steps = first.spec.num_envs, 1
        self._stage: Stage | None = None
        self._given: tuple[Any, ...] = ()
        if getattr(first.add, "__func__", None) is not RingBuffer.add:
            return
        self._stage = Stage(first._stage.layout, len(buffers) * self._envs)
        self._packed = self._stage.bytes.reshape(len(buffers), -1)
        if not (first._on_add or first._on_evict):
            most = min(first.capacity // self._envs, _ROOM // self._packed.shape[1])
            self._steps = max(1, min(period // self._envs, most))
        self._held = np.zeros((len(buffers), self._steps, self._packed.shape[1]), np.uint8)
        self._places = list(self._held.swapaxes(0, 1))

    def put(self, given: tuple[Any, ...]) -> bool:
        """Whether the steps that wait must now be stored."""
        if self._stage is None:
            self._given = given
        else:
            self._stage.fill(given)
            self._places[self.waiting][...] = self._packed
        self.waiting += 1
        return self.waiting == self._steps

    def adder(self, number: int) -> Callable[[], None]:
        """A function that stores what waits for one buffer. Set ``waiting`` to 0 once all have run."""
        if self._stage is None:
            return functools.partial(self._add, number)
        stage, append = Stage(self._stage.layout, self._steps * self._envs), self._buffers[number]._append
        held = self._held[number].reshape(stage.bytes.shape)

        def store() -> None:
            stage.bytes[...] = held
            append(stage, self.waiting * self._envs, None)

        return store

    def _add(self, number: int) -> None:
        rows = slice(number * self._envs, (number + 1) * self._envs)
        *step, extras = spaces.tree_map(lambda a: None if a is None else a[rows].copy(), self._given)
        self._buffers[number].add(*step, extras=extras)
