"""Buffers written for 0.1.0, whose names, attributes and parameters later releases also use."""

import numpy as np

from harness.buffers import RingBuffer, Selection, register


class Mine(RingBuffer):
    needs = "nothing"
    parts = 3

    def __init__(self, spec, rng, *, scorer: str = "age", factor: float = 0.5, eta: int = 2, **base):
        super().__init__(spec, rng, **base)
        self.scorer, self.factor, self.eta = scorer, factor, eta
        self.score, self.clock = np.zeros(self.capacity), 0
        self.window = self.sampler = self.remover = self.index = self.table = self.draw = "mine"

    def select(self, n, progress):
        assert self.window == self.sampler == self.remover == self.index == self.table == self.draw == "mine"
        assert self.scorer in ("age", "error")
        self.clock += 1
        ids = self.refine(self.uniform_ids(self.eta * n))[:n]
        return Selection(ids, self.transform(ids, self.factor))

    def refine(self, ids):
        return ids[np.argsort(-self.score[ids % self.capacity], kind="stable")]

    def transform(self, ids, power):
        return (1 + (ids + self.clock) % 3) ** -power

    def victims(self):
        raise AssertionError("A helper of the plugin's own was taken for a hook.")

    def added(self, ids):
        self.score[ids % self.capacity] = ids % 7

    def state(self):
        return {"score": self.score, "clock": self.clock}

    def restore(self, state):
        self.score[:], self.clock = state["score"], int(state["clock"])

    def metrics(self):
        return {"mine": float(self.clock)}


@register("laber")
class Laber(Mine):
    """Not the built-in of this name."""


@register("ere")
class Ere(Mine):
    """Nor is this."""
