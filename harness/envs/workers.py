"""An object whose methods run in a subprocess."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from harness.envs.make import exited
from harness.errors import HarnessError

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
]


class Worker:
    def __init__(self, build: Callable[[], Any], siblings: list[Worker]) -> None:
        if "fork" not in multiprocessing.get_all_start_methods():
            raise HarnessError("env.workers needs a system that can fork. Use env.workers=0.")
        # Forked, since a spawned process lacks the plugins, and cannot start from a launcher's worker.
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        inherited = [self._pipe, *(other._pipe for other in siblings)]
        self._process = context.Process(target=_serve, args=(build, theirs, inherited), daemon=True)
        self._process.start()
        theirs.close()

    def send(self, method: str, *args: object) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead worker
            self._pipe.send((method, args))

    def receive(self) -> Any:
        try:
            failure, value = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(5)
            raise HarnessError(
                f"An env worker died with exit code {self._process.exitcode}. Try env.workers=0 to see why."
            ) from None
        if failure:
            raise failure
        return value

    def close(self) -> None:
        self._pipe.close()
        self._process.join(2)
        self._process.kill()


def portable(error: BaseException) -> Exception:
    """An error that can cross to another process. Not every one pickles, and no traceback does."""
    if isinstance(error, SystemExit):
        error = exited("The env", error)
    if isinstance(error, HarnessError):
        return HarnessError(str(error))
    return RuntimeError(f"{error!r} in an env worker:\n{''.join(traceback.format_exception(error))}")


def _serve(build: Callable[[], Any], pipe: Connection, inherited: list[Connection]) -> None:
    # Terminals and Slurm signal the whole group, but the parent needs its envs to save. A worker ends
    # when its pipe closes, so it must hold no copy of the other end.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for end in inherited:
        end.close()
    served = None
    with contextlib.suppress(EOFError, OSError):
        while True:
            method, args = pipe.recv()
            try:
                served = served or build()
                reply: tuple[Exception | None, object] = None, getattr(served, method)(*args)
            except (Exception, SystemExit) as error:
                reply = portable(error), None
            pipe.send(reply)
    if served:
        served.close()
