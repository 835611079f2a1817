"""The report's numbers as data frames, and as the tables of text that people read."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from harness.analysis import stats
from harness.analysis.report import groups, text
from harness.analysis.report.analysis import ALL, Analysis, Sensitivity
from harness.analysis.report.groups import Group
from harness.analysis.report.scores import Measure, level, median
from harness.analysis.report.verdicts import Verdict
from harness.analysis.stats import Interval

COLUMNS = (  # of results.csv, before the diagnostics
    *("group", "env", "seeds", "seeds_started", "iqm", "iqm_low", "iqm_high", "success", "area_under_curve"),
    *("steps_to_threshold", "seeds_at_threshold", "steps_per_second", "p_improve", "p_improve_low"),
    *("p_improve_high", "baseline", "verdict", "p_value", "measure", "seeds_failed", "mean"),
    *("difference", "difference_low", "difference_high", "mean_low", "mean_high", "final_return"),
)
_DIAGNOSTICS = re.compile(r"(buffer|dataset|holdout)/|train/(loss|q)$")
_SUMMARY = ("final_return", "best_return", "final_success", "steps", "updates", "steps_per_second")


def _cells(name: str, found: Interval) -> dict[str, float]:
    return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}


def interval(row: Mapping[str, Any], name: str) -> Interval:
    return Interval(row[name], row[f"{name}_low"], row[f"{name}_high"])


def _verdict_on(analysis: Analysis, overall: Verdict | None, env: str) -> Verdict | None:
    """The verdict for a row. One over several envs says nothing of any one of them."""
    if overall and overall.envs in ([], analysis.envs(env)):
        return overall
    return overall.by_env.get(env) if overall else None


def results(analysis: Analysis, verdicts: Mapping[Group, Verdict]) -> pd.DataFrame:
    """A row for each group on each env, and on ALL. NaN stands for unknown."""
    rows = []
    for env, members in analysis.tables.items():
        for group in members:
            row = _scores(analysis, group, env) | ({} if env == ALL else _training(analysis, group, env))
            if base := analysis.baselines.get(group):
                row["baseline"] = base.label
                ours, theirs = analysis.tasks(group, env), analysis.tasks(base, env)
                if all(ours + theirs):
                    row |= _cells("p_improve", stats.improvement(ours, theirs))
            if found := _verdict_on(analysis, verdicts.get(group), env):
                row |= {"verdict": found.outcome, "p_value": found.p_value}
                row |= _cells("difference", found.difference)
            rows.append(row)
    table = pd.DataFrame(rows)
    return table.reindex(columns=[*COLUMNS, *sorted(set(table) - set(COLUMNS))])


def _scores(analysis: Analysis, group: Group, env: str) -> dict[str, Any]:
    envs, tasks = analysis.envs(env), analysis.tasks(group, env)
    failed = sum(
        run.failed for name, own in zip(envs, tasks, strict=True) if own for run in group.counted(name)
    )
    row: dict[str, Any] = {"group": group.label, "env": env, "measure": analysis.describe(env)}
    row |= {"seeds": sum(map(len, tasks)) - failed, "seeds_failed": failed}
    row["seeds_started"] = sum(len(group.seeds(name)) for name in envs)
    if all(tasks):
        row |= _cells("mean", stats.mean(tasks)) | _cells("iqm", stats.iqm(tasks))
    measures: dict[str, Measure] = {"final_return": "final", "area_under_curve": "area"}
    for column, measure in {} if analysis.scorers[envs[0]].estimated else measures.items():
        if all(other := analysis.tasks(group, env, measure)) and sum(map(len, other)) > failed:
            row[column] = stats.mean(other).value
    return row


def _training(analysis: Analysis, group: Group, env: str) -> dict[str, Any]:
    """What the summaries and curves say beside the score."""
    if not (runs := group.scored(env)):
        return {}
    scorer, failed = analysis.scorers[env], len(group.counted(env)) - len(runs)
    row = {"steps_per_second": median(run.number("steps_per_second") for run in runs)}
    row["success"] = float(np.mean([run.number("final_success") for run in runs] + [0] * failed))
    curves = [run.metrics[scorer.tag] for run in runs if scorer.tag in run.metrics]
    if curves and not math.isnan(scorer.threshold):
        # Seeds that never get there stay in the median: leaving them out would reward an erratic method.
        firsts = [curve.x[curve.y >= scorer.threshold].min(initial=math.inf) for curve in curves]
        row["steps_to_threshold"] = median(firsts + [math.inf] * failed)
        row["seeds_at_threshold"] = float(np.isfinite(firsts).sum())
    levels = [{tag: level(c) for tag, c in run.metrics.items() if _DIAGNOSTICS.match(tag)} for run in runs]
    return row | pd.DataFrame(levels).mean().to_dict()


def each_run(analysis: Analysis) -> pd.DataFrame:
    places = {run: (g.label, env) for g in analysis.groups for env, runs in g.runs.items() for run in runs}
    return pd.DataFrame(
        {
            "run": str(run.path),
            **dict(zip(("group", "env"), places.get(run, ("", "")), strict=True)),
            "seed": str(run.seed) if run.identified else "",
            "status": run.status,
            **{name: run.number(name) for name in _SUMMARY},
            "reason": run.reason,
            "estimated_return": run.number("estimated_return"),
            "notes": " ".join(run.notes),
        }
        for run in analysis.runs
    )


def sensitivities(analysis: Analysis) -> list[Sensitivity]:
    """A line for each set of groups that differ in one numeric key alone, after those of a tuning."""
    lines: dict[tuple[str, str, frozenset[tuple[str, str]]], dict[float, Group]] = defaultdict(dict)
    for env in analysis.scorers:
        for group in (group for group in analysis.groups if analysis.scores(group, env)):
            for key, value in group.settings.items():
                if key != "steps" and not math.isnan(number := text.as_number(value)):
                    lines[key, env, frozenset(group.settings.items() - {(key, value)})][number] = group
    return analysis.sensitivities + [
        Sensitivity(
            key,
            env,
            analysis.groups.index(line[min(line)]),
            {number: stats.mean(analysis.tasks(group, env)).value for number, group in line.items()},
        )
        for (key, env, _), line in lines.items()
        if len(line) > 1
    ]


def _threshold(row: Mapping[str, Any]) -> str:
    if math.isnan(steps := row["steps_to_threshold"]):
        return text.BLANK
    reached = f"({row['seeds_at_threshold']:.0f}/{row['seeds'] + row['seeds_failed']})"
    return f"not reached {reached}" if math.isinf(steps) else f"{steps:,.0f} {reached}"


def shown_results(analysis: Analysis, table: pd.DataFrame, env: str) -> pd.DataFrame:
    """The rows of one env, without the columns that are empty."""
    normalised = env == ALL or bool(analysis.sizes)
    other = "final_return" if analysis.measure == "area" else "area_under_curve"
    columns: dict[str, Callable[[Mapping[str, Any]], str]] = {
        "group": lambda row: row["group"],
        "runs" if env == ALL else "seeds": lambda row: (
            f"{row['seeds']}" + (f" of {row['seeds_started']}" if row["seeds_started"] > row["seeds"] else "")
        ),
        f"{analysis.describe(env)}, mean [95%]": lambda row: text.interval(interval(row, "mean")),
        "normalised difference" if normalised else "difference": lambda row: text.difference(
            interval(row, "difference"), normalised
        ),
        "verdict": lambda row: text.BLANK if pd.isna(row["verdict"]) else row["verdict"],
        "IQM [95%]": lambda row: text.interval(interval(row, "iqm")),
        "P(improve) [95%]": lambda row: text.interval(interval(row, "p_improve"), "{:.2f}".format),
        "success": lambda row: text.BLANK if math.isnan(row["success"]) else f"{row['success']:.0%}",
        other.replace("_", " "): lambda row: text.number(row[other]),
        "steps to threshold": _threshold,
        "steps/s": lambda row: text.number(row["steps_per_second"]),
    }
    rows = table[table["env"] == env].to_dict("records")
    shown = pd.DataFrame([{name: cell(row) for name, cell in columns.items()} for row in rows])
    return without_blank_columns(shown)


def without_blank_columns(shown: pd.DataFrame) -> pd.DataFrame:
    """The first column names the rows, and always stays."""
    return shown.loc[:, (shown != text.BLANK).any() | (shown.columns == shown.columns[0])]


def shown_verdicts(analysis: Analysis, verdicts: Collection[Verdict]) -> pd.DataFrame:
    """A row for each verdict, with the envs on which it has one too. The highest scores come first.

    A group that lacks an env has no score, since its mean would leave out what may be the hardest one.
    """

    def score(group: Group) -> float:
        scores = [analysis.scores(group, env, normalised=True) for env in analysis.shared]
        return stats.mean(scores).value if scores and all(scores) else -math.inf

    rows = []
    for found in sorted(verdicts, key=lambda v: (-score(v.group), -score(v.baseline))):
        own = score(found.group)
        row = {"arm": found.group.label, "score": f"{own:.2f}" if math.isfinite(own) else text.BLANK}
        row |= {
            "against": found.baseline.label,
            "difference": found.shown_difference,
            "verdict": found.outcome,
        }
        for outcome in ("better", "worse"):
            row[f"{outcome} on"] = ", ".join(e for e, own in found.by_env.items() if own.outcome == outcome)
        rows.append(row | {"CPU time": found.shown_time})
    return without_blank_columns(pd.DataFrame(rows))


def diagnostics(table: pd.DataFrame, env: str) -> pd.DataFrame:
    """Groups by the metrics that were logged on an env."""
    rows = table[table["env"] == env].set_index("group", drop=False)
    return rows.drop(columns=list(COLUMNS)).dropna(axis=1, how="all")


def shown_diagnostics(table: pd.DataFrame, env: str) -> pd.DataFrame:
    """With the longer side down the page."""
    rows = diagnostics(table, env)
    rows = rows.T if rows.shape[1] > len(rows) else rows
    return rows.map(text.number).reset_index(names="") if rows.size else pd.DataFrame()


def shown_settings(analysis: Analysis) -> pd.DataFrame:
    """For each group, its values of the keys in which the groups differ."""
    keys, rows = groups.differing(analysis.groups), []
    for group in analysis.groups if keys else ():
        firsts = [runs[0].settings for runs in group.runs.values()]
        values = {key: [first[key] for first in firsts if key in first] for key in keys}
        values = {key: found if len(set(found)) > 1 else found[:1] for key, found in values.items()}
        listed = ", ".join(f"{key}={'|'.join(found)}" for key, found in values.items() if found)
        rows.append({"group": group.label, "settings": listed})
    return pd.DataFrame(rows)
