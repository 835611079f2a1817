"""The report's numbers, unrounded, as CSV."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.report.analysis import ALL, Analysis, Row
from harness.report.runs import printable

_RESULTS = (
    *("group", "env", "seeds", "seeds_started", "iqm", "iqm_low", "iqm_high", "success", "area_under_curve"),
    *("steps_to_threshold", "seeds_at_threshold", "steps_per_second", "p_improve", "p_improve_low"),
    *("p_improve_high", "baseline", "verdict", "p_value"),
)
_SUMMARY = ("final_return", "best_return", "final_success", "steps", "updates", "steps_per_second")


def write(analysis: Analysis, out: Path) -> None:
    rows = [row for rows in analysis.rows.values() for row in rows]
    tags = sorted({tag for row in rows for tag in row.diagnostics})
    _write(out / "results.csv", [(*_RESULTS, *tags), *(_result(analysis, row, tags) for row in rows)])
    places = {run: (g.label, env) for g in analysis.groups for env, runs in g.runs.items() for run in runs}
    lines: list[Sequence[str | float]] = [("run", "group", "env", "seed", "status", *_SUMMARY, "reason")]
    for run in analysis.runs:
        place, numbers = places.get(run, ("", "")), [run.number(name) for name in _SUMMARY]
        lines.append([str(run.path), *place, run.seed, run.status, *numbers, run.reason])
    _write(out / "runs.csv", lines)


def _result(analysis: Analysis, row: Row, tags: Sequence[str]) -> list[str | float]:
    cells: list[str | float] = [row.group.label, row.env, len(row.scores), row.started, *row.final]
    cells += [row.success, row.area, row.to_threshold, row.reached, row.speed, *row.improvement]
    verdict = analysis.verdicts.get(row.group)
    cells.append(verdict.baseline.label if verdict else "")
    # A verdict over several envs says nothing of any one of them.
    if verdict and verdict.envs in ([], analysis.pooled if row.env == ALL else [row.env]):
        cells += [verdict.outcome, verdict.p_value]
    else:
        cells += ["", ""]
    return cells + [row.diagnostics.get(tag, math.nan) for tag in tags]


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        # A spreadsheet would run text that starts like a formula.
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
    return f"{value:.12g}" if math.isfinite(value) else ""


def _write(path: Path, rows: Iterable[Sequence[str | float]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_cell, row) for row in rows)
