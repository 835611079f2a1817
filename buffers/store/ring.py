"""The ring of transitions under every built-in buffer.

Ids only grow (``id = t * num_envs + env``), and one is live while ``start <= id < end``. An observation is
stored once: a row's ``next_obs`` is the ``obs`` of row ``id + num_envs``. The newest row's waits in
``waiting``, and an episode's last goes to ``side``, a first-in-first-out ring of frames that grows on demand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from harness import params, spaces
from harness.buffers.spec import Array, Batch, Spec
from harness.buffers.store import kernels
from harness.buffers.store.batching import BatchPlan
from harness.buffers.store.kernels import END, SIDE_END, SIDE_START, START
from harness.buffers.store.layout import (
    ENDED,
    FLAGS,
    HEADER,
    POSITION,
    REMAINING,
    REWARD,
    TERMINATED,
    TRUNCATED,
    Layout,
    view,
)
from harness.buffers.store.memory import Allocator
from harness.buffers.store.staging import Stage, as_numbers, assign
from harness.errors import HarnessError, suggest

_INT64, _BYTE = np.dtype("int64"), np.dtype("uint8")


class DeadId(HarnessError):
    """An id that was evicted, or never given out."""


def as_ids(ids: ArrayLike) -> Array:
    if type(ids) is Array and ids.dtype is _INT64 and ids.flags.carray:
        return ids
    array = as_numbers(ids, "ids")
    if array.size and array.dtype.kind not in "iu":
        raise HarnessError(f"ids must be integers, not {array.dtype}.")
    return np.array(array, np.int64, order="C")


def segments(ring: Array, first: int, end: int) -> list[Array]:
    """The two runs of a ring that hold entries ``first`` to ``end``, oldest first."""
    head = ring[first % len(ring) :][: end - first]
    return [head, ring[: end - first - len(head)]]


class Store:
    seen: int  # under a remover: the rows offered so far, kept or not

    def __init__(self, spec: Spec, capacity: int, allocator: Allocator) -> None:
        if capacity < spec.num_envs:
            raise HarnessError(
                f"buffer.capacity={capacity} cannot hold one step of {spec.num_envs} envs. Raise it."
            )
        self.spec, self.num_envs = spec, spec.num_envs
        self.capacity = capacity - capacity % spec.num_envs
        self.room = self.capacity  # the most rows that one `write` may bring
        self.start = self.end = self.resets = 0
        self.floor = 0  # during a ranged draw, the lowest id that is wanted
        self.after_write: list[Callable[[], None]] = []
        self.layout = layout = Layout(spec)
        self.ghosts = (layout.stack - 1) * spec.num_envs  # evicted rows whose frames the oldest stacks need

        slots = self.capacity + self.ghosts
        allocator.claim(self.capacity, slots * layout.width, 0)
        self.allocator = allocator
        self.rows = allocator.zeros(slots, layout.width)
        self.side = allocator.zeros(4 * layout.stack * spec.num_envs, kernels.OWNER + layout.frame)
        self.waiting = np.zeros((spec.num_envs, layout.stack * layout.frame), np.uint8)
        sizes = [self.capacity, spec.num_envs, layout.stack, layout.image, layout.frame, layout.tail]
        self.meta = np.array([0, 0, 0, 0, *sizes, *[0] * layout.stack], np.int64)
        self._plans: dict[tuple[int, ...], BatchPlan] = {}

    def __len__(self) -> int:
        return self.end - self.start

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.side.nbytes + self.waiting.nbytes

    def claim(self, size: int) -> None:
        """Count ``size`` more bytes of memory for each row, or refuse if they do not fit."""
        self.allocator.claim(self.capacity, 0, self.capacity * size)

    def request(self, n: int, progress: float = 0.0) -> int:
        """``n``, once a draw of that many is known to be possible."""
        if type(n) is not int or n < 1:
            n = params.convert(n, params.Count, "The number to sample")
        if not 0.0 <= progress <= 1.0:
            raise HarnessError(f"progress must be from 0 to 1, not {progress}.")
        if not len(self):
            raise HarnessError("The buffer is empty. Add a transition before sampling.")
        return n

    def ids(self) -> Array:
        return np.arange(self.start, self.end)

    def spread(self, draws: Array) -> Array:
        """A live id, from ``floor`` on, for each draw from [0, 1)."""
        first = self.start if self.start > self.floor else self.floor
        return kernels.spread(draws, first, self.end - first)

    def newest(self, back: Any = 0) -> Any:
        """The id of the row that has ``back`` newer ones, or else the oldest's. Takes an array too."""
        found = self.end - 1 - back
        return np.clip(found, self.start, self.end - 1) if np.ndim(found) else max(self.start, int(found))

    @property
    def head(self) -> int:
        """Every id so far is below this, and no later one will be."""
        return self.end

    @property
    def oldest_bound(self) -> int:
        """No live id is below this."""
        return self.start

    def since(self, head: int) -> Array:
        """The live ids from ``head`` on."""
        return np.arange(max(head, self.start), self.end)

    def count_from(self, first: int) -> int:
        """At most how many live ids are ``first`` or higher: 0 only if none is."""
        return max(0, self.end - max(first, self.start))

    def tidy(self, ids: Array, errors: Array, live: Array) -> tuple[int, int]:
        """See `kernels.tidy_feedback`."""
        return kernels.tidy_feedback(ids, errors, self.start, self.end, live)

    def evenly_spaced(self) -> Array:
        """Few enough ids for a histogram that is cheap at any capacity."""
        return np.arange(self.start, self.end, -(-len(self) // 2048))

    def chunks(self, size: int = 4096) -> Iterator[Array]:
        """The live ids, oldest first, a few at a time."""
        size = max(1, min(size, (1 << 22) // self.layout.width))
        return (np.arange(first, min(first + size, self.end)) for first in range(self.start, self.end, size))

    def live(self, ids: ArrayLike) -> Array:
        """The ids as int64, after checking that each is stored."""
        ids = as_ids(ids)
        if (dead := kernels.first_outside(ids.reshape(-1), self.start, self.end)) != kernels.OK:
            raise self._dead(ids.flat[dead])
        return ids

    def _dead(self, row_id: int) -> DeadId:
        held = f"the live ids are {self.start} to {self.end - 1}" if len(self) else "the buffer is empty"
        return DeadId(f"Id {row_id} is not stored: {held}.")

    def ids_at(self, slots: Array) -> Array:
        """The live ids whose ``id % capacity`` are ``slots``."""
        return self.start + (slots - self.start) % self.capacity

    def position(self, ids: Array) -> Array:
        """How many steps of its episode came before each row, evicted ones included."""
        return self._header(ids, POSITION, np.int32).astype(np.int64)

    def finished(self, ids: Array) -> Array:
        """Whether each row's episode has ended."""
        return self._header(ids, REMAINING, np.int32) >= 0

    def episode(self, ids: Array) -> tuple[Array, Array]:
        """The first and last stored ids of each row's episode. Its steps lie ``num_envs`` apart."""
        envs, remaining = self.num_envs, self._header(ids, REMAINING, np.int32)
        to_head = (self.end - 1 - ids) // envs
        before = np.clip(self.position(ids), 0, (ids - self.start) // envs)
        return ids - before * envs, ids + np.where(
            remaining < 0, to_head, np.minimum(remaining, to_head)
        ) * envs

    def episodes(self, ids: Array) -> tuple[Array, Array]:
        """The stored ids of each episode that these rows are in, laid end to end, and how many each has."""
        first, last = self.episode(ids)
        first, once = np.unique(first, return_index=True)
        lengths = (last[once] - first) // self.num_envs + 1
        origins = first - (lengths.cumsum() - lengths) * self.num_envs
        return origins.repeat(lengths) + np.arange(lengths.sum()) * self.num_envs, lengths

    def rewards(self, ids: Array) -> Array:
        """The one-step rewards."""
        return self._header(ids, REWARD, np.float32)

    def flags(self, ids: Array) -> Array:
        return self.rows[ids % len(self.rows), FLAGS]

    def _header(self, ids: Array, offset: int, dtype: Any) -> Array:
        return self.rows.view(dtype)[ids % len(self.rows), offset // 4]

    def windows(self, starts: Array, length: int) -> Array:
        """``[n, length]`` ids from each start on, with -1 past its episode's last stored step."""
        return kernels.windows(self.rows, self.num_envs, self.end, starts, length)

    def gather(self, ids: Array, *, n_step: int | None = None, padded: bool = False) -> Batch[Array]:
        """The transitions with these int64 ids, in arrays that start with the shape of ``ids``."""
        plan = self._plans.get(ids.shape) or self.plan(ids.shape)
        block = np.zeros(plan.size, _BYTE) if padded else np.empty(plan.size, _BYTE)
        flat, steps, gamma = (
            ids if ids.ndim == 1 else ids.reshape(-1),
            n_step or self.spec.n_step,
            self.spec.gamma,
        )
        dead = kernels.gather(
            self.rows, self.side, self.waiting, self.meta, flat, plan.table, block, steps, gamma, padded
        )
        if dead != kernels.OK:
            raise self._dead(flat[dead])
        return plan.batch(block, ids >= 0 if padded else None)

    def plan(self, shape: tuple[int, ...]) -> BatchPlan:
        if shape not in self._plans:
            if len(self._plans) > 512:
                self._plans.clear()
            self._plans[shape] = BatchPlan(self.layout, shape)
        return self._plans[shape]

    def transitions(self, ids: ArrayLike) -> dict[str, Any]:
        """One-step rows, keyed like the arguments of ``add``. A break reads as truncated."""
        batch = self.gather(as_ids(ids), n_step=1)
        flags = self.flags(batch.ids)
        columns = {name: getattr(batch, name) for name in ("obs", "action", "reward", "next_obs")}
        ends = {"terminated": flags & TERMINATED != 0, "truncated": flags & TRUNCATED != 0}
        return {**columns, **ends, "extras": batch.extras}

    def write(self, stage: Stage, n: int) -> None:
        """Append the first ``n`` staged rows, or raise and change nothing."""
        verdict = kernels.write(self.rows, self.side, self.waiting, self.meta, stage.bytes, n, stage.rules)
        if verdict == kernels.OK:
            self.end += n
            if self.end - self.start > self.capacity:
                self.start = self.end - self.capacity
            for notify in self.after_write:
                notify()
            return
        stage.check(n)
        self.reserve(2 * (n + self.num_envs) * self.layout.stack)
        self.write(stage, n)

    def reserve(self, count: int) -> None:
        """Make room in the side ring for ``count`` more frames."""
        first, end = self.meta[SIDE_START : SIDE_END + 1].tolist()
        if end - first + count <= len(self.side):
            return
        size, width = (end - first) * 3 // 2 + count, self.side.shape[1]
        self.allocator.require(size * width, 0, "Storing the observations that no following row repeats")
        grown = self.allocator.zeros(size, width)
        for piece in segments(self.side, first, end):
            head, rest = segments(grown, first, first + len(piece))
            head[:], rest[:] = piece[: len(head)], piece[len(head) :]
            first += len(piece)
        self.side = grown

    def cut(self, env: int) -> None:
        last = self.end - self.num_envs + env
        if last >= self.start and not self.rows[last % len(self.rows), FLAGS] & ENDED:
            self.reserve(self.layout.stack)
            kernels.close(self.rows, self.side, self.waiting, self.meta, last, TRUNCATED)

    def edits(self, ids: Array, values: dict[str, Any]) -> list[tuple[Array, Array]]:
        """For each named column, its view of the rows and the checked new values for ``ids``."""
        after_frame = HEADER + self.layout.frame
        columns: dict[str, Any] = {"reward": (view(self.rows, REWARD, np.float32), None)}
        for item in self.layout.plain:
            columns[item.name] = (
                view(self.rows, after_frame + item.offset, item.dtype, item.shape),
                item.space,
            )
        edits = []
        for name, value in values.items():
            if name not in columns:
                raise HarnessError(
                    f"set() cannot change '{name}', only what no other row shares. {suggest(name, columns)}"
                )
            column, space = columns[name]
            new, value = np.empty((*ids.shape, *column.shape[1:]), column.dtype), as_numbers(value, name)
            assign(
                new,
                np.broadcast_to(value, new.shape) if value.shape in ((), column.shape[1:]) else value,
                name,
            )
            if name in ("reward", "action") and not np.isfinite(new).all():
                raise HarnessError(f"{name} holds NaN or infinity.")
            if isinstance(space, spaces.DISCRETE):
                low, counts = spaces.categories(space)
                flat = new.reshape(ids.size, len(low))
                if ((flat < low) | (flat >= low + counts)).any():
                    raise HarnessError(f"{name} is outside {space}.")
            edits.append((column, new))
        return edits

    def empty(self) -> None:
        self.reset(self.end, self.end)

    def reset(self, start: int, end: int, side_start: int = 0) -> None:
        """Declare these ids live, and the side ring empty."""
        self.start, self.end, self.resets = start, end, self.resets + 1
        self.meta[[START, END, SIDE_START, SIDE_END]] = start, end, side_start, side_start
