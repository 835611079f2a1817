"""``comparison.json``: which runs `compare` judged, and how, so that `report` judges them alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic

from harness.analysis.report import outputs, runs
from harness.analysis.report.analysis import Analysis, Sensitivity
from harness.analysis.report.groups import Group
from harness.analysis.report.runs import Curve, RunRecord
from harness.analysis.report.scores import Measure, Scale, scorers
from harness.errors import HarnessError

FILE = "comparison.json"
_TAG = "eval/return"
_SUMMARY = ("steps", "updates", "cpu", "group", "versions")


class ShippedRuns(pydantic.BaseModel):
    """What the package keeps of one arm's runs on one task.

    CPU times are left out: arms are made on different days, and a machine's speed drifts.
    """

    config: dict[str, Any]  # by dotted key, with the first seed
    summary: dict[str, Any]  # what the runs have in common
    steps: list[int]  # of the evaluations
    returns: list[list[float] | None]  # by seed. None is a failed run

    @classmethod
    def of(cls, found: Sequence[RunRecord]) -> ShippedRuns:
        """Of runs with consecutive seeds, some of which finished."""
        finished = [run for run in found if not run.failed]
        return cls(
            config=found[0].config | {"run_dir": None},
            summary={key: finished[0].summary.get(key) for key in _SUMMARY},
            steps=finished[0].metrics[_TAG].x.tolist(),
            returns=[
                None if run.failed else [float(f"{y:.4g}") for y in run.metrics[_TAG].y] for run in found
            ],
        )

    def records(self, folder: Path) -> Iterator[RunRecord]:
        steps = np.array(self.steps, float)
        for seed, returns in enumerate(self.returns, self.config["seed"]):
            run = RunRecord(folder / f"seed-{seed}", "failed", config=self.config | {"seed": seed})
            if returns:
                run.status, run.summary = "finished", self.summary | {"final_return": returns[-1]}
                run.metrics = {_TAG: Curve(steps, np.array(returns))}
            yield run


class Comparison(pydantic.BaseModel):
    version: Literal[1, 2] = 2
    command: str
    sizes: list[int]  # the seeds at each analysis
    scales: dict[str, Scale | None]  # by task
    runs: dict[str, dict[str, list[str]]]  # by arm, the baseline first, and by task: folders of fresh seeds
    tuning: str
    sensitivities: list[Sensitivity]
    notes: list[str]
    # Since version 2:
    suite: str = ""  # a built-in one's name and version
    pairs: list[tuple[str, str]] = []  # arms that are judged against each other, beside the baseline
    shipped: dict[str, dict[str, ShippedRuns]] = {}  # copies, which a later release cannot change

    def analyse(self, read: Callable[[str], RunRecord], measure: Measure = "area") -> Analysis:
        named = {
            arm: Group(arm, {}, {task: list(map(read, folders)) for task, folders in tasks.items()})
            for arm, tasks in self.runs.items()
        }
        for arm, tasks in self.shipped.items():
            named[arm].runs = {
                task: [*own.records(Path("shipped", arm, task))] for task, own in tasks.items()
            }
        groups = list(named.values())
        return Analysis(
            [run for group in groups for found in group.runs.values() for run in found],
            groups,
            dict.fromkeys(groups[1:], groups[0]),
            scorers(groups, self.scales),
            measure,
            self.notes,
            sizes=self.sizes,
            suite=self.suite,
            pairs=[(named[one], named[other]) for one, other in self.pairs],
            shipped=[named[arm] for arm in self.shipped],
            tuning=self.tuning,
            sensitivities=self.sensitivities if measure == "area" else [],
        )


def load(folder: Path, measure: Measure) -> tuple[Analysis, str] | None:
    """The analysis and the command, if the folder has the results of `compare` or is their ``runs``."""
    folder = folder.resolve()
    folder = folder.parent if folder.name == "runs" and outputs.is_comparison(folder.parent) else folder
    if not (folder / FILE).is_file() or not outputs.is_comparison(folder):
        return None
    try:
        comparison = Comparison.model_validate_json((folder / FILE).read_bytes())
    except (OSError, pydantic.ValidationError) as error:
        raise HarnessError(
            f"{folder / FILE} is damaged, or from a newer release. Run compare again."
        ) from error
    root = folder.parents[1] if folder.parent.name == outputs.EARLIER else folder

    def read(name: str) -> RunRecord:
        run = runs.read(root / name)
        if not run.identified or not (run.status == "finished" or run.failed):
            raise HarnessError(f"{run.path} is not as compare left it: {run.reason} Run compare again.")
        return run

    return comparison.analyse(read, measure), comparison.command
