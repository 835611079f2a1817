"""The cost of each buffer operation: beside the peers, and at ten times the size."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from benchmarks import libraries
from benchmarks.measure import OURS, Bench, figure, judged, microseconds, table

_PEERS = {
    "Stable-Baselines3": libraries.stable_baselines3,
    "cpprb": libraries.cpprb,
    "Tianshou": libraries.tianshou,
    "TorchRL": libraries.torchrl,
}
_PRIORITIZED = ("cpprb", "Tianshou", "TorchRL")
_ROWS = {  # the buffer, the operation, the peers that have it, and the target
    "uniform add": ("uniform", "add", tuple(_PEERS), 1),
    "uniform sample": ("uniform", "sample", tuple(_PEERS), 2),
    "prioritized add": ("prioritized", "add", _PRIORITIZED, 4),
    "prioritized sample + update": ("prioritized", "sample + update", _PRIORITIZED, 3),
    "32 windows of 32 steps": ("sequential", "windows", ("TorchRL",), 8),
}
_UNMATCHED = {  # the buffer and the operation, where no peer has one like it
    "episodic sample": ("episodic", "sample"),
    "an episode of 1,000 steps": ("episodic", "episode"),
    "graph add": ("graph", "add"),
    "graph sample": ("graph", "sample"),
    "hindsight sample": ("hindsight", "sample"),
}
_SECONDS, _REPEAT = 0.05, 3

Build = Callable[[str, int], libraries.Operations]


@functools.lru_cache(2)  # the two sides of a comparison; more would hold gigabytes
def _filled(build: Build, kind: str, size: int) -> libraries.Operations:
    return build(kind, size)


def cost(build: Build, kind: str, size: int, operation: str) -> float:
    return microseconds(_filled(build, kind, size)[operation], _SECONDS)


def buffers(bench: Bench) -> None:
    size, rows = 10_000 if bench.quick else 1_000_000, []
    builds = {OURS: libraries.ours, **_PEERS}
    note = "The windows are measured against TorchRL's cached `SliceSampler` only."
    bench.start(builds)
    absent = (
        set() if bench.call("TorchRL", libraries.torchrl_has_priorities) else {("TorchRL", "prioritized")}
    )
    if absent:
        note += " TorchRL's prioritized sampler is left out: its extension does not load with this torch."
    for label, (kind, operation, listed, target) in _ROWS.items():
        peers = [name for name in listed if (name, kind) not in absent]
        trials = {name: (name, cost, builds[name], kind, size, operation) for name in (OURS, *peers)}
        costs = bench.medians(trials, _REPEAT)
        ratio = np.min([costs[name] for name in peers]) / costs[OURS]
        rows.append([label, *(figure(costs.get(name)) for name in builds), *judged(ratio, target, "x")])
    bench.stop(*_PEERS)
    title = f"Buffers of {size:,} transitions of 17 + 6 floats, batch {libraries.BATCH}, µs a call"
    header = ["operation", *builds, "against the fastest", "target", "met"]
    table(title, header, rows, note)

    size //= 10
    trials = {
        kind: (OURS, cost, libraries.ours_on_breakout, kind, size, "sample") for kind in ("uniform", "graph")
    }
    costs = bench.medians(trials, _REPEAT)
    row = [*map(figure, costs.values()), *judged(costs["graph"] / costs["uniform"], 3, "x", most=True)]
    title = f"A sample of {libraries.BATCH} from {size:,} random steps of MinAtar Breakout, µs"
    table(title, ["uniform", "graph, with its backups", "ratio", "target", "met"], [row])


def growth(bench: Bench) -> None:
    sizes, rows = (10_000, 100_000) if bench.quick else (1_000_000, 10_000_000), []
    for label, (kind, operation, *_) in (_ROWS | _UNMATCHED).items():
        trials = {f"{size:,}": (OURS, cost, libraries.ours, kind, size, operation) for size in sizes}
        small, large = bench.medians(trials, _REPEAT).values()
        rows.append([label, figure(small), figure(large), *judged(large / small, 2, "x", most=True)])
    table(
        "Growth with the transitions held, µs a call", ["operation", *trials, "ratio", "target", "met"], rows
    )
