"""Work that a run does every so many steps, and the run as that work sees it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from harness.compute.agents import export_state
from harness.errors import HarnessError
from harness.training.build import Parts
from harness.training.loop import Trainer

Row = dict[str, float | np.ndarray]  # an array is shown as a histogram


class Callback:
    """Called with the run every ``every`` steps. A subclass writes only the methods that it needs."""

    every = 1_000

    def start(self, run: Run) -> None:
        """Training is about to begin, or to go on after `restore`."""

    def __call__(self, run: Run) -> None:
        """The step count has passed a multiple of ``every``."""

    def logged(self, run: Run, row: Row) -> None:
        """Everything that was logged at ``run.step``, once all callbacks have had their turn."""

    def finish(self, run: Run) -> None:
        """The last step is done."""

    def state(self) -> dict[str, Any]:
        """Arrays, and values that JSON can hold, for the checkpoint."""
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take back what `state` returned."""

    def _due(self, run: Run) -> bool:
        return self.every > 0 and run.step // self.every > run._handled // self.every


class Run:
    def __init__(self, parts: Parts, trainer: Trainer, callbacks: list[Callback], notes: list[str]) -> None:
        self._parts, self._trainer, self._callbacks = parts, trainer, callbacks
        self._notes = notes  # why the run may differ from an unbroken one
        self._handled = 0  # the step up to which callbacks have been called
        self._row: Row = {}
        self._results: dict[str, Any] = {}  # for the summary

    @property
    def step(self) -> int:
        return self._trainer.step

    def log(self, values: Mapping[str, float | np.ndarray]) -> None:
        self._row |= values

    def _flush(self) -> None:
        """The periodic work of this step is done."""
        row, self._row, self._handled = self._row, {}, self.step
        for callback in self._callbacks if row else ():
            callback.logged(self, row)

    def _note(self, reason: str) -> None:
        logging.getLogger("harness").warning(f"Not an exact resume. {reason}")
        if reason not in self._notes:
            self._notes.append(reason)

    def _weights(self) -> dict[str, np.ndarray]:
        state = export_state(self._parts.agent)
        for key, array in state.items():
            if not np.isfinite(array).all():
                raise HarnessError(f"The agent's '{key}' holds NaN or infinity. Try a lower agent.lr.")
        return state

    def _summary(self) -> dict[str, Any]:
        trainer, backend = self._trainer, self._trainer.backend
        done = {"steps": trainer.steps, "updates": trainer.updates, "steps_per_second": trainer.speed()}
        how = {"compile": backend.compile, "uncompiled": sorted(backend.uncompiled)}
        return done | how | {"exact": not self._notes, "notes": self._notes} | self._results

    def _state(self) -> dict[str, Any]:
        state = self._trainer.state() | {"handled": self._handled}
        for callback in self._callbacks:
            state |= callback.state()
        return state

    def _restore(self, state: Mapping[str, Any]) -> None:
        if lost := self._trainer.restore(state):
            self._note(f"Env {lost} could not be restored at step {self.step}: its episode was cut.")
        self._handled = state["handled"]
        for callback in self._callbacks:
            callback.restore(state)


def train(run: Run, check: Callable[[], None]) -> None:
    """Take every step. ``check`` is called at each step boundary, and may raise to give up."""
    trainer, periods = run._trainer, [callback.every for callback in run._callbacks if callback.every]
    while trainer.step < trainer.end:
        for callback in run._callbacks:
            if callback._due(run):
                callback(run)
        run._flush()
        until = min(trainer.end, *((trainer.step // period + 1) * period for period in periods))
        while trainer.step < until:
            check()
            trainer.tick()
    # The last step's periodic work is left undone, so that an extended run is the same as a longer one.
