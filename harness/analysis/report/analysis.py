"""Groups of runs, each with its baseline: what `report` and `compare` judge and show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from harness.analysis.report import groups as grouping
from harness.analysis.report.groups import Group
from harness.analysis.report.runs import RunRecord
from harness.analysis.report.scores import Measure, RunScorer, scorers
from harness.analysis.stats import Scores
from harness.errors import HarnessError

ALL = "all envs, normalised"


class Sensitivity(NamedTuple):
    """How a group's score on an env changes with one key."""

    key: str
    env: str
    group: int  # its place among the groups, which gives the line its colour
    scores: dict[float, float]  # by the key's value


@dataclass
class Analysis:
    runs: list[RunRecord]  # with those that fit no group
    groups: list[Group]
    baselines: dict[Group, Group]  # of each group that is to be judged
    scorers: dict[str, RunScorer]  # by env
    measure: Measure
    notes: list[str] = field(default_factory=list)  # warnings that the runs do not show
    # Runs whose number depended on their scores, by a rule that this analysis does not know.
    unfit: set[RunRecord] = field(default_factory=set)
    # From `compare` alone:
    sizes: Sequence[int] = ()  # the seeds at each interim analysis, and at the last one
    suite: str = ""  # a built-in one's name and version
    pairs: list[tuple[Group, Group]] = field(default_factory=list)  # to judge, beside `baselines`
    shipped: list[Group] = field(default_factory=list)  # those whose results came with the package
    tuning: str = ""  # how the settings were chosen
    sensitivities: list[Sensitivity] = field(default_factory=list)

    def scores(self, group: Group, env: str, normalised: bool = False) -> Scores:
        return self.scorers[env].scores(group.counted(env), self.measure, normalised)

    def tasks(self, group: Group, env: str, measure: Measure | None = None) -> list[Scores]:
        """The scores on an env, or for ALL the normalised scores on each pooled env."""
        return [
            self.scorers[name].scores(group.counted(name), measure or self.measure, normalised=env == ALL)
            for name in self.envs(env)
        ]

    def envs(self, env: str) -> list[str]:
        return self.pooled if env == ALL else [env]

    def measured(self, envs: Sequence[str]) -> list[str]:
        """Estimates are never pooled with measured returns, which come first."""
        return [env for env in envs if not self.scorers[env].estimated] or list(envs)

    @cached_property
    def shared(self) -> list[str]:
        """The envs that two groups ran."""
        ran = {env: sum(bool(self.scores(group, env)) for group in self.groups) for env in self.scorers}
        return self.measured([env for env, count in ran.items() if count >= min(2, len(self.groups))])

    @property
    def pooled(self) -> list[str]:
        """The envs behind ALL: the shared ones, if there are several."""
        return self.shared if len(self.shared) > 1 else []

    @cached_property
    def tables(self) -> dict[str, list[Group]]:
        """The groups on each env, after ALL with those that have a score on every pooled env."""
        complete = [group for group in self.groups if self.pooled and all(self.tasks(group, ALL))]
        by_env = {env: [group for group in self.groups if env in group.runs] for env in self.scorers}
        return {ALL: complete, **by_env} if complete else by_env

    def describe(self, env: str) -> str:
        """What the scores on an env, or on ALL, are."""
        return self.scorers[self.envs(env)[0]].describe(self.measure)


def analyse(
    runs: list[RunRecord], baseline: str | None, measure: Measure = "final", labels: Sequence[str] = ()
) -> Analysis:
    """Group any runs by their configs."""
    groups = grouping.group(runs)
    bases = grouping.baselines(groups, baseline)
    groups.sort(key=lambda group: (group in bases, group not in bases.values()))
    grouping.relabel(groups, labels)
    envs = scorers(groups, dict.fromkeys(sorted({env for group in groups for env in group.runs})))
    finished = [(group.scored(env), envs[env]) for group in groups for env in group.envs]
    if finished and not any(scorer.scores(own, measure) for own, scorer in finished):
        raise HarnessError(
            "--measure area needs curves, and no run has one. Train with a smaller eval.every, "
            "or use --measure final."
        )
    return Analysis(runs, groups, bases, envs, measure)
