"""Workers on one core, interleaved trials, and Markdown tables."""

from __future__ import annotations

import importlib
import math
import multiprocessing
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OURS = "replay-harness"
_MODULES = {
    "Stable-Baselines3": "stable_baselines3",
    "SBX": "sbx",
    "JAX": "rejax",
    "cpprb": "cpprb",
    "Tianshou": "tianshou.data",
    "TorchRL": "torchrl.data",
}


def pin() -> None:
    """Keep this process, and any that it starts, on the last core. Only Linux can."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def _start(library: str, log: Path) -> None:
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    # Imports are slow and not timed, so they may use every core.
    importlib.import_module(_MODULES.get(library, "harness.buffers"))
    pin()


@dataclass
class Bench:
    """Runs one function at a time, each library's in a process that lives as long as it is needed."""

    scratch: Path
    quick: bool
    rounds: int
    failed: bool = False
    _workers: dict[str, ProcessPoolExecutor] = field(default_factory=dict)

    def start(self, libraries: Iterable[str]) -> None:
        new = [library for library in libraries if library not in self._workers]
        for library in new:
            context, log = multiprocessing.get_context("spawn"), self.scratch / f"{library}.log"
            self._workers[library] = ProcessPoolExecutor(1, context, _start, (library, log))
        for ready in [self._workers[library].submit(int) for library in new]:
            ready.exception()  # a worker that cannot start is reported by its first call

    def call(self, library: str, function: Callable[..., Any], *args: Any) -> Any:
        """The function's result. A failure is printed and gives NaN, so that the other rows still run."""
        self.start([library])
        try:
            return self._workers[library].submit(function, *args).result()
        except Exception:
            output = (self.scratch / f"{library}.log").read_text(errors="replace")[-1000:]
            print(f"{library} failed.\n{output}\n{traceback.format_exc()}", file=sys.stderr)
            self.failed = True
            return math.nan

    def medians(self, trials: Mapping[str, tuple[Any, ...]], repeat: int = 1) -> dict[str, float]:
        """Take turns at the trials, each the arguments of a ``call``, so that drift hits all alike."""
        self.start(trial[0] for trial in trials.values())
        results: dict[str, list[float]] = {name: [] for name in trials}
        for _ in range(self.rounds * repeat):
            for name, trial in trials.items():
                if not any(map(math.isnan, results[name])):
                    results[name].append(self.call(*trial))
        return {
            name: math.nan if math.isnan(values[-1]) else statistics.median(values)
            for name, values in results.items()
        }

    def stop(self, *libraries: str) -> None:
        """End these workers, or all of them."""
        for library in libraries or list(self._workers):
            if worker := self._workers.pop(library, None):
                worker.shutdown()


def microseconds(operation: Callable[[], object], seconds: float) -> float:
    """The mean time of a call, after a few that refill the processor's caches."""
    for _ in range(10):
        operation()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        for _ in range(20):
            operation()
        calls += 20
    return 1e6 * elapsed / calls


def figure(value: float | None) -> str:
    if value is None:
        return ""
    if math.isnan(value):
        return "failed"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def times(ratio: float) -> str:
    return "" if math.isnan(ratio) else f"{ratio:.2f}x"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> None:
    lines = [header, ["---"] * len(header), *rows]
    body = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    print(f"\n## {title}\n\n{body}" + (f"\n\n{note}" if note else ""), flush=True)
