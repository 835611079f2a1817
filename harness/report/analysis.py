"""From groups of runs to the report's numbers and verdicts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.report import groups as grouping
from harness.report import stats
from harness.report.groups import Group
from harness.report.runs import Run, Series, finite
from harness.report.stats import Estimate

ALL = "all envs, normalised"
_UNKNOWN = Estimate()


@dataclass
class Row:
    """One group on one env, or on all of them. NaN stands for unknown."""

    group: Group
    env: str
    scores: np.ndarray
    started: int  # seeds, scored or not
    final: Estimate = _UNKNOWN
    improvement: Estimate = _UNKNOWN
    success: float = math.nan
    area: float = math.nan
    to_threshold: float = math.nan  # infinite unless most seeds get there
    reached: float = math.nan  # how many do
    speed: float = math.nan
    diagnostics: dict[str, float] = field(default_factory=dict)


@dataclass
class Verdict:
    group: Group
    baseline: Group
    envs: list[str]  # on which both have scores
    outcome: str  # "better", "worse", "no clear difference", "too few seeds" or "not comparable"
    improvement: Estimate = _UNKNOWN
    p_value: float = math.nan  # adjusted for the number of comparisons
    seeds_needed: int = 0


@dataclass
class Env:
    name: str
    tag: str  # the metric that its curves show
    threshold: float
    scale: tuple[float, float]  # the returns that normalise to 0 and 1
    referenced: bool  # whether those are reference scores, and not this report's extremes

    def normalise(self, returns: np.ndarray) -> np.ndarray:
        low, high = self.scale
        return (returns - low) / (high - low) if high != low else np.full_like(returns, 0.5)


@dataclass
class Analysis:
    runs: list[Run]
    groups: list[Group]
    envs: dict[str, Env]
    pooled: list[str]  # the envs behind the rows of ALL
    rows: dict[str, list[Row]]  # by env, with ALL first where there is one
    verdicts: dict[Group, Verdict]


def analyse(runs: list[Run], baseline: str | None) -> Analysis:
    groups = grouping.group(runs)
    bases = grouping.baselines(groups, baseline)
    groups.sort(key=lambda group: group in bases)
    names = sorted({env for group in groups for env in group.runs})
    envs = {name: _env(name, [run for group in groups for run in group.scored(name)]) for name in names}
    rows = {
        name: [_row(group, env, bases.get(group)) for group in groups if name in group.runs]
        for name, env in envs.items()
    }
    pooled = [name for name in names if sum(name in group.envs for group in groups) >= min(2, len(groups))]
    complete = [group for group in groups if set(pooled) <= set(group.envs)]
    if len(pooled) > 1 and complete:
        among = [envs[name] for name in pooled]
        rows = {ALL: [_pooled_row(group, among, bases.get(group)) for group in complete], **rows}
    return Analysis(runs, groups, envs, pooled if ALL in rows else [], rows, _verdicts(bases))


def _scores(group: Group, env: str) -> np.ndarray:
    return np.array([run.number("final_return") for run in group.scored(env)])


def _started(group: Group, env: str) -> int:
    return len({run.seed for run in group.runs[env]})


def _env(name: str, runs: Sequence[Run]) -> Env:
    def coverage(tag: str) -> int:
        return sum(len(run.metrics[tag].x) > 1 for run in runs if tag in run.metrics)

    tag = max("eval/return", "train/return", key=coverage)
    threshold = _median(run.number("reward_threshold") for run in runs)
    for run in runs:
        given = run.summary.get("reference_scores")
        if isinstance(given, list) and len(given) == 2 and finite(given[0]) < finite(given[1]):
            return Env(name, tag, threshold, (given[0], given[1]), True)
    # The curves count too: final returns alone would stretch a trifling gap over the whole scale.
    returns = [run.number("final_return") for run in runs] or [math.nan]
    seen = np.concatenate([returns, *(run.metrics[tag].y for run in runs if tag in run.metrics)])
    return Env(name, tag, threshold, (float(seen.min()), float(seen.max())), False)


def _median(values: Iterable[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return float(np.median(known)) if known else math.nan


def _level(series: Series) -> float:
    """The area under a curve over its length, which keeps the curve's unit."""
    if len(series.x) == 1:
        return float(series.y[0])
    return float(np.trapezoid(series.y, series.x) / (series.x[-1] - series.x[0]))


def _areas(group: Group, env: Env) -> np.ndarray:
    curves = [run.metrics[env.tag] for run in group.scored(env.name) if env.tag in run.metrics]
    return np.array([_level(curve) for curve in curves if len(curve.x) > 1])


def _row(group: Group, env: Env, base: Group | None) -> Row:
    runs = group.scored(env.name)
    row = Row(group, env.name, _scores(group, env.name), _started(group, env.name))
    if not runs:
        return row
    row.final = stats.iqm_interval([row.scores])
    row.speed = _median(run.number("steps_per_second") for run in runs)
    row.success = float(np.mean([run.number("final_success") for run in runs]))
    if base and base.scored(env.name):
        row.improvement = stats.improvement([row.scores], [_scores(base, env.name)])
    if len(areas := _areas(group, env)):
        row.area = float(stats.iqm(areas))
    curves = [run.metrics[env.tag] for run in runs if env.tag in run.metrics]
    if curves and not math.isnan(env.threshold):
        # Seeds that never get there stay in the median: leaving them out would reward an erratic method.
        firsts = [curve.x[curve.y >= env.threshold].min(initial=math.inf) for curve in curves]
        row.to_threshold, row.reached = _median(firsts), float(np.isfinite(firsts).sum())
    for tag in sorted({tag for run in runs for tag in run.metrics}):
        if tag.startswith(("buffer/", "dataset/")) or tag in ("train/loss", "train/q"):
            levels = [_level(run.metrics[tag]) for run in runs if tag in run.metrics]
            row.diagnostics[tag] = float(stats.iqm(np.array(levels)))
    return row


def _pooled_row(group: Group, envs: Sequence[Env], base: Group | None) -> Row:
    names = [env.name for env in envs]
    scores = [env.normalise(_scores(group, env.name)) for env in envs]
    row = Row(group, ALL, np.concatenate(scores), sum(_started(group, name) for name in names))
    row.final = stats.iqm_interval(scores)
    areas = [env.normalise(_areas(group, env)) for env in envs]
    if all(map(len, areas)):
        row.area = float(stats.pooled_iqm(areas))
    if base and set(names) <= set(base.envs):
        row.improvement = stats.improvement(*([_scores(g, name) for name in names] for g in (group, base)))
    return row


def _verdicts(bases: dict[Group, Group]) -> dict[Group, Verdict]:
    verdicts, seeds, p_values = {}, {}, {}
    for group, base in bases.items():
        shared = [env for env in group.envs if env in base.envs]
        verdict = verdicts[group] = Verdict(group, base, shared, "not comparable")
        if shared:
            ours, theirs = ([_scores(side, env) for env in shared] for side in (group, base))
            verdict.improvement = stats.improvement(ours, theirs)
            seeds[group] = [(len(x), len(y)) for x, y in zip(ours, theirs, strict=True)]
            p_values[group] = stats.p_value(ours, theirs)
    for group, p_value in zip(p_values, stats.holm(list(p_values.values())), strict=True):
        verdict = verdicts[group]
        verdict.p_value = p_value
        if p_value <= stats.ALPHA and min(map(min, seeds[group])) >= stats.MIN_SEEDS:
            verdict.outcome = "better" if verdict.improvement.value > 0.5 else "worse"
        elif stats.decisive(seeds[group], len(p_values)):
            verdict.outcome = "no clear difference"
        else:
            verdict.outcome = "too few seeds"
            verdict.seeds_needed = next(
                n for n in itertools.count(1) if stats.decisive([(n, n)] * len(verdict.envs), len(p_values))
            )
    return verdicts
