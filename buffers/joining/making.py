"""From a name and some keys to a buffer."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from harness import archive, params, spaces
from harness.buffers.base import RingBuffer
from harness.buffers.joining import keys, rules
from harness.buffers.joining.joined import Joined
from harness.buffers.part import Part, Scorer, connect, no_scorer, signals_of
from harness.buffers.spec import Batch, Spec
from harness.buffers.store import saving
from harness.errors import Unsupported


def build(
    name: str,
    spec: Spec,
    seed: int | np.random.SeedSequence,
    values: Mapping[str, Any],
    scorer: Scorer | None,
) -> Any:
    parts = rules.classes(name)
    buffer = construct(parts, spec, np.random.default_rng(seed), keys.route(parts, values, "buffer."))
    if signals_of(buffer) and scorer is None:
        raise no_scorer(f"buffer={name}", sorted(signals_of(buffer)))
    connect(buffer, scorer)
    if isinstance(buffer, RingBuffer):
        buffer.store.allocator.announce(buffer.store.capacity)
    return buffer


def construct(
    parts: Mapping[str, type], spec: Spec, rng: np.random.Generator, routed: Mapping[str, Mapping[str, Any]]
) -> Any:
    if len(parts) > 1:
        return Joined(spec, rng, parts, routed)
    ((name, cls),) = parts.items()
    return cls(spec, rng, **routed[name])


def open_saved(path: str | PathLike[str]) -> RingBuffer:
    """A uniform buffer with the file's own spec and all its transitions, whatever strategy wrote it."""
    with archive.Reader(Path(path), "buffer") as file:
        spec = saving.layout_of(file).spec
        size = max(file.meta["end"] - file.meta["start"], spec.num_envs)
        buffer = Part(spec, np.random.default_rng(0), capacity=size)
        buffer._read(file)
    return buffer


def resized(
    parts: Mapping[str, type], routed: Mapping[str, Mapping[str, Any]], **store: Any
) -> dict[str, dict[str, Any]]:
    """The parts' values, with other settings of the store for each that takes them."""
    return {
        name: {**own, **{k: v for k, v in store.items() if not name or k in params.parameters(parts[name])}}
        for name, own in routed.items()
    }


def rehearse(name: str, spec: Spec, values: Mapping[str, Any]) -> None:
    """Run a small twin past its capacity, so that parts that cannot work together say so now.

    Only a refusal counts. Any other fault may come of the twin's size or of its made-up steps.
    """
    parts = rules.classes(name)
    routed = keys.route(parts, values, "buffer.")
    envs, sized = spec.num_envs, resized(parts, routed, capacity=4 * spec.num_envs, storage="ram")
    try:
        twin = construct(parts, spec, np.random.default_rng(0), sized)
    except Exception:
        return

    def scorer(batch: Batch) -> dict[str, np.ndarray]:
        return dict.fromkeys(signals_of(twin), 1.0 + batch.ids % 3)

    connect(twin, scorer)
    try:
        for _ in range(6):
            twin.add(*made_up_step(spec))
            twin.update_priorities(twin.sample(2 * envs).ids, np.ones(2 * envs))
    except Unsupported as error:
        raise Unsupported(f"buffer={name} cannot work as it is written. {error}") from error
    except Exception:
        return


def made_up_step(spec: Spec) -> tuple[Any, ...]:
    """Legal arguments for ``add``."""
    envs, extras = spec.num_envs, {}

    def values(space: Any) -> Any:
        space = copy.deepcopy(space)
        space.seed(0)
        return spaces.tree_map(lambda part: np.stack([part] * envs), space.sample())

    for name, field in spec.fields.items():
        for each in (name, f"next_{name}") if field.successor else (name,):
            extras[each] = np.ones((envs, *field.shape), field.dtype)
    obs, never = values(spec.observation_space), np.zeros(envs, bool)
    return obs, values(spec.action_space), np.zeros(envs), obs, never, never, extras or None
