"""Several parts over one store, as one buffer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from harness import params
from harness.buffers.base import RingBuffer
from harness.buffers.index.priorities import Priorities
from harness.buffers.index.table import Table
from harness.buffers.joining import rules
from harness.buffers.part import QUESTIONS, Part, answers, signals_of
from harness.buffers.spec import Array, Metrics, Spec
from harness.buffers.store.memory import Allocator, pretty
from harness.buffers.store.ring import Store
from harness.errors import Unsupported

_DRAWN_WHOLE = {"sequences": "sample_sequences", "episodes": "sample_episodes"}


class Joined(Part):
    """Every part hears of every row.

    ``parts`` has them by name, and their attributes can be reached from here.
    """

    def __init__(
        self,
        spec: Spec,
        rng: np.random.Generator,
        classes: Mapping[str, type],
        values: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self._remover = next((name for name, cls in classes.items() if "victims" in answers(cls)), None)
        super().__init__(spec, rng, **values[""])
        parts = {name: self._member(name, cls, values[name], list(classes)) for name, cls in classes.items()}
        members = list(parts.values())
        self._by_question = {
            name: [part for part in members if name in answers(type(part))] for name in QUESTIONS
        }
        self._sampler = next(iter(self._by_question["select"]), None)
        self._on_add, self._on_feedback = (
            any(getattr(p, f) for p in members) for f in ("_on_add", "_on_feedback")
        )
        self._on_evict = any(part._on_evict for part in members)  # as a remover's is
        self.needs = frozenset().union(*map(signals_of, members))

        # Windows and episodes come straight from the sampler, and would pass the other parts by.
        refines, transforms = (self._by_question[name] for name in ("refine", "transform"))
        bypassed = any(part is not self._sampler for part in (*refines, *transforms))
        withheld = {*(_DRAWN_WHOLE if bypassed else ())}
        withheld = withheld.union(*(part.withholds for part in members if isinstance(part, Part)))
        self.provides = frozenset().union(*(part.provides for part in members)) - withheld
        self._hidden = {_DRAWN_WHOLE.get(name) for name in withheld} | {"probabilities" if refines else None}
        self.parts = parts

    def _new_store(self, capacity: int, allocator: Allocator) -> Store:
        return (Table if self._remover else Store)(self.spec, capacity, allocator)

    def _member(self, name: str, cls: Any, values: Mapping[str, Any], names: list[str]) -> RingBuffer:
        part = cls.__new__(cls)
        part._store_to_share = self.store
        part.__init__(self.spec, self.rng, **values)
        if part.spec != self.spec or part.store is not self.store:
            raise Unsupported(
                f"{name} changes the spec or the store, which joined parts share. Use it alone."
            )
        if self._remover and rules.needs_ring(part):
            raise Unsupported(rules.without_ring(name, self._remover, names))
        if isinstance(part, Part):
            part.clock = self.clock
        return part

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and "parts" in vars(self) and name not in self._hidden:
            for part in (self._sampler, *self.parts.values()):
                if part is not None and hasattr(part, name):
                    return getattr(part, name)
        raise AttributeError(f"No part of this buffer offers '{name}'.")

    def __setattr__(self, name: str, value: Any) -> None:
        """A part's setting, the clock and the generator are changed for the parts that hold them."""
        parts = vars(self).get("parts", {}).values() if name[0] != "_" else ()
        mine = [part for part in parts if name != "clock" or isinstance(part, Part)]
        holders = [part for part in mine if name in ("clock", "rng") or name in params.parameters(type(part))]
        for part in holders:
            setattr(part, name, value)
        if not holders or name in vars(self):
            super().__setattr__(name, value)

    def _members(self) -> Sequence[RingBuffer]:
        return list(self.parts.values())

    def _answering(self, question: str) -> Sequence[Any]:
        return self._by_question[question]

    def _chain(self) -> Sequence[Any]:
        return (self if self._sampler is None else self._sampler, *self._by_question["refine"])

    def _own_priorities(self) -> dict[str, Priorities]:
        """For the priorities that come with new rows. Each part saves its own."""
        found = ((name, part._own_priorities()) for name, part in self.parts.items())
        return {f"{name}.{key}": index for name, own in found for key, index in own.items()}

    def added(self, ids: Array) -> None:
        for part in self.parts.values():
            if part._on_add:
                part.added(ids.copy())

    def evicted(self, ids: Array) -> None:
        for part in self.parts.values():
            if part._on_evict:
                part.evicted(ids.copy())

    def update_priorities(self, ids: ArrayLike, errors: ArrayLike) -> None:
        for part in self.parts.values():
            part.update_priorities(ids, errors)

    def metrics(self) -> Metrics:
        found: Metrics = {}
        for name, part in self.parts.items():
            for key, value in part.metrics().items():
                found[f"{name}_{key}" if key in found and key != "stale_ids" else key] = value
        return found

    # A sampler may have its own way with these three, since its index depends on them.

    def cut(self, env: int | None = None) -> None:
        (super().cut if self._sampler is None else self._sampler.cut)(env)

    def set(self, ids: ArrayLike, **columns: ArrayLike) -> None:
        (super().set if self._sampler is None else self._sampler.set)(ids, **columns)

    def clear(self) -> None:
        for part in self.parts.values():
            for ids in self.store.chunks() if part._on_evict and part is not self._sampler else ():
                part.evicted(ids)
        if self._sampler is None:
            self.store.empty()
        else:
            self._sampler.clear()

    def _strategy_name(self) -> str:
        return "+".join(part._strategy_name() for part in self.parts.values())

    def _pack_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        packed = [part._pack_state() for part in self.parts.values()]
        arrays = {f"{n}/{name}": array for n, (_, own) in enumerate(packed) for name, array in own.items()}
        clock = [self._own_clock.steps, self._own_clock.updates]
        return {"parts": [meta for meta, _ in packed], "clock": clock}, arrays

    def _unpack_state(self, meta: Mapping[str, Any], arrays: dict[str, Array], same_capacity: bool) -> None:
        self._own_clock.steps, self._own_clock.updates = meta["clock"]
        for n, (part, own) in enumerate(zip(self.parts.values(), meta["parts"], strict=True)):
            mine = {
                name.partition("/")[2]: array for name, array in arrays.items() if name.startswith(f"{n}/")
            }
            part._unpack_state(own, mine, same_capacity)

    @property
    def nbytes(self) -> int:
        return self.store.nbytes + sum(part.nbytes - self.store.nbytes for part in self.parts.values())

    def __repr__(self) -> str:
        fill = f"{len(self):,} of {self.capacity:,} transitions"
        return f"{'+'.join(self.parts)}({fill}, {pretty(self.nbytes)})"
