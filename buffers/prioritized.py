"""Prioritized experience replay (Schaul et al. 2016), with LAP (Fujimoto et al. 2020) among its settings."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from harness.buffers import Batch, RingBuffer, Selection, Spec, SumTree, register
from harness.buffers.base import as_priorities
from harness.buffers.index.ranking import Ranking
from harness.buffers.index.sumtree import GREATEST, LEAST, MAX_MASS, SUM, Tree, assign, draw
from harness.buffers.store.native import address, kernel, prefetch
from harness.params import Fraction, NonNegative, Positive

Array = np.ndarray
HISTOGRAM_SIZE = 2048


@register("prioritized")
class Prioritized(RingBuffer):
    """Replays transitions with large TD errors more often, and weights them to undo the bias."""

    provides = frozenset({"priorities"})
    _index_bytes = 18
    _restores_any_capacity = True

    def __init__(
        self,
        spec: Spec,
        rng: np.random.Generator,
        *,
        alpha: NonNegative = 0.6,
        beta: Fraction = 0.4,
        beta_end: Fraction = 1.0,
        eps: NonNegative = 1e-6,
        clip: Positive | None = None,
        floor: NonNegative = 0.0,
        mode: Literal["proportional", "rank"] = "proportional",
        stratified: bool = True,
        normalize: Literal["batch", "buffer"] = "batch",
        initial: Literal["highest", "stored"] = "highest",
        fixed: bool = False,
        **base: Any,
    ) -> None:
        self._index_bytes += 48 * (mode == "rank") + 10 * (normalize == "buffer") + 10 * (initial == "stored")
        super().__init__(spec, rng, **base)
        self.alpha, self.beta, self.beta_end = float(alpha), float(beta), float(beta_end)
        self.eps, self.clip, self.floor = float(eps), clip, float(floor)
        self.mode, self.stratified, self.normalize, self.initial = mode, stratified, normalize, initial
        self.fixed = fixed
        if fixed:
            self.provides = frozenset()
            self._on_feedback = False

        self._raw = np.zeros(self.capacity)  # priorities before alpha, by slot
        self._highest = 1.0
        self._indexed = 0  # rows from this id on have no priority yet
        # The highest stored priority falls as rows are evicted, so it cannot wait.
        self._on_add = initial == "stored" or type(self).added is not Prioritized.added
        self._tree = SumTree(self.capacity)
        self._least = Tree(self.capacity, LEAST) if normalize == "buffer" else None
        self._greatest = Tree(self.capacity, GREATEST) if initial == "stored" else None
        self._ranking = Ranking(self.capacity) if mode == "rank" else None
        self._rank_mass = (
            np.cumsum(np.arange(1.0, self.capacity + 1) ** -self.alpha) if self._ranking else np.empty(0)
        )
        self._simple = not (self._least or self._greatest or self._ranking)

    def select(self, n: int, progress: float) -> Selection:
        self._catch_up()
        beta = self.beta + (self.beta_end - self.beta) * progress
        if self._ranking:
            return self._select_by_rank(self._ranking, n, beta)
        tree = self._tree
        if tree.root == 0:
            return Selection(self.uniform_ids(n))
        least = self._least.root if self._least else 0.0
        draws = self.rng.random(n)  # the kernel leaves the weights here
        ids = draw(
            tree._nodes, tree._levels, draws, self.stratified, beta, least, self.store.start, self.capacity
        )
        return Selection(ids, draws)

    def _select_by_rank(self, ranking: Ranking, n: int, beta: float) -> Selection:
        draws, cumulative = self.rng.random(n), self._rank_mass[: len(self)]
        masses = ((draws + np.arange(n)) / n if self.stratified else draws) * cumulative[-1]
        ranks = np.minimum(cumulative.searchsorted(masses, "right"), len(self) - 1)
        last = len(self) if self.normalize == "buffer" else ranks.max() + 1
        return Selection(ranking.at(ranks), ((ranks + 1) / last) ** (self.alpha * beta))

    def sample_uniform(self, n: int) -> Batch:
        """``n`` transitions drawn without regard to priority."""
        return self.store.gather(self.uniform_ids(self._request(n)))

    def priorities(self, ids: Any) -> Array:
        """The priorities of these transitions, before ``alpha`` is applied."""
        self._catch_up()
        return self._raw[self.store.live(ids) % self.capacity]

    def probabilities(self, ids: Any) -> Array:
        """The chance that one draw picks each of these transitions."""
        ids = self.store.live(ids)
        self._catch_up()
        if self._ranking:
            ranks = self._ranking.of(ids.reshape(-1)).reshape(ids.shape)
            return (ranks + 1.0) ** -self.alpha / self._rank_mass[len(self) - 1]
        total = self._tree.total
        return self._tree.get(ids % self.capacity) / total if total else np.full(ids.shape, 1 / len(self))

    def set_priorities(self, ids: Any, priority: Any) -> None:
        """Set priorities directly: ``eps``, ``clip`` and ``floor`` apply only to TD errors."""
        ids = self.store.live(ids)
        self._prioritize(ids.reshape(-1), as_priorities(priority, ids.shape).reshape(-1))

    def added(self, ids: Array) -> None:
        self._catch_up()

    def _catch_up(self) -> None:
        """Give the rows added since the last call their first priority. Doing this late keeps `add` fast."""
        start, end = self.store.start, self.store.end
        if self._indexed == end or start == end:
            return
        ids = np.arange(max(self._indexed, start), end)
        self._indexed, priority = end, self._highest
        if self._greatest:
            self._greatest._assign(ids % self.capacity, np.zeros(len(ids)))  # the rows that these replace
            priority = self._greatest.root or 1.0
        self._store_priorities(ids, np.empty(len(ids)), priority, priority, 0.0)

    def feedback(self, ids: Array, errors: Array) -> None:
        self._catch_up()
        self._store_priorities(ids, errors, self.floor, self.clip or np.inf, self.eps)

    def _prioritize(self, ids: Array, priority: Array) -> None:
        self._catch_up()
        self._store_priorities(ids, priority.copy(), 0.0, np.inf, 0.0)

    def _store_priorities(self, ids: Array, values: Array, low: float, high: float, eps: float) -> None:
        tree = self._tree
        highest = _update(tree._nodes, tree._levels, self._raw, ids, values, low, high, eps, self.alpha)
        if highest > self._highest:
            self._highest = highest
        if self._simple:
            return
        slots = ids % self.capacity
        if self._least:
            self._least._assign(slots, tree._nodes[slots])
        if self._greatest:
            self._greatest._assign(slots, self._raw[slots])
        if self._ranking:
            self._ranking.place(ids, self._raw[slots])

    def clear(self) -> None:
        if len(self):
            for index in (self._tree, self._least, self._greatest, self._ranking):
                if index:
                    index.clear()
        self._highest, self._indexed = 1.0, 0
        super().clear()

    def state(self) -> dict[str, Any]:
        self._catch_up()
        return {"priorities": np.roll(self._raw, -self.store.start)[: len(self)], "highest": self._highest}

    def restore(self, state: dict[str, Array]) -> None:
        self.set_priorities(self.ids(), state["priorities"][len(state["priorities"]) - len(self) :])
        self._highest = float(as_priorities(state["highest"], ()))

    def metrics(self) -> dict[str, Any]:
        if not len(self):
            return super().metrics()
        priorities = self.priorities(evenly_spaced(self.store.start, self.store.end))
        found = {"priority": priorities, "priority_mean": float(priorities.mean())}
        return {**super().metrics(), **found, "priority_highest": self._highest}


def evenly_spaced(start: int, end: int) -> Array:
    """Few enough ids for a histogram that is cheap at any capacity."""
    return np.arange(start, end, -(-(end - start) // HISTOGRAM_SIZE))


@kernel
def _update(
    nodes: Array,
    levels: Array,
    raw: Array,
    ids: Array,
    values: Array,
    low: float,
    high: float,
    eps: float,
    alpha: float,
) -> float:
    """Give each id the priority ``clamp(value) + eps``, and return the highest. Overwrites ``values``."""
    slots, highest = np.empty(len(ids), np.int64), 0.0
    for i in range(len(ids)):
        slots[i] = ids[i] % len(raw)
        prefetch(address(raw) + 8 * slots[i])
        prefetch(address(nodes) + 8 * slots[i])
    for i in range(len(ids)):
        priority = (low if low >= high else min(max(values[i], low), high)) + eps
        raw[slots[i]] = priority
        highest = max(highest, priority)
        values[i] = min(priority**alpha, MAX_MASS)
    assign(nodes, levels, np.int64(SUM), slots, values)
    return highest
