"""Work that a run does every so many steps, and the run as that work sees it."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness import params
from harness.errors import HarnessError

if TYPE_CHECKING:  # `import harness` must stay light
    import numpy as np
    from numpy.typing import ArrayLike

    from harness.agents.base import Agent
    from harness.buffers import Buffer
    from harness.policy import Policy
    from harness.training.loop import Trainer


class Callback:
    """Called with the run every ``every`` steps. A subclass writes only the methods that it needs."""

    every = 1_000

    def start(self, run: Run) -> None:
        """Training is about to begin, or to go on after `restore`."""

    def __call__(self, run: Run) -> None:
        """The step count has reached or passed a multiple of ``every``."""

    def logged(self, run: Run, row: Mapping[str, float]) -> None:
        """Every number that was logged at ``run.step``, once all callbacks have had their turn."""

    def finish(self, run: Run) -> None:
        """The last step is done, and the last policy evaluated."""

    def close(self, run: Run) -> None:
        """The run has finished, failed or been interrupted."""

    def state(self) -> dict[str, Any]:
        """Arrays, and values that JSON can hold, for the checkpoint."""
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take back what `state` returned."""

    def _due(self, run: Run) -> bool:
        return self.every > 0 and run.step // self.every > run._handled // self.every


class Run:
    """One seed's run. ``metrics`` holds the latest value of every number that it has logged."""

    def __init__(self, trainer: Trainer, number: int) -> None:
        self._trainer, self._number, self._lane = trainer, number, trainer.lanes[number]
        self.metrics: dict[str, float] = {}
        self._row: dict[str, float] = {}  # logged at this step, and not yet written
        self._histograms: dict[str, np.ndarray] = {}
        self._handled = 0  # the step up to which callbacks have been called
        self._stopped: str | None = None  # why
        self._results: dict[str, Any] = {}  # for the summary
        self._notes: list[str] = []
        self._exact = True

    @property
    def step(self) -> int:
        """Offline updates and env steps so far."""
        return self._lane.position.step

    @property
    def config(self) -> dict[str, Any]:
        """Every key, as in ``config.yaml``."""
        return dict(params.plain(self._lane.config))

    @property
    def folder(self) -> Path:
        return Path(str(self._lane.config.run_dir))

    @property
    def buffer(self) -> Buffer:
        """The online buffer, or the dataset's in a run with no env. Sampling from it changes the run."""
        return next(iter(self._lane.parts.buffers.values()))

    @property
    def policy(self) -> Policy:
        """A copy of the greedy policy as it is now."""
        from harness import policy

        return policy.from_state(self._lane.config.agent, self._lane.parts.spec, self._weights())

    def log(
        self,
        values: Mapping[str, ArrayLike] | str | None = None,
        value: ArrayLike | None = None,
        /,
        **more: ArrayLike,
    ) -> None:
        """As ``log({"a": 1})``, ``log("a", 1)`` or ``log(a=1)``. An array is shown as a histogram."""
        import numpy as np

        given = {values: value} if isinstance(values, str) else values or {}
        for name, item in {**given, **more}.items():
            if name == "step" or not isinstance(name, str):
                raise HarnessError(f"{name!r} cannot name a metric. Use text such as 'mine/step'.")
            array = np.asarray(item)
            if array.dtype.kind not in "biuf":
                raise HarnessError(f"'{name}' cannot be logged: {item!r} is not a number or an array.")
            if array.ndim:
                self._histograms[name] = array[np.isfinite(array)].astype(np.float64)
            elif math.isfinite(number := item if type(item) is int else float(array)):
                self._row[name] = self.metrics[name] = number

    def stop(self, reason: str = "a callback stopped it") -> None:
        """End the run at this step. It is evaluated, saved and counted as finished."""
        self._stopped = self._stopped or str(reason)

    @property
    def _agent(self) -> Agent:
        return self._lane.parts.agent

    def _weights(self) -> dict[str, np.ndarray]:
        return self._trainer.weights(self._number)

    def _untimed(self) -> AbstractContextManager[None]:
        return self._trainer.stopwatch.paused()

    def _note(self, text: str, exact: bool = True) -> None:
        """Say once, in the log and in the summary, what a reader of this run's numbers must know."""
        self._exact &= exact
        if text not in self._notes:
            self._notes.append(text)
            logging.getLogger("harness").warning(text if exact else f"Not an exact resume. {text}")
