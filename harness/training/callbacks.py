"""Work that a run does every so many steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.training.run import Row, Run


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
