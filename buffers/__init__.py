"""Replay buffers: one store, and strategies that choose what to replay from it. Nothing here needs torch."""

from __future__ import annotations

import numpy as np

from harness import params as _params
from harness.buffers.base import RingBuffer
from harness.buffers.index.sumtree import SumTree
from harness.buffers.protocol import Buffer
from harness.buffers.spec import Batch, Field, Selection, Spec
from harness.errors import Unsupported
from harness.registry import BUFFERS

__all__ = [
    "Batch",
    "Buffer",
    "Field",
    "RingBuffer",
    "Selection",
    "Spec",
    "SumTree",
    "Unsupported",
    "make",
    "register",
]

register = BUFFERS.register


def make(name: str, spec: Spec, *, seed: int | np.random.SeedSequence = 0, **params: object) -> Buffer:
    """Build the buffer registered as ``name``. ``params`` are its keyword-only parameters."""
    cls = BUFFERS.get(name)
    if not isinstance(seed, np.random.SeedSequence):
        seed = _params.convert(seed, _params.Natural, "seed")
    buffer = cls(spec, np.random.default_rng(seed), **_params.check(cls, params, "buffer."))
    if isinstance(buffer, RingBuffer):
        buffer.store.allocator.announce(buffer.store.capacity)
    return buffer
