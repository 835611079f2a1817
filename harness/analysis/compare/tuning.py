"""Chooses each arm's setting, on seeds that no verdict uses.

First the arm's own keys are chosen for the whole suite, at each task's usual learning rate. Then the rate is
chosen for each task.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pydantic

from harness.analysis.compare.arms import RATE, Arm, Candidate
from harness.analysis.compare.blocks import BlockCache, check_alive
from harness.analysis.compare.plan import ArmOnTask, ComparisonPlan
from harness.analysis.report import scores
from harness.analysis.report.analysis import ALL, Sensitivity
from harness.analysis.report.runs import RunRecord
from harness.analysis.report.scores import RunScorer
from harness.analysis.report.text import as_number

_CLEAR_GAIN = 0.1  # in normalised score, over the next learning rate


class Trial(pydantic.BaseModel):
    """One candidate on one task."""

    task: str
    candidate: Candidate
    setting: dict[str, str]  # the values of the tuned keys
    areas: list[float | None]  # by seed. None is a failed run
    mean: float  # in which a failed run counts as it does in a verdict
    score: float  # the mean, normalised


class Tuning(pydantic.BaseModel):
    """What one arm tried. With a single candidate, nothing was run. A tie goes to the earlier trial."""

    trials: list[Trial] = []
    shipped: bool = pydantic.Field(default=False, exclude=True)

    def key_scores(self) -> dict[tuple[str, ...], float]:
        """The mean score over the tasks of each setting of the own keys, at the usual rates."""
        usual = [trial for trial in self.trials if trial.candidate.factor == 1]
        return {
            lines: float(np.mean([trial.score for trial in usual if trial.candidate.lines == lines]))
            for lines in dict.fromkeys(trial.candidate.lines for trial in usual)
        }

    @property
    def lines(self) -> tuple[str, ...]:
        """The winning setting of the own keys."""
        found = self.key_scores()
        return max(found, key=found.__getitem__, default=())

    def rates(self, task: str) -> list[Trial]:
        """The trials of that setting on a task, the best first."""
        lines = self.lines
        own = [trial for trial in self.trials if (trial.task, trial.candidate.lines) == (task, lines)]
        return sorted(own, key=lambda trial: -trial.score)

    def winner(self, task: str) -> Candidate:
        return self.rates(task)[0].candidate if self.trials else Candidate(1, ())

    def describe(self) -> str:
        """The winning own keys, and where the tuning comes from."""
        if not self.trials:
            return "not tuned"
        setting = self.rates(self.trials[0].task)[0].setting
        rate_tuned = any(trial.candidate.factor != 1 for trial in self.trials)
        keys = [f"{key}={text}" for key, text in setting.items() if key != RATE or not rate_tuned]
        return ", ".join([*keys, "tuned as shipped" if self.shipped else "tuned here"])

    def rows(self, arm: str) -> Iterator[dict[str, object]]:
        """Of tuning.csv."""
        for trial in self.trials:
            setting = " ".join(f"{key}={text}" for key, text in trial.setting.items())
            areas = " ".join("nan" if area is None else f"{area:.6g}" for area in trial.areas)
            row = {"arm": arm, "task": trial.task, "setting": setting, "mean": trial.mean}
            yield row | {"chosen": int(trial.candidate == self.winner(trial.task)), "areas": f"[{areas}]"}

    def sensitivities(self, group: int) -> Iterator[Sensitivity]:
        """The rate on each task, and each numeric own key over all of them."""
        tasks = list(dict.fromkeys(trial.task for trial in self.trials))
        for task in tasks:
            if len(rates := self.rates(task)) > 1:
                yield Sensitivity(RATE, task, group, {float(each.setting[RATE]): each.mean for each in rates})
        usual = [trial for trial in self.trials if trial.candidate.factor == 1]
        found = pd.Series([trial.score if tasks[1:] else trial.mean for trial in usual])
        for key in dict.fromkeys(line.partition("=")[0] for lines in self.key_scores() for line in lines):
            means = found.groupby(pd.Series([as_number(trial.setting[key]) for trial in usual])).mean()
            if len(means) > 1:
                yield Sensitivity(key, ALL if tasks[1:] else tasks[0], group, means.to_dict())

    def edge_warning(self, arm: str) -> Iterator[str]:
        tasks = []
        for task in dict.fromkeys(trial.task for trial in self.trials):
            best, *others = self.rates(task)
            factor, factors = best.candidate.factor, [trial.candidate.factor for trial in others]
            if factor != 1 and not min(factors) < factor < max(factors):
                tasks += [task] * (best.score > others[0].score + _CLEAR_GAIN)
        if tasks:
            yield (
                f"{arm} did clearly best at an end of the rates tried, on {', '.join(tasks)}. "
                "A larger --budget tries further."
            )


def _trials(cell: ArmOnTask, runs: Mapping[Candidate, list[RunRecord]]) -> Iterator[Trial]:
    finished = [run for own in runs.values() for run in own if not run.failed]
    scorer = RunScorer(finished, cell.task.scale)
    for candidate, own in runs.items():
        mean, score = (
            float(np.mean([*scorer.scores(own, "area", normalised).values()] or [0]))
            for normalised in (False, True)
        )
        yield Trial(
            task=cell.task.name,
            candidate=candidate,
            setting=cell.setting(candidate, list(runs)),
            areas=[None if run.failed else float(f"{scores.area(run):.6g}") for run in own],
            mean=mean,
            score=score,
        )


def tune(plan: ComparisonPlan, arms: Sequence[Arm], cache: BlockCache, out: Path) -> dict[Arm, Tuning]:
    found = dict.fromkeys(arms, Tuning())

    def run(what: str, wanted: Mapping[Arm, list[Candidate]], later: int) -> None:
        blocks = {
            (arm, cell): {each: cell.block(out, each, None) for each in candidates}
            for arm, candidates in wanted.items()
            for cell in plan.cells[arm].values()
        }
        stage = f"Tuning the {what} of {', '.join(arm.name for arm in wanted)}"
        cache.finish([block for row in blocks.values() for block in row.values()], stage, later)
        for arm in wanted:
            runs = {
                cell: {each: cache[block] for each, block in blocks[arm, cell].items()}
                for cell in plan.cells[arm].values()
            }
            check_alive(f"of {arm.name}", [r for row in runs.values() for own in row.values() for r in own])
            found[arm] = Tuning(trials=[trial for cell, row in runs.items() for trial in _trials(cell, row)])

    searches = {arm: plan.searches[arm] for arm in arms}
    usual = {arm: [Candidate(1, lines) for lines in search.settings] for arm, search in searches.items()}
    keys = {arm: candidates for arm, candidates in usual.items() if candidates[1:]}
    fresh_steps = plan.sizes[-1] * sum(map(plan.steps, plan.arms))
    rate_steps = sum(
        (search.size - len(keys.get(arm, ()))) * plan.seeds * plan.steps(arm)
        for arm, search in searches.items()
    )
    run("keys", keys, rate_steps + fresh_steps)
    run(
        "rates",
        {
            arm: usual[arm] + [Candidate(factor, found[arm].lines) for factor in search.factors[1:]]
            for arm, search in searches.items()
            if search.factors[1:]
        },
        fresh_steps,
    )
    return found
