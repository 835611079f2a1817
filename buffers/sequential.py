"""Windows of consecutive steps, for recurrent agents. With ``alpha``, prioritized as in R2D2."""

from __future__ import annotations

from typing import Any

import numpy as np

from harness.buffers import Batch, RingBuffer, Selection, Spec, SumTree, register
from harness.buffers.base import as_priorities
from harness.buffers.index.sumtree import MAX_MASS, draw
from harness.buffers.prioritized import evenly_spaced
from harness.buffers.store.kernels import steps_after
from harness.buffers.store.native import kernel
from harness.errors import HarnessError
from harness.params import Count, Fraction, NonNegative, Positive

Array = np.ndarray
MAX_SHARE = 0.9  # a window's priority is this much of its largest error, and the rest of its mean


@register("sequential")
class Sequential(RingBuffer):
    """Replays windows of consecutive steps."""

    provides = frozenset({"sequences"})
    _restores_any_capacity = True

    def __init__(
        self,
        spec: Spec,
        rng: np.random.Generator,
        *,
        length: Count = 16,
        full_only: bool = False,
        alpha: NonNegative = 0.0,
        beta: Fraction = 0.6,
        beta_end: Fraction = 1.0,
        eps: Positive = 1e-6,
        **base: Any,
    ) -> None:
        indexed = alpha > 0 or full_only
        self._index_bytes = 18 * indexed
        super().__init__(spec, rng, **base)
        if full_only and length * spec.num_envs > self.capacity:
            raise HarnessError(
                f"buffer.capacity={self.capacity} cannot hold a whole window of buffer.length={length} for "
                f"each of {spec.num_envs} env(s). Raise the capacity, or set buffer.full_only=false."
            )
        self.length, self.full_only = length, full_only
        self.alpha, self.beta, self.beta_end, self.eps = float(alpha), float(beta), float(beta_end), eps
        if alpha > 0:
            self.provides = self.provides | {"priorities"}
        self._indexed, self._on_feedback, self._on_priority = indexed, alpha > 0, alpha > 0
        self._on_add = indexed or type(self).added is not Sequential.added
        self._tree = SumTree(
            self.capacity if indexed else 1
        )  # the mass of the window that starts at each row
        self._errors = np.zeros(self._tree.size)  # each row's own priority
        self._highest = 1.0

    def sample_sequences(self, n: int, progress: float = 0.0) -> Batch:
        """``n`` windows as ``[n, length, ...]``, masked past an episode's end or the newest step."""
        starts, weight = self._starts(self._request(n, progress), progress)
        batch = self.store.gather(self.store.windows(starts, self.length), padded=True)
        if weight is not None:
            batch.weight *= weight[:, None]
        return batch

    def _starts(self, n: int, progress: float) -> tuple[Array, Array | None]:
        if not self._indexed:
            return self.uniform_ids(n), None
        tree = self._tree
        if tree.total == 0:
            raise HarnessError(
                f"No episode in the buffer has buffer.length={self.length} steps. Lower the length, start "
                "learning later, or set buffer.full_only=false."
            )
        beta, draws = self.beta + (self.beta_end - self.beta) * progress, self.rng.random(n)
        return draw(
            tree._nodes, tree._levels, draws, False, beta, 0.0, self.store.start, self.capacity
        ), draws

    def select(self, n: int, progress: float) -> Selection:
        if self.alpha > 0 and self._tree.total > 0:
            return self._select_by_priority(n, progress)
        # Running on through episode ends, and from the newest step to the oldest, covers all rows equally.
        starts = self.uniform_ids(-(-n // self.length))
        return Selection(_runs(starts, n, self.length, self.spec.num_envs, self.store.start, len(self)))

    def _select_by_priority(self, n: int, progress: float) -> Selection:
        ids = masses = np.empty(0, np.int64)
        while len(ids) < n:
            starts, _ = self._starts(-(-n // self.length), progress)
            windows = self.store.windows(starts, self.length)
            ids = np.append(ids, windows[windows >= 0])[:n]
            masses = np.append(masses, self._tree.get(starts % self.capacity).repeat((windows >= 0).sum(1)))[
                :n
            ]
        return Selection(ids, (masses.min() / masses) ** (self.beta + (self.beta_end - self.beta) * progress))

    def added(self, ids: Array) -> None:
        if self._indexed:
            self._errors[ids % self.capacity] = self._highest
            self._refresh(ids)

    def feedback(self, ids: Array, errors: Array) -> None:
        if self.alpha > 0:
            self._prioritize(ids, errors)

    def _prioritize(self, ids: Array, priority: Array) -> None:
        self._errors[ids % self.capacity] = priority
        self._highest = max(self._highest, float(priority.max()))
        self._refresh(np.sort(ids))

    def _refresh(self, ids: Array) -> None:
        store, shortest = self.store, self.length if self.full_only else 1
        extent = store.num_envs, store.start, store.end, self.length, shortest
        self._tree._assign(
            *_window_masses(store.rows, self._errors, ids, *extent, self.alpha, float(self.eps))
        )

    def clear(self) -> None:
        if len(self):
            self._tree.clear()
        self._highest = 1.0
        super().clear()

    def state(self) -> dict[str, Any]:
        if self.alpha == 0:
            return {}
        return {"priorities": np.roll(self._errors, -self.store.start)[: len(self)], "highest": self._highest}

    def restore(self, state: dict[str, Array]) -> None:
        if self.alpha > 0 and state:
            priorities = as_priorities(
                state["priorities"][len(state["priorities"]) - len(self) :], (len(self),)
            )
            for ids in self.store.chunks():
                self._prioritize(ids, priorities[ids - self.store.start])
            self._highest = float(as_priorities(state["highest"], ()))

    def metrics(self) -> dict[str, Any]:
        if not len(self):
            return super().metrics()
        ids = evenly_spaced(self.store.start, self.store.end)
        lengths = (self.store.windows(ids, self.length) >= 0).sum(1)
        found = {**super().metrics(), "full_windows": float((lengths == self.length).mean())}
        if self.alpha > 0:
            found["priority"] = self._errors[ids % self.capacity]
        return found


@kernel
def _runs(starts: Array, n: int, length: int, envs: int, oldest: int, size: int) -> Array:
    ids = np.empty(n, np.int64)
    for i in range(n):
        ids[i] = oldest + (starts[i // length] - oldest + i % length * envs) % size
    return ids


@kernel
def _window_masses(
    rows: Array,
    errors: Array,
    ids: Array,
    envs: int,
    oldest: int,
    end: int,
    length: int,
    shortest: int,
    alpha: float,
    eps: float,
) -> tuple[Array, Array]:
    """The slots and masses of all the windows that may hold one of ``ids``, which are in rising order."""
    room, capacity = min(len(ids) * length, ids[-1] - ids[0] + length * envs), len(errors)
    slots, masses, count = np.empty(room, np.int64), np.empty(room), 0
    pending = np.empty(envs, np.int64)  # for each env, the first start not yet done
    for env in range(envs):
        pending[env] = oldest + env
    for row in ids:
        for start in range(max(pending[row % envs], row - (length - 1) * envs), row + 1, envs):
            steps = min(length, steps_after(rows, envs, end, start) + 1)
            slots[count], masses[count] = start % capacity, 1.0 if steps >= shortest else 0.0
            if alpha > 0 and steps >= shortest:
                slot, largest, total = slots[count], 0.0, 0.0
                for _ in range(steps):
                    largest, total = max(largest, errors[slot]), total + errors[slot]
                    slot = slot + envs if slot + envs < capacity else slot + envs - capacity
                priority = MAX_SHARE * largest + (1 - MAX_SHARE) * total / steps + eps
                masses[count] = min(priority**alpha, MAX_MASS)
            count += 1
        pending[row % envs] = row + envs
    return slots[:count], masses[:count]
