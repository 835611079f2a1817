"""The buffer under test: building it for a setting that it accepts, feeding it, and reporting on it."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from harness import params, spaces
from harness.buffers import Batch
from harness.errors import Unsupported
from harness.kit.feed import LENGTHS, Feed, Setting
from harness.registry import BUFFERS


class CheckFailed(AssertionError):
    pass


class NotApplicable(Exception):
    pass


class Trial:
    """One buffer, and the feed that knows what went into it."""

    def __init__(self, buffer: Any, feed: Feed) -> None:
        self.buffer, self.feed = buffer, feed

    def add(self, steps: int = 1) -> None:
        for _ in range(steps):
            self.buffer.add(**self.feed.next())

    def fill(self, times: float = 1.0) -> None:
        """Add about this many times the capacity."""
        self.add(int(times * self.buffer.capacity) // self.feed.setting.num_envs + 1)

    def train(self, steps: int) -> list[Any]:
        """Add, sample and hand back errors as a training loop does. Returns all that was sampled."""
        seen = []
        for _ in range(steps):
            self.add()
            batch = self.buffer.sample(8, progress=0.5)
            seen.append(snapshot(batch))
            self.buffer.update_priorities(
                batch.ids, (batch.reward % 7 + self.feed.added % 5).astype(np.float32)
            )
        return seen

    def require(self, holds: Any, problem: str) -> None:
        if not holds:
            raise CheckFailed(
                f"{problem}\nSetting: {self.feed.setting}, capacity={self.buffer.capacity}, "
                f"after {self.feed.added} transition(s). An observation is [env, episode, step]."
            )

    def verify(self, batch: Batch, only: Collection[str] = ()) -> None:
        fault = self.feed.fault(batch, only)
        self.require(fault is None, str(fault))

    def require_same(self, ours: Sequence[Any], theirs: Sequence[Any], problem: str) -> None:
        """Fail on the first difference between two lists of snapshots."""
        for number, (first, second) in enumerate(zip(ours, theirs, strict=True)):
            for name in first.keys() | second.keys() if first != second else ():
                one, other = first.get(name), second.get(name)
                self.require(
                    one == other,
                    f"{problem} In batch {number}, {name} is {one!s:.120} against {other!s:.120}.",
                )


def snapshot(batch: Batch) -> dict[str, Any]:
    """A batch as plain lists, which nothing can change behind one's back."""
    names = ("ids", "weight", "obs", "action", "reward", "next_obs", "discount", "extras")
    return {
        name: spaces.tree_map(lambda array: np.asarray(array).tolist(), getattr(batch, name))
        for name in names
    }


class Subject:
    def __init__(self, buffer: str | type, values: Mapping[str, Any]) -> None:
        self.cls = BUFFERS.get(buffer) if isinstance(buffer, str) else buffer
        self.params = params.check(self.cls, values, "buffer.")
        # A buffer of windows needs episodes, and room, for whole ones.
        length = {**params.defaults(self.cls), **self.params}.get("length")
        self.length = length if isinstance(length, int) else 1

    def build(self, setting: Setting, capacity: int, seed: int = 0) -> Any:
        sized = {"capacity": capacity} if "capacity" in params.parameters(self.cls) else {}
        return self.cls(setting.spec(), np.random.default_rng(seed), **{**self.params, **sized})

    def trial(self, seed: int = 0, lengths: Sequence[int] = LENGTHS, rows: int = 11, **wanted: Any) -> Trial:
        """A small buffer with the first kinds of observation and action that it accepts."""
        refusals = []
        kinds = ["Box", "Dict", "Discrete"][: 2 if wanted.get("frame_stack") else 3]
        for observation, action in itertools.product(kinds, ("Discrete", "Box")):
            setting = Setting(observation, action)._replace(**wanted)
            try:
                buffer = self.build(setting, max(rows, self.length) * setting.num_envs, seed)
            except Unsupported as refusal:
                refusals.append(str(refusal))
            else:
                return Trial(buffer, Feed(setting, lengths))
        if not wanted:
            raise CheckFailed(f"It refuses every kind of space that the kit can feed it: {refusals[0]}")
        raise NotApplicable(f"it refuses this setting: {refusals[0]}")

    def needing(self, capability: str, **options: Any) -> Trial:
        trial = self.trial(**options)
        if capability not in trial.buffer.provides:
            raise NotApplicable(f"it does not provide {capability}")
        return trial
