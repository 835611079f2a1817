"""Time spent training, without start-up, compilation and evaluation."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

_RUNNING = contextlib.nullcontext()


class Stopwatch:
    def __init__(self) -> None:
        self._origin = time.perf_counter()
        self._done: set[str] = set()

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

    def unless_first(self, work: str) -> contextlib.AbstractContextManager[None]:
        """Pauses for the first piece of each kind of work, which loads its kernels."""
        if work in self._done:
            return _RUNNING
        self._done.add(work)
        return self.paused()

    def set(self, elapsed: float) -> None:
        self._origin = time.perf_counter() - elapsed
