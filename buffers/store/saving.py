"""A buffer as a file: the store's rows as they lie in memory, oldest first, and the strategy's state."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness import archive
from harness.buffers.spec import Spec
from harness.buffers.store.kernels import SIDE_END, SIDE_START
from harness.buffers.store.layout import Layout
from harness.buffers.store.ring import Store, segments
from harness.errors import HarnessError

_STATE = "state/"


def write(path: Path, store: Store, meta: Mapping[str, Any], state: Mapping[str, Any], **more: Any) -> None:
    side_start, side_end = store.meta[SIDE_START : SIDE_END + 1].tolist()
    arrays: dict[str, Any] = {
        "rows": segments(store.rows, store.start - store.ghosts, store.end),
        "side": segments(store.side, side_start, side_end),
        "waiting": store.waiting,
        **more,
        **{_STATE + name: np.asarray(value) for name, value in state.items()},
    }
    counters = {"capacity": store.capacity, "start": store.start, "end": store.end, "side_start": side_start}
    plain = json.loads(json.dumps(meta, default=lambda array: array.tolist()))
    path.parent.mkdir(parents=True, exist_ok=True)
    archive.write(path, "buffer", {"spec": store.spec._to_json(), **counters, **plain}, arrays)


def layout_of(file: archive.Reader) -> Layout:
    """The file's layout, once its counters and array sizes are known to agree with it."""
    with file.parsing():
        layout = Layout(Spec._from_json(file.meta["spec"]))
        start, end, side_start = counters = [file.meta[key] for key in ("start", "end", "side_start")]
        envs = layout.spec.num_envs
        if not all(type(value) is int and 0 <= value < 2**60 for value in counters):
            raise ValueError(f"its counters are {start}, {end} and {side_start}")
        if start > end or start % envs or end % envs:
            raise ValueError(f"its ids run from {start} to {end}")
        if (
            file.shape("rows") != (end - start + (layout.stack - 1) * envs, layout.width)
            or file.shape("side")[1:] != (8 + layout.frame,)
            or file.shape("waiting") != (envs, layout.stack * layout.frame)
        ):
            raise ValueError("its arrays do not have the sizes that its spaces call for")
    return layout


def check(file: archive.Reader, store: Store, with_table: bool = False) -> None:
    """Refuse a file that this store cannot take, before anything is changed."""
    if "table" in file.meta and not with_table:
        raise HarnessError(
            f"{file.path} was saved by a buffer with a remover, which keeps single rows and not episodes. "
            "Only such a buffer can load it. For a dataset from its run, use: python -m harness collect RUN"
        )
    theirs, ours = layout_of(file).describe(), store.layout.describe()
    if theirs != ours:
        found = "; ".join([line for line in theirs if line not in ours] or theirs)
        wanted = "; ".join([line for line in ours if line not in theirs] or ours)
        raise HarnessError(
            f"{file.path} does not fit this buffer. The file has {found}. The buffer has {wanted}."
        )


def read(file: archive.Reader, store: Store) -> None:
    """Replace the store's contents with the newest rows of a checked file."""
    end, side_start = file.meta["end"], file.meta["side_start"]
    start = max(file.meta["start"], end - store.capacity)
    frames = file.shape("side")[0]
    store.reset(start, end, side_start)
    store.reserve(frames)
    file.read_into("rows", segments(store.rows, start - store.ghosts, end), start - file.meta["start"])
    file.read_into("side", segments(store.side, side_start, side_start + frames))
    file.read_into("waiting", [store.waiting])
    store.meta[SIDE_END] += frames


def read_state(file: archive.Reader) -> dict[str, np.ndarray]:
    return {name.removeprefix(_STATE): file.array(name) for name in file.names if name.startswith(_STATE)}
