"""Replay buffers: one store, and parts that choose what to replay and what to keep. None needs torch."""

from __future__ import annotations

import numpy as np

from harness import params as _params
from harness.buffers.base import RingBuffer
from harness.buffers.index.draws import Draw
from harness.buffers.index.priorities import Priorities
from harness.buffers.index.sumtree import SumTree
from harness.buffers.joining import making as _making
from harness.buffers.joining import rules as _rules
from harness.buffers.part import Clock, Part
from harness.buffers.part import Scorer as _Scorer
from harness.buffers.protocol import Buffer
from harness.buffers.spec import Batch, Field, Selection, Spec, flatten, leaves
from harness.errors import Unsupported
from harness.params import Count, Fraction, NonNegative, Positive, Range
from harness.registry import BUFFERS

__all__ = [
    "Batch",
    "Buffer",
    "Clock",
    "Count",
    "Draw",
    "Field",
    "Fraction",
    "NonNegative",
    "Part",
    "Positive",
    "Priorities",
    "Range",
    "RingBuffer",
    "Selection",
    "Spec",
    "SumTree",
    "Unsupported",
    "flatten",
    "leaves",
    "make",
    "register",
]

register = BUFFERS.register


def make(name: str, spec: Spec, *, seed: int | np.random.SeedSequence = 0, **params: object) -> Buffer:
    """Build the buffer registered as ``name``, or several parts joined as ``"a+b"``.

    ``params`` are their keyword-only parameters. One that two parts take is given as ``ere={"eta": 0.99}``.
    ``scorer`` is a function from a batch to a dict of arrays, for parts that ask the learner for signals.
    """
    if not isinstance(seed, np.random.SeedSequence):
        seed = _params.convert(seed, _params.Natural, "seed")
    taken = any("scorer" in _params.parameters(cls) for cls in _rules.classes(name).values())
    scorer = None if taken else _params.convert(params.pop("scorer", None), _Scorer | None, "scorer")
    return _making.build(name, spec, seed, params, scorer)
