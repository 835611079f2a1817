"""The store under a remover: whole rows, any of which can be replaced.

Steps go through a short ring, which works out n-step returns and frame stacks. A row is copied to
the table at
once, and again as each later step of its return arrives, so it reads as it would from a ring.

An id is ``arrival * capacity + slot``. So ids still grow, are never reused, and have ``id % capacity`` to
themselves, but they are not consecutive.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from harness import archive
from harness.buffers.index.sumtree import SUM, Masses
from harness.buffers.spec import Array, Batch, Spec
from harness.buffers.store import kernels, saving
from harness.buffers.store.memory import Allocator
from harness.buffers.store.native import address, copy, get_i64, kernel, prefetch, put_f32, put_i64
from harness.buffers.store.ring import DeadId, Store, as_ids
from harness.buffers.store.staging import Stage
from harness.errors import HarnessError, Unsupported

_HEADER = 16  # id, reward, discount
_OF_THE_RING = ("start", "end", "rows", "meta")


class NeedsRing(Unsupported):
    """Something asked a table for what only a ring has."""


class Table(Store):
    def __init__(self, spec: Spec, capacity: int, allocator: Allocator) -> None:
        envs = spec.num_envs
        self.room = max(envs, min(64, capacity // 16))  # a remover chooses among many more than it gives up
        self._open = (spec.n_step - 1) * envs  # how many of the newest rows may lack steps of their return
        short = -(-(self._open + self.room) // envs) * envs
        self.ring = Store(spec, short if capacity >= envs else capacity, allocator)
        self.spec, self.num_envs, self.layout, self.allocator = spec, envs, self.ring.layout, allocator
        self.capacity = capacity = capacity - capacity % envs
        self.size = self.seen = self.resets = self.floor = 0
        self.after_write, self._plans = [], {}

        columns = self.plan((1,)).table[1:]
        width = -(-(_HEADER + int(columns[:, 2] @ columns[:, 3])) // 8) * 8
        allocator.claim(capacity, capacity * width, capacity * 32)
        self.table = allocator.zeros(capacity, width)
        self._owners = np.zeros(capacity, np.int64)  # the id in each slot
        self._copies = np.full(short, -1)  # for each row of the ring, its id here
        # Ids in order of arrival. Evicted ones stay until there is no room, which begins a new `epoch`.
        self.order, self.used, self.epoch = np.zeros(2 * capacity, np.int64), 0, 0
        self.places = np.zeros(capacity, np.int64)  # of each slot's id in `order`
        self._counts: ByAge | None = None
        self._counted = 0

    def __getattr__(self, name: str) -> NoReturn:
        if name not in _OF_THE_RING:
            raise AttributeError(name)
        raise NeedsRing(
            "With a remover, ids are not consecutive and episodes are not kept, so there is no store.start, "
            "store.end or store.episode. Use uniform_ids(n), store.newest(k) or Priorities, "
            "or drop the remover."
        )

    def __len__(self) -> int:
        return self.size

    @property
    def nbytes(self) -> int:
        arrays = (self.ring, self.table, self._owners, self.order, self.places)
        return sum(each.nbytes for each in arrays)

    @property
    def head(self) -> int:
        return self.ring.end * self.capacity

    @property
    def oldest_bound(self) -> int:
        return int(self.order[0])

    def since(self, head: int) -> Array:
        ids = self.order[self.place_of(head) : self.used]
        return ids[self._owners[ids % self.capacity] == ids]

    def place_of(self, first: int) -> int:
        return int(self.order[: self.used].searchsorted(first))

    def count_from(self, first: int) -> int:
        return min(self.size, self.used - self.place_of(first))

    def ids(self) -> Array:
        return self.since(0)

    def ids_at(self, slots: Array) -> Array:
        return self._owners[slots]

    def spread(self, draws: Array) -> Array:
        if self.floor:
            return self._owners[self._by_age().draw(draws, False)]
        return self._owners[kernels.spread(draws, 0, self.size)]

    def newest(self, back: Any = 0) -> Any:
        older = np.clip(self.size - 1 - np.ravel(back), 0, self.size - 1)
        found = self.order[self._by_age().masses.find(older + 0.5)]
        return found.reshape(np.shape(back)) if np.ndim(back) else int(found[0])

    def _by_age(self) -> ByAge:
        """Counts the live rows. It is kept only for parts that ask about age."""
        if self._counts is None:
            self._counts = ByAge(self, np.ones_like)
        elif self._counted != self.head:
            self._counts.update(self.since(self._counted) % self.capacity)
        self._counted = self.head
        return self._counts

    def evenly_spaced(self) -> Array:
        return self._owners[: self.size : -(-self.size // 2048)].copy()

    def chunks(self, size: int = 4096) -> Iterator[Array]:
        ids, size = self.ids(), max(1, min(size, (1 << 22) // self.table.shape[1]))
        return (ids[first : first + size] for first in range(0, len(ids), size))

    def live(self, ids: ArrayLike) -> Array:
        ids = as_ids(ids)
        if (dead := _first_dead(self._owners, self.size, ids.reshape(-1))) != kernels.OK:
            raise self._dead(ids.flat[dead])
        return ids

    def _dead(self, row_id: int) -> DeadId:
        return DeadId(f"Id {row_id} is not stored. With a remover, ids are not consecutive: see ids().")

    def tidy(self, ids: Array, errors: Array, live: Array) -> tuple[int, int]:
        return kernels.tidy_feedback(_mark_dead(self._owners, self.size, ids), errors, 0, self.head, live)

    def gather(self, ids: Array, *, n_step: int | None = None, padded: bool = False) -> Batch[Array]:
        if padded or n_step not in (None, self.spec.n_step):
            self.__getattr__("rows")
        plan = self.plan(ids.shape)
        block, flat = np.empty(plan.size, np.uint8), ids if ids.ndim == 1 else ids.reshape(-1)
        if (dead := _take(self.table, self.size, flat, plan.table, block)) != kernels.OK:
            raise self._dead(flat[dead])
        return plan.batch(block, None)

    def edits(self, ids: Array, values: dict[str, Any]) -> NoReturn:
        raise Unsupported("set() cannot change rows under a remover, which stores whole n-step rows.")

    def cut(self, env: int) -> None:
        self.ring.cut(env)

    def write(self, stage: Stage, n: int) -> None:
        """Take ``n`` steps into the ring, and lengthen earlier rows' returns.

        `admit` gives the new ones slots.
        """
        ring = self.ring
        ring.write(stage, n)
        self._copies[np.arange(ring.end - n, ring.end) % len(self._copies)] = -1
        if self._open:
            self._copy(np.arange(max(ring.start, ring.end - n - self._open), ring.end - n))

    def admit(self, rows: Array, slots: Array) -> Array:
        """Put rows of the ring in distinct slots, which are in use or are the next free ones.

        Returns their ids.
        """
        if self.used + len(rows) > len(self.order):
            self._begin_epoch(self.ids())
        ids = rows * self.capacity + slots
        self.size = _admit(self._owners, self.order, self.places, self._copies, self.used, self.size, ids)
        self.used += len(ids)
        self._copy(rows)
        return ids

    def _copy(self, rows: Array) -> None:
        ring, spec, plan = self.ring, self.spec, self.plan(rows.shape)
        block = np.empty(plan.size, np.uint8)
        arrays = ring.rows, ring.side, ring.waiting, ring.meta, rows, plan.table, block
        kernels.gather(*arrays, spec.n_step, spec.gamma, False)
        _put(self.table, self._owners, self._copies, rows, plan.table, block)

    def _begin_epoch(self, ids: Array) -> None:
        self.order[: len(ids)], self.used, self.epoch = ids, len(ids), self.epoch + 1
        self.places[ids % self.capacity] = np.arange(len(ids))

    def empty(self) -> None:
        self.ring.empty()
        self.size = self.seen = self.used = 0
        self.resets, self._counts = self.resets + 1, None

    def save(self, path: Path, meta: Mapping[str, Any], state: Mapping[str, Array]) -> None:
        meta = {**meta, "capacity": self.capacity, "table": {"seen": self.seen}}
        arrays = {"table": self.table[: self.size], "order": self.order[: self.used], "copies": self._copies}
        saving.write(path, self.ring, meta, state, **arrays)

    def check(self, file: archive.Reader) -> None:
        """Refuse a file that this table cannot take, before anything is changed."""
        saving.check(file, self.ring, with_table=True)
        if "table" not in file.meta:
            raise HarnessError(
                f"{file.path} was saved by a buffer without a remover. Load it into one of those, "
                "and add its rows to this one."
            )
        with file.parsing():
            saved = {"capacity": file.meta["capacity"], **file.meta["spec"]}
            ours = {"capacity": self.capacity, "n_step": self.spec.n_step, "gamma": self.spec.gamma}
            for key in (key for key in ours if saved[key] != ours[key]):
                raise HarnessError(
                    f"{file.path} has {key}={saved[key]}, and this buffer {ours[key]}. "
                    "With a remover they must match."
                )
            (size, width), (used,) = file.shape("table"), file.shape("order")
            if size > self.capacity or width != self.table.shape[1] or not size <= used <= len(self.order):
                raise ValueError("its table does not have the size that its spaces call for")

    def read(self, file: archive.Reader) -> None:
        saving.read(file, self.ring)
        size, used = file.shape("table")[0], file.shape("order")[0]
        for name, array in (
            ("table", self.table[:size]),
            ("order", self.order[:used]),
            ("copies", self._copies),
        ):
            file.read_into(name, [array])
        with file.parsing():
            self._owners[:size] = owners = self.table[:size].view(np.int64)[:, 0]
            self.places[:size] = places = self.order[:used].searchsorted(owners)
            if (owners % self.capacity != np.arange(size)).any() or (self.order[places] != owners).any():
                raise ValueError("its ids do not match their slots")
            self.size, self.used, self.seen = size, used, int(file.meta["table"]["seen"])


class ByAge:
    """A mass for each of a table's rows, in order of arrival, for draws from the store's ``floor`` on."""

    def __init__(self, table: Table, mass_of: Callable[[Array], Array]) -> None:
        self._table, self._mass_of, self._epoch = table, mass_of, -1
        self.masses, self._places = Masses(len(table.order), SUM), np.zeros(table.capacity, np.int64)
        self._filled = 0  # slots that have had a mass
        self.update(np.empty(0, np.int64))

    def update(self, slots: Array) -> None:
        """These slots have new rows, or new masses."""
        table = self._table
        if self._epoch != table.epoch:
            self.masses.clear()
            self._epoch, self._filled, slots = table.epoch, 0, np.arange(table.size)
        before = self._places[slots[slots < self._filled]]
        self._places[slots], self._filled = table.places[slots], table.size
        places = np.concatenate((before, self._places[slots]))
        self.masses.assign(places, np.concatenate((np.zeros(len(before)), self._mass_of(slots))))

    def draw(self, draws: Array, stratified: bool) -> Array:
        """A slot for each uniform draw, or none if the range has no mass."""
        table = self._table
        places = self.masses.within(draws, stratified, table.place_of(table.floor), table.used)
        return table.order[places] % table.capacity


@kernel
def _first_dead(owners: Array, size: int, ids: Array) -> int:
    for i in range(len(ids)):
        slot = ids[i] % len(owners)
        if slot >= size or owners[slot] != ids[i]:
            return i
    return kernels.OK


@kernel
def _mark_dead(owners: Array, size: int, ids: Array) -> Array:
    marked = np.empty(len(ids), np.int64)
    for i in range(len(ids)):
        slot = ids[i] % len(owners)
        marked[i] = ids[i] if ids[i] == -1 or (slot < size and owners[slot] == ids[i]) else -2
    return marked


@kernel
def _admit(
    owners: Array, order: Array, places: Array, copies: Array, used: int, size: int, ids: Array
) -> int:
    for i in range(len(ids)):
        row, slot = divmod(ids[i], len(owners))
        owners[slot] = order[used + i] = copies[row % len(copies)] = ids[i]
        places[slot], size = used + i, max(size, slot + 1)
    return size


@kernel
def _put(table: Array, owners: Array, copies: Array, rows: Array, plan: Array, block: Array) -> None:
    """Copy a block of the ring's rows (see `kernels.gather`) to the slots of those that are still kept."""
    origin, stride = address(block), plan[0, 0]
    for i in range(len(rows)):
        kept = copies[rows[i] % len(copies)]
        if kept < 0 or owners[kept % len(owners)] != kept:
            continue
        at = address(table) + kept % len(table) * table.shape[1]
        put_i64(at, kept)
        copy(at + 8, origin + 8 * stride + 4 * i, 4)
        copy(at + 12, origin + 12 * stride + 4 * i, 4)
        at += _HEADER
        for c in range(1, len(plan)):
            size = plan[c, 2] * plan[c, 3]
            copy(at, origin + plan[c, 4] + i * size, size)
            at += size


@kernel
def _take(table: Array, filled: int, ids: Array, plan: Array, block: Array) -> int:
    """Fill a block as `kernels.gather` does. Returns OK, or the index of a dead id."""
    out, stride, width = address(block), plan[0, 0], table.shape[1]
    for i in range(-16, len(ids)):
        if i + 16 < len(ids):
            ahead = address(table) + ids[i + 16] % len(table) * width
            for line in range(0, min(width, 512) + 63, 64):
                prefetch(ahead + line)
        if i < 0:
            continue
        slot = ids[i] % len(table)
        at = address(table) + slot * width
        if slot >= filled or get_i64(at) != ids[i]:
            return i
        put_i64(out + 8 * i, ids[i])
        copy(out + 8 * stride + 4 * i, at + 8, 4)
        copy(out + 12 * stride + 4 * i, at + 12, 4)
        put_f32(out + 16 * stride + 4 * i, 1.0)
        at += _HEADER
        for c in range(1, len(plan)):
            size = plan[c, 2] * plan[c, 3]
            copy(out + plan[c, 4] + i * size, at, size)
            at += size
    return kernels.OK
