"""Turns a signal into a request to stop at the next step boundary."""

from __future__ import annotations

import signal
import threading
from typing import Any

from harness.envs.workers import STOP_SIGNALS


class Stopped(BaseException):
    pass


class Stop:
    """While entered, notes signals instead of dying. On leaving, passes the one it got on."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Stop:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def _note(self, number: int, _: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the save
        # Slurm's warning decides whether the job is requeued, so a later SIGTERM must not replace it.
        if self.signal is None or number not in (signal.SIGINT, signal.SIGTERM):
            self.signal = number

    def check(self) -> None:
        if self.signal is not None:
            raise Stopped

    def __exit__(self, failure: type | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self.signal is not None and failure is None:
            if self.signal == signal.SIGINT:
                raise KeyboardInterrupt
            if callable(handler := self._previous[self.signal]):
                handler(self.signal, None)  # submitit's requeues the job
            raise SystemExit(128 + self.signal)
