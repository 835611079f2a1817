"""A run's random streams."""

from __future__ import annotations

import numpy as np
import torch

from harness.config.schema import Config
from harness.envs.randomness import GlobalRandom

# A stream's place in this list decides its numbers, so new ones go at the end.
_STREAMS = ("envs", "weights", "act", "update", "loop", "buffer", "dataset", "annotate", "global", "signals")


def stream(config: Config, name: str) -> np.random.SeedSequence:
    """Every random stream derives from the one seed, so neighbouring seeds share nothing."""
    return np.random.SeedSequence(config.seed, spawn_key=(_STREAMS.index(name),))


def stream_seed(config: Config, name: str) -> int:
    return int(stream(config, name).generate_state(1)[0])


class OwnGlobals:
    """While entered, the global generators of Python, NumPy and torch are one run's own."""

    def __init__(self, config: Config) -> None:
        seed = stream_seed(config, "global")
        self.without_torch = GlobalRandom(seed)  # several times cheaper to enter
        self._other = torch.Generator().manual_seed(seed).get_state()

    def _swap(self) -> None:
        self._other, wanted = torch.get_rng_state(), self._other
        torch.set_rng_state(wanted)

    def __enter__(self) -> None:
        self.without_torch.__enter__()
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()
        self.without_torch.__exit__(None, None, None)
