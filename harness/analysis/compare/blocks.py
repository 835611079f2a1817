"""Gets the runs of blocks of seeds: from their folders if those are sound, and otherwise by training."""

from __future__ import annotations

import datetime
import math
import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console

from harness.analysis.compare.plan import SeedBlock
from harness.analysis.report import runs, scores
from harness.analysis.report.runs import RunRecord
from harness.errors import HarnessError
from harness.runs import fingerprint
from harness.runs.runner import Outcome, Runner

_LINE_EVERY = 15  # seconds between progress lines in a log
_MACHINE_FAULT = re.compile(r"disk is full|no memory left|: (OS|Memory|Permission)Error")  # not the arm's


class BlockCache:
    def __init__(self, runner: Runner, console: Console) -> None:
        self.runner, self.console = runner, console
        self.reused = 0  # runs
        self._runs: dict[Path, list[RunRecord]] = {}  # by the block's folder
        self._seconds, self._steps = 0.0, 0  # of the training so far

    def __getitem__(self, block: SeedBlock) -> list[RunRecord]:
        """The runs of a block that has been through `finish`. Each has finished or failed."""
        return self._runs[block.job.folder]

    def finish(self, blocks: Iterable[SeedBlock], stage: str, later: int) -> None:
        """Train the blocks that need it. At most ``later`` steps come after this stage."""
        new = {block.job: block for block in blocks if block.job.folder not in self._runs}
        waiting = [job for job, block in new.items() if not self._reuse(block)]
        if not waiting:
            return
        total, done = sum(len(new[job].seeds) for job in waiting), 0
        steps_left = sum(new[job].steps for job in waiting) + later
        clock = said = time.monotonic()
        with self.console.status(heading := f"{stage}: {total:,} runs") as status:
            if not self.console.is_terminal:
                self.console.print(heading)
            for job, outcome in self.runner.run(waiting):
                if changes := _discard_if_stale(new[job], found := _read(new[job])):
                    raise HarnessError(
                        f"Something was edited while compare ran: {' '.join(changes)} A verdict must not mix "
                        "two versions. Run the same command again: only what the edit affects will train."
                    )
                self._runs[job.folder] = _checked(found, outcome)
                done, steps_left, now = done + len(found), steps_left - new[job].steps, time.monotonic()
                self._seconds, self._steps = self._seconds + now - clock, self._steps + new[job].steps
                clock, left = now, datetime.timedelta(seconds=round(steps_left * self._seconds / self._steps))
                status.update(line := f"{stage}: {done:,} of {total:,} runs, at this pace up to {left} left")
                if not self.console.is_terminal and now - said > _LINE_EVERY:
                    self.console.print(line)
                    said = now

    def _reuse(self, block: SeedBlock) -> bool:
        found = _read(block)
        if _discard_if_stale(block, found) or any(run.status != "finished" for run in found):
            return False
        self._runs[block.job.folder] = _checked(found, {})
        self.reused += len(found)
        return True


def _read(block: SeedBlock) -> list[RunRecord]:
    return [runs.read(block.job.folder / f"seed-{seed}") for seed in block.seeds]


def _discard_if_stale(block: SeedBlock, found: list[RunRecord]) -> list[str]:
    """Remove runs whose inputs are not those that their folder is named for, and say what differs."""
    changes = [change for run in found for change in fingerprint.differences(run.summary, block.inputs)]
    if changes:
        shutil.rmtree(block.job.folder)
    return list(dict.fromkeys(changes))


def _checked(found: list[RunRecord], outcome: Outcome) -> list[RunRecord]:
    for run in found:
        if (run.status != "finished" and not run.failed) or _MACHINE_FAULT.search(run.reason):
            why = outcome.get("error") or f"{run.status}. {run.reason}"
            raise HarnessError(f"{run.path} did not finish: {why}\nRun the same command again to go on.")
        if not run.failed and math.isnan(scores.area(run)):
            raise HarnessError(f"{run.path} has lost its curve. Remove that folder, and run this again.")
    return found


def check_alive(what: str, found: list[RunRecord]) -> None:
    """An arm or a task with a bug needs mending, and not a verdict."""
    if all(run.failed for run in found):
        raise HarnessError(f"Every run {what} failed. {found[0].reason}\nSee {found[0].path / 'run.log'}.")
