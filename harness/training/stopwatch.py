"""Time spent training, without start-up, compilation and evaluation."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator


class Stopwatch:
    def __init__(self, elapsed: float = 0.0) -> None:
        self._origin = time.perf_counter() - elapsed

    @property
    def elapsed(self) -> float:
        return max(time.perf_counter() - self._origin, 1e-9)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        elapsed = self.elapsed
        try:
            yield
        finally:
            self.set(elapsed)

    def set(self, elapsed: float) -> None:
        self._origin = time.perf_counter() - elapsed
