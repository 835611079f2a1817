"""The cost of each buffer operation: beside the peers, and at ten times the size."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from benchmarks import libraries
from benchmarks.measure import OURS, Bench, figure, microseconds, table, times

_PEERS = {
    "Stable-Baselines3": libraries.stable_baselines3,
    "cpprb": libraries.cpprb,
    "Tianshou": libraries.tianshou,
    "TorchRL": libraries.torchrl,
}
_PRIORITIZED = ("cpprb", "Tianshou", "TorchRL")
_ROWS = {  # the buffer, the operation, and the peers that have it
    "uniform add": ("uniform", "add", tuple(_PEERS)),
    "uniform sample": ("uniform", "sample", tuple(_PEERS)),
    "prioritized add": ("prioritized", "add", _PRIORITIZED),
    "prioritized sample + update": ("prioritized", "sample + update", _PRIORITIZED),
    "32 windows of 32 steps": ("sequential", "windows", ("TorchRL",)),
}
_UNMATCHED = {  # the buffer and the operation, where no peer has one like it
    "episodic sample": ("episodic", "sample"),
    "an episode of 1,000 steps": ("episodic", "episode"),
    "graph add": ("graph", "add"),
    "graph sample": ("graph", "sample"),
    "hindsight sample": ("hindsight", "sample"),
}
_PARTS = (
    "lap",
    "pser",
    "reaper",
    "relo",
    "ere",
    "combined",
    "laber",
    "attentive",
    "pal",
    "shift",
    "reservoir",
    "surprise",
    "coverage",
)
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
    for label, (kind, operation, listed) in _ROWS.items():
        peers = [name for name in listed if (name, kind) not in absent]
        trials = {name: (name, cost, builds[name], kind, size, operation) for name in (OURS, *peers)}
        costs = bench.medians(trials, _REPEAT)
        ratio = np.min([costs[name] for name in peers]) / costs[OURS]
        rows.append([label, *(figure(costs.get(name)) for name in builds), times(ratio)])
    bench.stop(*_PEERS)
    title = f"Buffers of {size:,} transitions of 17 + 6 floats, batch {libraries.BATCH}, µs a call"
    header = ["operation", *builds, "against the fastest"]
    table(title, header, rows, note)

    size //= 10
    trials = {
        kind: (OURS, cost, libraries.ours_on_breakout, kind, size, "sample") for kind in ("uniform", "graph")
    }
    costs = bench.medians(trials, _REPEAT)
    row = [*map(figure, costs.values()), times(costs["graph"] / costs["uniform"])]
    title = f"A sample of {libraries.BATCH} from {size:,} random steps of MinAtar Breakout, µs"
    table(title, ["uniform", "graph, with its backups", "ratio"], [row])


def growth(bench: Bench) -> None:
    sizes, rows = (10_000, 100_000) if bench.quick else (1_000_000, 10_000_000), []
    for label, (kind, operation, *_) in (_ROWS | _UNMATCHED).items():
        trials = {f"{size:,}": (OURS, cost, libraries.ours, kind, size, operation) for size in sizes}
        small, large = bench.medians(trials, _REPEAT).values()
        rows.append([label, figure(small), figure(large), times(large / small)])
    table("Growth with the transitions held, µs a call", ["operation", *trials, "ratio"], rows)


def parts(bench: Bench) -> None:
    sizes, rows = (10_000, 20_000) if bench.quick else (100_000, 1_000_000), []
    for kind, like, operation in (
        ("prioritized+ere", "prioritized", "sample + update"),
        ("reservoir", "uniform", "sample"),
    ):
        trials = {name: (OURS, cost, libraries.ours, name, sizes[1], operation) for name in (kind, like)}
        ours, theirs = bench.medians(trials, _REPEAT).values()
        rows.append(
            [f"`{kind}` against `{like}`, {operation}", figure(ours), figure(theirs), times(ours / theirs)]
        )
    table(f"Parts at {sizes[1]:,} transitions, µs a call", ["", "the first", "the second", "ratio"], rows)
    rows = []
    for kind in _PARTS:
        rows.append([f"`{kind}`"])
        for operation in ("add", "sample + update"):
            trials = {f"{size:,}": (OURS, cost, libraries.ours, kind, size, operation) for size in sizes}
            small, large = bench.medians(trials).values()
            rows[-1] += [figure(large), times(large / small)]
    growth = f"against {sizes[0]:,}"
    table(
        f"Each part at {sizes[1]:,} transitions, µs a call",
        ["part", "add", growth, "sample + update", growth],
        rows,
    )
