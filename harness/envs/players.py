"""The engine that steps Gymnasium envs, in this process or in several.

These are plain envs in a list. Gymnasium's vector envs cost more a step, and their autoreset either emits
a step that is no transition or does not copy the last observation.
"""

from __future__ import annotations

import functools
import logging
import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.config.schema import Env
from harness.envs import layers
from harness.envs.make import exited
from harness.envs.player import CUT_BY_WRAPPERS, EVALUATION_SEEDS, Outcome, Player
from harness.envs.reading import Observations, number
from harness.envs.rows import Ended, Faults, Judging, Rows, Saved, View
from harness.envs.workers import Worker, portable
from harness.errors import HarnessError

log = logging.getLogger("harness")


class Players:
    """The envs of one process, in the rows from ``first`` on. Each draws its own episodes' seeds."""

    def __init__(
        self,
        config: Env,
        rows: Rows,
        seeds: Sequence[np.random.SeedSequence],
        judging: Judging | None,
        first: int = 0,
    ) -> None:
        self._config, self._rows, self._judging = config, rows, judging
        self._seeds = dict(enumerate(seeds, first))
        self._rngs = {row: np.random.default_rng(seed) for row, seed in self._seeds.items()}
        self._players: dict[int, Player] = {}
        self._observations = Observations(rows.observation_space, str(config.id))
        self._share = share = slice(first, first + len(seeds))
        views = zip(rows.before.arrays, rows.after.arrays, rows.now.arrays, strict=True)
        self._arrays = [(before[share], after[share], now[share]) for before, after, now in views]
        self._reward = rows.reward[share]

    def player(self, row: int) -> Player:
        """The row's env, made on first use so that a failure belongs to its run."""
        if row not in self._players:
            seed, judging = int(self._seeds[row].generate_state(1)[0]), self._judging
            self._players[row] = Player(self._config, seed, bool(judging), bool(judging and judging.render))
        return self._players[row]

    def start(self, row: int, seed: int | None) -> None:
        player = self.player(row)
        player.reset(int(self._rngs[row].integers(EVALUATION_SEEDS)) if seed is None else seed)
        self._show(player, self._rows.now, row)

    def _show(self, player: Player, view: View, row: int) -> None:
        self._observations.write(player.obs, view.parts, row)
        if view.mask is not None:
            view.mask[row] = player.mask

    def step(self, actions: np.ndarray) -> tuple[Ended, Faults]:
        rows, ended, faults = self._rows, Ended(), Faults()
        for before, _, now in self._arrays:
            before[...] = now
        live, write, parts, mask = (
            rows.live.tolist(),
            self._observations.write,
            rows.after.parts,
            rows.after.mask,
        )
        reward, terminated, truncated = rows.reward, rows.terminated, rows.truncated
        cap = self._judging.cap if self._judging else math.inf
        each = actions.tolist() if actions.ndim == 1 and actions.dtype.kind in "iu" else actions
        for row, player in self._players.items():
            if not live[row]:
                continue
            try:
                reward[row], terminated[row], truncated[row], over = player.step(each[row])
                write(player.obs, parts, row)
                if mask is not None:
                    mask[row] = player.mask
                if rows.info_names:
                    self._add_info(player.info, row)
                if over:
                    ended.append((row, player.outcome()))
                elif player.length >= cap:
                    truncated[row] = True
                    ended.append((row, _capped(player.outcome())))
            except (Exception, SystemExit) as error:
                faults.append((row, self._fault(error)))
        for _, after, now in self._arrays:
            now[...] = after
        if clip := self._config.reward_clip:
            np.minimum(np.maximum(self._reward, -clip), clip, out=self._reward)
        if ended:
            ended.sort()
            self._go_on(ended, faults)
        return ended, faults

    def _go_on(self, ended: Ended, faults: Faults) -> None:
        for row, _ in ended:
            try:
                if self._judging:
                    self._rows.live[row] = False
                else:
                    self.start(row, None)
            except (Exception, SystemExit) as error:
                faults.append((row, self._fault(error)))

    def _fault(self, error: Exception | SystemExit) -> Exception:
        return exited(self._config.id, error) if isinstance(error, SystemExit) else error

    def _add_info(self, info: Mapping[str, Any], row: int) -> None:
        for totals, name in zip(self._rows.info[row], self._rows.info_names, strict=True):
            given: Any = info
            for key in [name] if name in info else name.split("."):
                given = given.get(key) if isinstance(given, Mapping) else None
            if given is None:
                continue
            if (value := number(given)) is None:
                raise HarnessError(f"log.info names '{name}', which is not a number: {reprlib.repr(given)}.")
            if math.isfinite(value):
                totals[0] += value
                totals[1] += 1

    def snapshot(self, row: int) -> Saved:
        return self.player(row).snapshot(), self._rngs[row].bit_generator.state

    def restore(self, row: int, saved: Saved, unpickle: bool) -> bool:
        player, self._rngs[row].bit_generator.state = self.player(row), saved[1]
        if exact := player.restore(saved[0], unpickle):
            self._show(player, self._rows.now, row)
        else:
            self.start(row, None)
        return exact

    def statistics(self, row: int) -> layers.Statistics:
        return self.player(row).statistics()

    def set_statistics(self, row: int, arrays: layers.Statistics, frozen: bool) -> bool:
        return layers.set_statistics(self.player(row).env, arrays, frozen)

    def close(self) -> None:
        for player in self._players.values():
            try:
                player.close()
            except (Exception, SystemExit) as error:  # the results stand, and the others must close too
                log.warning(f"{self._config.id} failed to close: {error!r}")


def _capped(outcome: Outcome) -> Outcome:
    return outcome._replace(remarks=tuple(text for text in outcome.remarks if text != CUT_BY_WRAPPERS))


class _Served(Players):
    """A worker's envs. Actions and results pass through shared memory."""

    def advance(self) -> tuple[Ended, Faults]:
        ended, faults = self.step(self._rows.action)
        return ended, [(row, portable(error)) for row, error in faults]


class Workers:
    """``Players`` in forked processes, each with a share of the rows."""

    def __init__(self, config: Env, rows: Rows, seeds: Sequence[np.random.SeedSequence]) -> None:
        count, processes = len(seeds), min(config.workers, len(seeds))
        self._rows, self._workers = rows, list[Worker]()
        self._shares = [slice(count * i // processes, count * (i + 1) // processes) for i in range(processes)]
        for share in self._shares:
            build = functools.partial(_Served, config, rows, seeds[share], None, share.start)
            self._workers.append(Worker(build, self._workers))

    def step(self, actions: np.ndarray) -> tuple[Ended, Faults]:
        self._rows.action[...] = actions
        live, ended, faults = self._rows.live, Ended(), Faults()
        busy = [pair for pair in zip(self._workers, self._shares, strict=True) if live[pair[1]].any()]
        for worker, _ in busy:
            worker.send("advance")
        for worker, share in busy:
            try:
                theirs = worker.receive()
            except HarnessError as death:
                theirs = [], [(row, death) for row in range(share.start, share.stop) if live[row]]
            ended += theirs[0]
            faults += theirs[1]
        return ended, faults

    def _ask(self, method: str, row: int, *args: object) -> Any:
        worker = next(w for w, share in zip(self._workers, self._shares, strict=True) if row < share.stop)
        worker.send(method, row, *args)
        return worker.receive()

    start = functools.partialmethod(_ask, "start")
    snapshot = functools.partialmethod(_ask, "snapshot")
    restore = functools.partialmethod(_ask, "restore")
    statistics = functools.partialmethod(_ask, "statistics")
    set_statistics = functools.partialmethod(_ask, "set_statistics")

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
