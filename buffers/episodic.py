"""Whole episodes, for methods that learn backwards through one."""

from __future__ import annotations

from typing import Any

import numpy as np

from harness.buffers import Batch, RingBuffer, Selection, Spec, SumTree, register
from harness.buffers.index.sumtree import SUM, assign, draw
from harness.buffers.store.kernels import steps_after
from harness.buffers.store.layout import ENDED, FLAGS, POSITION
from harness.buffers.store.native import address, get_i32, kernel

Array = np.ndarray


@register("episodic")
class Episodic(RingBuffer):
    """Replays every finished episode equally often, however long it is."""

    provides = frozenset({"episodes"})
    _index_bytes = 10

    def __init__(self, spec: Spec, rng: np.random.Generator, **base: Any) -> None:
        super().__init__(spec, rng, **base)
        self._firsts = SumTree(self.capacity)  # mass 1 on the first row of each whole, finished episode
        self._indexed = 0  # rows from this id on are not in the tree yet

    def sample_episodes(self, n: int, progress: float = 0.0) -> Batch:
        """``n`` episodes as ``[n, T, ...]``, masked beyond each one's end. ``T`` is the longest's length.

        While no finished episode is stored whole, these are the stored parts of the others.
        """
        n = self._request(n, progress)
        first, last = self.store.episode(self._pick(n) if self._count() else self.uniform_ids(n))
        longest = int((last - first).max()) // self.spec.num_envs + 1
        return self.store.gather(self.store.windows(first, longest), padded=True)

    def select(self, n: int, progress: float) -> Selection:
        if not self._count():
            return Selection(self.uniform_ids(n))
        store = self.store
        return Selection(_steps(store.rows, store.num_envs, store.end, self._pick(n), self.rng.random(n)))

    def _pick(self, n: int) -> Array:
        tree = self._firsts
        return draw(
            tree._nodes, tree._levels, self.rng.random(n), False, 0.0, 1.0, self.store.start, self.capacity
        )

    def _count(self) -> int:
        """Bring the tree up to date, and count its episodes. Doing this late keeps `add` free of it."""
        store, tree = self.store, self._firsts
        extent = store.num_envs, self.capacity, store.start, store.end
        _index(store.rows, tree._nodes, tree._levels, *extent, self._indexed)
        self._indexed = store.end
        return int(tree.total)

    def clear(self) -> None:
        if len(self):
            self._firsts.clear()
        self._indexed = 0
        super().clear()

    def metrics(self) -> dict[str, Any]:
        count = self._count()
        if not count:
            return {"episodes": 0.0}
        slots = self._firsts.find(np.arange(0, count, -(-count // 1024)))
        first, last = self.store.episode(self.store.ids_at(slots))
        lengths = (last - first) / self.spec.num_envs + 1
        return {
            "episodes": float(count),
            "episode_length": lengths,
            "episode_length_mean": float(lengths.mean()),
        }


@kernel
def _index(
    rows: Array, nodes: Array, levels: Array, envs: int, capacity: int, start: int, end: int, done: int
) -> None:
    slot, mass = np.empty(1, np.int64), np.empty(1)
    # The rows just before `done` may since have been ended by a cut or a break.
    for row in range(max(start, done - envs), end):
        if row >= done and nodes[row % capacity]:  # it has replaced an episode's first row
            slot[0], mass[0] = row % capacity, 0.0
            assign(nodes, levels, np.int64(SUM), slot, mass)
        if rows[row % len(rows), FLAGS] & ENDED:
            first = row - envs * get_i32(address(rows) + row % len(rows) * rows.shape[1] + POSITION)
            if start <= first <= row:
                slot[0], mass[0] = first % capacity, 1.0
                assign(nodes, levels, np.int64(SUM), slot, mass)


@kernel
def _steps(rows: Array, envs: int, end: int, firsts: Array, draws: Array) -> Array:
    for i in range(len(firsts)):
        later = steps_after(rows, envs, end, firsts[i])
        firsts[i] += envs * min(int(draws[i] * (later + 1)), later)
    return firsts
