"""Whether each group is better than its baseline. The test itself is `stats.sequential_test`."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from harness.analysis import stats
from harness.analysis.report import text
from harness.analysis.report.analysis import Analysis
from harness.analysis.report.groups import Group
from harness.analysis.report.scores import median
from harness.analysis.stats import Interval, Scores

STEPS_TOLERANCE = 1.02  # copies of an env overshoot a budget by a few steps
UPDATES_TOLERANCE = 1.1
_SIGNS = {1: "better", -1: "worse"}


@dataclass
class Verdict:
    group: Group
    baseline: Group
    envs: list[str]  # on which both have scores
    outcome: str  # "better", "worse", or why it is neither
    reason: str = ""  # if no test was possible
    difference: Interval = stats.UNKNOWN
    normalised: bool = False  # whether the difference is of normalised scores, or of returns
    p_value: float = math.nan  # adjusted
    seeds: int = 0
    by_env: dict[str, Verdict] = field(default_factory=dict)

    def ratio(self, name: str) -> float:
        """How many times its baseline's `budget`, `seconds` or `updates` the group has, over their envs."""
        ours, theirs = (
            sum(spent(side, env, name) for env in self.envs) for side in (self.group, self.baseline)
        )
        return ours / theirs if theirs else math.nan

    @property
    def shown_difference(self) -> str:
        return text.difference(self.difference, self.normalised)

    @property
    def shown_time(self) -> str:
        """CPU times compare only on one machine, and where equally many seeds shared each process."""
        runs = [run for side in (self.group, self.baseline) for env in self.envs for run in side.scored(env)]
        machines = {str(run.summary.get("cpu")) for run in runs}
        alike = len(machines) == 1 and self.ratio("seeds_in_process") == 1
        ratio = self.ratio("seconds") if alike else math.nan
        return text.BLANK if math.isnan(ratio) else f"{ratio:.1f}x"


def spent(group: Group, env: str, name: str) -> float:
    return median(getattr(run, name) for run in group.scored(env))


def _unequal(one: Group, other: Group, env: str) -> bool:
    ours, theirs = (spent(group, env, "budget") for group in (one, other))
    if ours == theirs == 0:  # offline
        ours, theirs = (spent(group, env, "updates") for group in (one, other))
    return ours > STEPS_TOLERANCE * theirs or theirs > STEPS_TOLERANCE * ours


def judge(analysis: Analysis) -> list[Verdict]:
    """Each group against its baseline, and then the other pairs."""
    found = [_admit(analysis, *pair) for pair in (*analysis.baselines.items(), *analysis.pairs)]
    tests = sum(not verdict.reason for verdict in found)
    return [verdict if verdict.reason else _decide(analysis, verdict, tests) for verdict in found]


def _admit(analysis: Analysis, group: Group, base: Group) -> Verdict:
    """The envs on which the two can be compared, or the reason why there are none."""
    shared = analysis.measured(
        [env for env in analysis.scorers if analysis.scores(group, env) and analysis.scores(base, env)]
    )
    if not shared:
        return Verdict(group, base, [], "not comparable", "there is no env on which both have a score")
    envs = [env for env in shared if analysis.unfit.isdisjoint(group.runs[env] + base.runs[env])]
    if not envs:
        return Verdict(group, base, [], "not comparable", "compare made these runs, and has their verdict")
    if any(_unequal(group, base, env) for env in envs):
        reason = "one trained for longer. Run both with the same steps and offline_updates"
        return Verdict(group, base, envs, "unequal budgets", reason)
    return Verdict(group, base, envs, "")


def _test(analysis: Analysis, scores: list[dict[str, Scores]], comparisons: int) -> stats.Differences:
    """Test a group's normalised scores on each env against its baseline's, which follow them."""
    ours, theirs = scores
    # With seeds that stop early, a collapse that has not shown yet is likely, and may span the whole scale.
    priors = {
        env: 1.0 if analysis.sizes[1:] else float(np.ptp([*ours[env].values(), *theirs[env].values()])) / 2
        for env in ours
    }
    return stats.sequential_test(ours, theirs, priors, comparisons, analysis.sizes)


def _decide(analysis: Analysis, admitted: Verdict, comparisons: int) -> Verdict:
    sides, envs = (admitted.group, admitted.baseline), admitted.envs
    scores = [{env: analysis.scores(side, env, normalised=True) for env in envs} for side in sides]
    tests = [_test(analysis, scores, comparisons)]
    if any(len(side.seeds(env)) > len(analysis.scores(side, env)) for side in sides for env in envs):
        # Which seeds are missing may depend on how they were doing, so a claim must hold both when the
        # group's are the lowest and the baseline's the highest, and the other way round.
        seen = {env: [*scores[0][env].values(), *scores[1][env].values()] for env in envs}
        for extremes in ((min, max), (max, min)):
            filled: list[dict[str, Scores]] = [
                {
                    env: {seed: own[env].get(seed, extreme(seen[env])) for seed in side.seeds(env)}
                    for env in envs
                }
                for side, own, extreme in zip(sides, scores, extremes, strict=True)
            ]
            tests.append(_test(analysis, filled, comparisons))

    def verdict(on: list[str], found: list[stats.Difference], shares: int) -> Verdict:
        normalised = len(on) > 1 or bool(analysis.sizes)
        unit = 1 if normalised else analysis.scorers[on[0]].width
        difference = Interval(
            *(float(f"{unit * end:.12g}") for end in found[0].interval)
        )  # 150, not 149.99...
        if not analysis.sizes[1:] and not stats.enough_seeds(
            [(len(scores[0][env]), len(scores[1][env])) for env in on], shares
        ):
            needed = next(n for n in itertools.count(1) if stats.enough_seeds([(n, n)] * len(on), shares))
            reason = f"a verdict needs at least {needed} seeds of each, and 10 are better"
            return Verdict(
                *sides,
                on,
                "too few seeds",
                reason,
                Interval(difference.value),
                normalised,
                seeds=found[0].seeds,
            )
        agreed = len({np.sign(each.interval.value) for each in found}) == 1
        sign, p_value = min(each.sign for each in found), max(each.p_value for each in found) if agreed else 1
        neither = "undecided" if analysis.sizes else "no clear difference"
        outcome = _SIGNS[sign] if agreed and all(each.sign for each in found) else neither
        return Verdict(*sides, on, outcome, "", difference, normalised, p_value, found[0].seeds)

    overall = verdict(envs, [test.overall for test in tests], comparisons)
    for env in envs:
        overall.by_env[env] = verdict([env], [test.by_task[env] for test in tests], comparisons * len(envs))
    return overall


def explain(analysis: Analysis, found: Verdict) -> str:
    """The sentence that follows the group's label and the outcome."""
    against = f"Against {found.baseline.label}" + (f" on {len(found.envs)} envs" if found.envs[1:] else "")
    if found.reason:
        return f"{against}: {found.reason}."
    what = ("normalised " if found.normalised else "") + analysis.describe(found.envs[0])
    parts = [f"{against}: {found.shown_difference} in mean {what}"]
    if not analysis.sizes:
        parts.append("p < 0.001" if found.p_value < 0.001 else f"p = {found.p_value:.3f}")
    if found.shown_time != text.BLANK:
        parts.append(f"at {found.shown_time} the CPU time")
    if (updates := found.ratio("updates")) > 0 and max(updates, 1 / updates) > UPDATES_TOLERANCE:
        parts.append(f"with {text.number(updates)} times the updates")
    for whose, side in (("its", found.group), ("the baseline's", found.baseline)):
        runs = [run for env in found.envs for run in side.counted(env)]
        if failed := sum(run.failed for run in runs):
            parts.append(f"counting {failed} of {whose} {len(runs)} runs as failed")
    return ", ".join(parts) + "."
