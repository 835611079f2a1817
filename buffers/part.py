"""A replay idea that answers one of four questions, and can be joined to others with ``+``."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from harness.buffers.base import RingBuffer
from harness.buffers.index import draws
from harness.buffers.index.draws import Draw
from harness.buffers.index.priorities import Priorities
from harness.buffers.index.table import Table
from harness.buffers.spec import Array, Batch, Metrics, Selection, Spec
from harness.buffers.store import kernels
from harness.buffers.store.memory import Allocator
from harness.buffers.store.ring import DeadId, Store, as_ids
from harness.buffers.store.staging import Stage
from harness.errors import HarnessError, Unsupported

QUESTIONS = ("select", "refine", "transform", "victims")
HOOKS = ("added", "evicted", "feedback", "state", "restore", "metrics")
Scorer = Callable[[Batch], Mapping[str, ArrayLike]]


@dataclasses.dataclass(slots=True)
class Clock:
    """Where training stands. Outside the harness, ``add`` counts the steps and ``sample`` the updates."""

    steps: int = 0  # over all envs
    updates: int = 0  # made so far
    burst_index: int = 0  # of this update, among those that follow one step
    burst_size: int = 1


class Part(RingBuffer):
    """Define one of `select`, `refine`, `transform` and `victims`, and any hooks.

    Alone, it is a whole buffer.
    """

    needs: frozenset[str] = frozenset()  # signals for `score`, and "episodes" if it reads a row's neighbours
    withholds: frozenset[str] = frozenset()  # what other parts provide, and this one makes untrue
    _answers: frozenset[str] = frozenset()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._answers = frozenset(name for name in QUESTIONS if getattr(cls, name) is not getattr(Part, name))
        for name in (*QUESTIONS, *HOOKS):
            owners = [base for base in cls.__mro__ if name in vars(base) and base not in Part.__mro__]
            rivals = [
                base for base in owners if issubclass(base, RingBuffer) and not issubclass(owners[0], base)
            ]
            if rivals and issubclass(owners[0], RingBuffer):
                raise HarnessError(
                    f"{cls.__name__} inherits {name}() from both {owners[0].__name__} and "
                    f"{rivals[0].__name__}, "
                    "and would lose one. Join parts by name, as in buffer=prioritized+ere."
                )

    def __init__(self, spec: Spec, rng: np.random.Generator, **base: Any) -> None:
        super().__init__(spec, rng, **base)
        self.clock = self._own_clock = Clock()
        self._scorer: Scorer | None = None
        self._on_evict |= isinstance(self.store, Table)  # so that a remover is given each step as it comes

    def select(self, n: int, progress: float) -> Selection:
        """Which rows are drawn? Return ``n`` live ids."""
        return Selection(self.uniform_ids(n))

    def refine(self, draw: Draw, n: int, progress: float) -> Selection:
        """How is a draw narrowed, thinned or mixed? Rows keep their weights from ``draw``, unless
        given others.
        """
        return draw(n)

    def transform(self, batch: Batch[Array]) -> Batch[Array]:
        """How is a batch rewritten or reweighted? It may be changed in place, and must be returned."""
        return batch

    def victims(self, n: int) -> Array:
        """Which rows go when it is full? Return a live id for each of ``n`` newcomers, or -1 to
        drop that one.
        """
        raise NotImplementedError("Without a remover the oldest rows go, and this is never called.")

    def score(self, rows: ArrayLike | Batch[Array]) -> dict[str, Array]:
        """The learner's present values of the signals in ``needs``, for some ids or for a batch."""
        who, names = type(self).__name__, sorted(signals_of(self))
        if not names:
            raise HarnessError(f'{who} calls score(), so it must say for what: needs = frozenset({{"td"}}).')
        if self._scorer is None:
            raise no_scorer(who, names)
        batch = rows if isinstance(rows, Batch) else self.get(rows)
        given, found = self._scorer(batch), {}
        for name in names:
            if not isinstance(given, Mapping) or name not in given:
                raise Unsupported(
                    f"{who} needs the signal '{name}'. The scorer must return a dict that has it."
                )
            values = found[name] = np.array(given[name], np.float64)
            if values.shape != (len(batch),):
                raise HarnessError(f"The signal '{name}' has shape {values.shape} for {len(batch)} rows.")
            if not np.isfinite(values).all():
                raise HarnessError(f"The signal '{name}' holds NaN or infinity. Try a lower agent.lr.")
        return found

    def metrics(self) -> Metrics:
        """By default, those of its first `Priorities`."""
        first = next(iter(self._own_priorities().values()), None)
        return super().metrics() | (first.metrics() if first else {})

    # How a buffer is run from its parts' answers. `Joined` has several parts where this has itself.

    def _members(self) -> Sequence[RingBuffer]:
        return (self,)

    def _answering(self, question: str) -> Sequence[Any]:
        return (self,) if question in self._answers else ()

    def _chain(self) -> Sequence[Any]:
        """The sampler, and then the refiners."""
        return (self, *self._answering("refine"))

    def _new_store(self, capacity: int, allocator: Allocator) -> Store:
        return (Table if "victims" in self._answers else Store)(self.spec, capacity, allocator)

    def sample(self, n: int, progress: float = 0.0) -> Batch[Array]:
        n, chain = self.store.request(n, progress), self._chain()
        batch = chain[-1]._gathered(draws.choose(chain, n, progress), draws.method_of(chain))
        for part in self._answering("transform"):
            batch = part._vetted_batch(part.transform(batch), n)
        self._own_clock.updates += 1
        return batch

    def _vetted_batch(self, batch: object, n: int) -> Batch[Array]:
        if not isinstance(batch, Batch):
            raise self._fault(f"a {type(batch).__name__}. Return the batch", "transform")
        for name in ("reward", "discount", "weight"):
            setattr(batch, name, np.ascontiguousarray(getattr(batch, name), np.float32))
        for name in ("ids", "reward", "discount", "weight"):
            if (shape := np.shape(getattr(batch, name))) != (n,):
                raise self._fault(f"{name} of shape {shape} for {n} rows", "transform")
        if not kernels.are_weights(batch.weight):
            raise self._fault("a weight that is NaN, infinite or negative", "transform")
        return batch

    def _append(self, stage: Stage, n: int, priority: Array | None) -> None:
        if isinstance(self.store, Table):
            self._offer(self.store, stage, n, priority)
        else:
            super()._append(stage, n, priority)
        self._own_clock.steps += n

    def _offer(self, table: Table, stage: Stage, n: int, priority: Array | None) -> None:
        """New rows take the free slots, and then those that the remover gives up."""
        table.write(stage, n)
        first, free = table.ring.end - n, min(n, self.capacity - len(table))
        if free:
            self._admit(table, first, np.arange(free), np.arange(len(table), len(table) + free), priority)
            table.seen += free
        if free < n:
            places, victims = self._answering("victims")[0]._vetted_victims(n - free)
            table.seen += n - free
            if len(victims):
                self.evicted(np.sort(victims))
                self._admit(table, first, free + places, victims % self.capacity, priority)

    def _vetted_victims(self, n: int) -> tuple[Array, Array]:
        """Which newcomers stay, and whose place each takes. Of two that name one row, the later has it."""
        named = self.victims(n)
        try:
            victims = as_ids(named)
            if victims.shape != (n,):
                raise HarnessError(
                    f"their shape is {victims.shape}, and there must be one for each of {n} newcomers"
                )
            places = np.flatnonzero(victims != -1)
            victims = self.store.live(victims[places])
        except (DeadId, HarnessError) as error:
            raise self._fault(f"bad ids: {error}", "victims") from None
        if len(victims) > 1:
            last = np.sort(len(victims) - 1 - np.unique(victims[::-1], return_index=True)[1])
            places, victims = places[last], victims[last]
        return places, victims

    def _admit(self, table: Table, first: int, places: Array, slots: Array, priority: Array | None) -> None:
        ids = table.admit(first + places, slots)
        for notify in table.after_write:
            notify()
        if self._on_add:
            self.added(ids.copy())
        if priority is not None:
            for index in self._own_priorities().values():
                index.set(ids, priority[places])

    def _priority_prefixes(self) -> dict[str, Priorities]:
        return {f"index/{name}/": index for name, index in self._own_priorities().items()}

    def _stays_flat(self, value: object) -> bool:
        return isinstance(value, np.ndarray) and not value.dtype.hasobject

    def _pack_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        meta, arrays = super()._pack_state()
        return meta | {"clock": [self._own_clock.steps, self._own_clock.updates]}, arrays

    def _unpack_state(self, meta: Mapping[str, Any], arrays: dict[str, Array], same_capacity: bool) -> None:
        self._own_clock.steps, self._own_clock.updates = meta.get("clock", (0, 0))
        super()._unpack_state(meta, arrays, same_capacity)


def answers(cls: type) -> frozenset[str]:
    """The questions that a class answers. A `RingBuffer` is a sampler, and any other buffer is no part."""
    if issubclass(cls, Part):
        return cls._answers
    return frozenset({"select"} if issubclass(cls, RingBuffer) else ())


def signals_of(buffer: object) -> frozenset[str]:
    """What a buffer, or its class, asks of the learner."""
    is_part = issubclass(buffer, Part) if isinstance(buffer, type) else isinstance(buffer, Part)
    return frozenset(getattr(buffer, "needs", ())) - {"episodes"} if is_part else frozenset()


def no_scorer(who: str, names: Sequence[str]) -> Unsupported:
    example = ", ".join(f'"{name}": ...' for name in names)
    return Unsupported(
        f"{who} asks the learner for {' and '.join(names)}. Outside the harness, "
        f"give it a function of a batch: make(..., scorer=lambda batch: {{{example}}})."
    )


def connect(buffer: object, scorer: Scorer | None, clock: Clock | None = None) -> None:
    """Give a buffer's parts a learner to ask, and a clock that someone else keeps."""
    for part in (buffer, *buffer._members()) if isinstance(buffer, Part) else ():
        if isinstance(part, Part):
            part._scorer, part.clock = scorer, clock or part.clock
