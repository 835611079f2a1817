"""The envs of one run or of several, stepped together."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from harness import spaces
from harness.config.schema import Env
from harness.envs import layers
from harness.envs.make import no_exit
from harness.envs.native import Model, Native, native_model
from harness.envs.players import Players, Workers
from harness.envs.reading import Observations
from harness.envs.rows import Ended, Engine, Faults, Judging, Rows, Saved
from harness.errors import HarnessError

log = logging.getLogger("harness")


class EnvGroup:
    """``env.num`` rows for each seed, run after run. A run's episodes depend on its own seed alone.

    After ``step``, the transitions are ``before``, ``reward``, ``after`` and the flags. ``now`` is
    what to act
    on next, and differs from ``after`` where an episode ended. These arrays are written in place.

    A run whose env fails is retired, and its error is put in ``faults``. With one seed that is not in a
    list, the error is raised.
    """

    def __init__(
        self,
        config: Env,
        observation_space: Space,
        action_space: Space,
        seeds: np.random.SeedSequence | Sequence[np.random.SeedSequence],
        info: Sequence[str] = (),
        judging: Judging | None = None,
        model: Model | None = None,
    ) -> None:
        self._config, self._alone = config, isinstance(seeds, np.random.SeedSequence)
        runs = [seeds] if isinstance(seeds, np.random.SeedSequence) else seeds
        each = [child for seed in runs for child in seed.spawn(config.num)]
        self._runs, self._rows = len(runs), Rows(config, observation_space, action_space, len(each), info)
        rows = self._rows
        self.before, self.after, self.now = rows.before, rows.after, rows.now
        self.reward, self.terminated, self.truncated = rows.reward, rows.terminated, rows.truncated
        self.faults: dict[int, Exception] = {}
        self._unseen: set[str] | None = None  # the names in `info` that no log row has had
        model = model or native_model(config, info)
        self.engine = "native" if model else "gymnasium"
        self._checks = None if model else Observations(observation_space, str(config.id))
        self._engine: Engine
        if model:
            self._engine = Native(model, config, rows, each, judging)
        elif config.workers:
            self._engine = Workers(config, rows, each)
        else:
            self._engine = Players(config, rows, each, judging)

    def _rows_of(self, run: int) -> range:
        return range(run * self._config.num, (run + 1) * self._config.num)

    def reset(self, run: int | None = None) -> None:
        """Start one run's envs, or all."""
        for each in range(self._runs) if run is None else [run]:
            with self._starting(self._rows_of(each)):
                for row in self._rows_of(each):
                    self._engine.start(row, None)

    def start(self, row: int, seed: int) -> None:
        """Have one env play the episode with this seed."""
        with self._starting(range(row, row + 1)):
            self._engine.start(row, seed)

    @contextlib.contextmanager
    def _starting(self, rows: range) -> Iterator[None]:
        with self._guarded(rows[0]):
            yield
            self._rows.live[rows.start : rows.stop] = True
            if self._checks:
                parts = [part[rows.start : rows.stop] for part in self.now.parts]
                for fault in self._checks.faults(parts).values():
                    raise fault

    @contextlib.contextmanager
    def _guarded(self, row: int) -> Iterator[None]:
        try:
            with no_exit(self._config.id):
                yield
        except Exception as error:
            self._fail([(row, error)])

    def step(self, actions: np.ndarray) -> Ended:
        """Returns the episodes that ended, each with its row."""
        ended, faults = self._engine.step(actions)
        if checks := self._checks:
            if bad := checks.faults(self.after.parts):
                faults += bad.items()
            if ended:
                faults += checks.faults(self.now.parts).items()
        if not faults:
            return ended
        self._fail([(row, _blame(error, actions[row])) for row, error in faults])
        failed = {row // self._config.num for row, _ in faults}
        return [pair for pair in ended if pair[0] // self._config.num not in failed]

    def _fail(self, faults: Faults) -> None:
        for row, error in faults:
            if self._alone:
                raise error
            self.faults.setdefault(row // self._config.num, error)
            self.retire(row // self._config.num)

    def retire(self, run: int) -> None:
        """Stop stepping a run's envs, until they are reset or restored."""
        rows = self._rows_of(run)
        share = slice(rows.start, rows.stop)
        for array in (self._rows.live, self.reward, self.terminated, self.truncated):
            array[share] = 0
        for view in (self.before, self.after, self.now):
            view.clear(share)

    def snapshot(self, run: int = 0) -> list[Saved]:
        saved = [self._engine.snapshot(row) for row in self._rows_of(run)]
        for row, (episode, _) in zip(self._rows_of(run), saved, strict=True):
            episode["info"] = dict(zip(self._rows.info_names, self._rows.info[row].tolist(), strict=True))
        return saved

    def restore(self, saved: list[Saved], run: int = 0, changed: bool = False) -> list[int]:
        """Returns the run's envs that could not be restored, and have started a new episode.

        With ``changed``, the env's code is not what it was, so its pickles would bring the old one back.
        """
        lost = []
        with self._starting(self._rows_of(run)):
            for env, (row, each) in enumerate(zip(self._rows_of(run), saved, strict=True)):
                if not self._engine.restore(row, each, not changed):
                    lost.append(env)
                for totals, name in zip(self._rows.info[row], self._rows.info_names, strict=True):
                    totals[:] = each[0].get("info", {}).get(name, 0)
        return lost

    def info_means(self, run: int = 0) -> dict[str, float]:
        """The mean of each number that ``info`` names, over the steps that gave it since the last call."""
        rows = self._rows_of(run)
        totals = self._rows.info[rows.start : rows.stop]
        sums = zip(self._rows.info_names, totals.sum(0).tolist(), strict=True)
        means = {name: total / count for name, (total, count) in sums if count}
        totals[...] = 0
        self._unseen = (set(self._rows.info_names) if self._unseen is None else self._unseen) - set(means)
        return {f"info/{name}": mean for name, mean in means.items()}

    def statistics(self, run: int = 0) -> dict[str, np.ndarray]:
        """What the run's wrappers have learnt of its observations. A policy is whole only with these."""
        first, *others = self._rows_of(run)
        if not (found := self._engine.statistics(first)) or not others:
            return dict(found)
        return layers.pooled([found, *map(self._engine.statistics, others)])

    def set_statistics(self, run: int, arrays: layers.Statistics, frozen: bool = False) -> bool:
        """Call it before ``reset``. False if a wrapper needs statistics that are not there."""
        with self._guarded(self._rows_of(run)[0]):
            return all([self._engine.set_statistics(row, arrays, frozen) for row in self._rows_of(run)])
        return True

    def first_env(self) -> Any:
        """The Gymnasium env of row 0, for rendering."""
        assert isinstance(self._engine, Players)
        return self._engine.player(0).env

    def close(self) -> None:
        for name in sorted(self._unseen or ()):
            log.warning(f"log.info names '{name}', but no step of {self._config.id} gave it.")
        self._engine.close()


def _blame(error: Exception, action: np.ndarray) -> Exception:
    """An env that is given NaN is not at fault for what follows."""
    if np.isfinite(action).all():
        return error
    return HarnessError(f"The agent chose the action {action}. It has diverged: try a lower agent.lr.")


class RandomActions:
    """Uniform legal actions, shaped like the ones that they replace."""

    def __init__(self, space: Any, rng: np.random.Generator) -> None:
        self.space, self.rng = space, rng
        self._all = (
            spaces.DiscreteActions(space, "Exploring").table if isinstance(space, spaces.DISCRETE) else None
        )
        self._bounded = self._all is None and space.is_bounded()

    def __call__(self, like: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if self._all is not None:
            scores = 1 + self.rng.random((len(like), len(self._all)))
            return self._all[(scores if mask is None else scores * mask).argmax(1)]
        if not self._bounded:
            return like  # there is no uniform draw from an unbounded space
        if like.dtype.kind != "f":
            return self.rng.integers(self.space.low, self.space.high, like.shape, like.dtype, endpoint=True)
        return self.rng.uniform(self.space.low, self.space.high, like.shape).astype(like.dtype)
