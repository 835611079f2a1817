"""The run's buffers, seen as one source of batches: the online one, the dataset's, or a mix."""

from __future__ import annotations

import math
from typing import Any, Protocol, cast

import numpy as np

from harness.agents.base import Agent, draws_of
from harness.agents.blocks.draws import Episodes, Windows
from harness.buffers import Buffer
from harness.buffers.spec import Batch
from harness.config.schema import Config
from harness.spaces import tree_map

_WATCH_EVERY = 8  # updates between two looks at a batch's ages and weights


class WindowSource(Protocol):
    length: int

    def sample_sequences(self, n: int, progress: float) -> Batch: ...


class EpisodeSource(Protocol):
    def sample_episodes(self, n: int, progress: float) -> Batch: ...


def _columns(batch: Batch) -> dict[str, Any]:
    return {name: value for name in Batch.__slots__ if (value := getattr(batch, name)) is not None}


def _join(first: Batch, second: Batch) -> Batch:
    def join(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if first.mask is not None:  # episodes differ in length
            longest = max(a.shape[1], b.shape[1])
            a, b = (np.pad(x, [(0, 0), (0, longest - x.shape[1])] + [(0, 0)] * (x.ndim - 2)) for x in (a, b))
        return np.concatenate([a, b])

    return Batch(**tree_map(join, _columns(first), _columns(second)))


class Feed:
    def __init__(
        self, config: Config, agent: Agent, buffers: dict[str, Buffer], rng: np.random.Generator
    ) -> None:
        self.buffers = buffers  # "buffer" is the online one, and "dataset" the dataset's
        self._online, self._dataset = buffers.get("buffer"), buffers.get("dataset")
        self._agent, self._rng, self._size = agent, rng, config.train.batch_size
        self._share = config.dataset.share
        self._draws, self._count = draws_of(agent), self._size
        if isinstance(self._draws, Windows):
            self._count = max(1, self._size // cast(WindowSource, next(iter(buffers.values()))).length)
        elif isinstance(self._draws, Episodes):
            self._count = self._draws.count
        self._drawn: list[tuple[Buffer, np.ndarray]] = []  # each buffer that was asked, and the ids it gave
        self._rows: tuple[np.ndarray, ...] | None = None  # the steps of the episodes that were trained on
        self.watched = [0.0, 0.0, 0]  # sums of ages and of effective sample sizes, and their count

    def _draw(self, buffer: Buffer, n: int, progress: float) -> Batch:
        match self._draws:
            case Windows():
                return cast(WindowSource, buffer).sample_sequences(n, progress)
            case Episodes():
                return cast(EpisodeSource, buffer).sample_episodes(n, progress)
        return buffer.sample(n, progress)

    def sample(self, updates: int, steps: int, progress: float, offline_progress: float) -> Batch:
        count = self._count
        # Rounded cumulatively, so that the share also holds for batches of one episode.
        old = math.floor((updates + 1) * count * self._share) - math.floor(updates * count * self._share)
        old = 0 if self._dataset is None else old if steps else count
        asked = ((self._dataset, old, offline_progress), (self._online, count - old, progress))
        parts = [(each, self._draw(each, n, done)) for each, n, done in asked if n and each is not None]
        self._drawn = [(buffer, part.ids) for buffer, part in parts]
        batch = parts[0][1] if len(parts) == 1 else _join(parts[0][1], parts[1][1])
        if updates % _WATCH_EVERY == 0:
            self._watch(batch, steps)
        batch = self._agent.prepare(batch)
        whole = isinstance(self._draws, Episodes) and batch.mask is not None
        return self._fixed_size(batch) if whole else batch

    def _fixed_size(self, episodes: Batch) -> Batch:
        """``batch_size`` of the episodes' steps, evenly, so that every update is equal work."""
        real = np.nonzero(episodes.mask)
        chosen = np.resize(self._rng.permutation(len(real[0])), self._size)
        rows = self._rows = real[0][chosen], real[1][chosen]
        return Batch(**tree_map(lambda column: column[rows], _columns(episodes)) | {"mask": None})

    def feed_back(self, errors: np.ndarray) -> None:
        first = 0
        for buffer, ids in self._drawn:
            if self._rows is None:
                own = errors[first : first + len(ids)]
                buffer.update_priorities(ids, own if own.ndim == 1 else own[:, : ids.shape[1]])
            else:
                episode, step = self._rows
                mine = (first <= episode) & (episode < first + len(ids))
                buffer.update_priorities(ids[episode[mine] - first, step[mine]], errors[mine])
            first += len(ids)

    def _watch(self, batch: Batch, steps: int) -> None:
        buffer, ids = self._drawn[-1]
        weight = batch.weight.ravel() if batch.mask is None else batch.weight[batch.mask]
        if buffer is self._online:
            ids = ids if ids.ndim == 1 else ids[ids >= 0]
            self.watched[0] += steps - 1 - int(ids.sum()) / len(ids)
        self.watched[1] += float(weight.sum()) ** 2 / (float(weight @ weight) * len(weight) or 1.0)
        self.watched[2] += 1

    def metrics(self, updates: int, steps: int) -> dict[str, Any]:
        """Diagnostics since the last call."""
        row: dict[str, Any] = {}
        for name, buffer in self.buffers.items():
            if len(buffer):
                row |= {f"{name}/{key}": value for key, value in buffer.metrics().items()}
        collected = steps + (0 if self._dataset is None else len(self._dataset))
        row["buffer/replay_ratio"] = updates * self._size / collected
        age, ess, count = self.watched
        self.watched = [0.0, 0.0, 0]
        if steps and self._online is not None:
            row["buffer/fill"] = len(self._online) / self._online.capacity
            row |= {"buffer/sample_age": age / count} if count else {}
        return row | ({"buffer/ess": ess / count} if count else {})
