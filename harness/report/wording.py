"""The report's sentences and cells as plain text, shared by the terminal and the page."""

from __future__ import annotations

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from harness.report import groups
from harness.report.analysis import ALL, Analysis, Row, Verdict
from harness.report.runs import Run, printable
from harness.report.stats import MIN_SEEDS, Estimate

Table = list[list[str]]  # the first row is the header
_BLANK = "-"
_BUDGETS = {"steps": ("env steps", 0.02), "updates": ("updates", 0.1)}  # with the excess that is tolerated


def number(value: float) -> str:
    if math.isnan(value):
        return _BLANK
    if abs(value) >= 1e9:
        return f"{value:.3g}"
    return f"{value + 0.0:,.0f}" if abs(value) >= 99.95 or value == int(value) else f"{value:#.3g}"


def _estimate(estimate: Estimate, show: Callable[[float], str] = number) -> str:
    value, low, high = estimate
    if math.isnan(value):
        return _BLANK
    return show(value) if math.isnan(low) else f"{show(value)} [{show(low)}, {show(high)}]"


def _chance(estimate: Estimate) -> str:
    return _estimate(estimate, "{:.2f}".format)


def count(runs: Sequence[Run]) -> str:
    statuses = Counter(run.status for run in runs)
    scored = statuses.pop("finished", 0)
    rest = ", ".join(f"{n} {status}" for status, n in sorted(statuses.items()))
    return f"{scored} of {len(runs)} runs finished and are scored" + (f" ({rest})." if rest else ".")


def verdict(found: Verdict) -> str:
    """What follows the group's label and the outcome."""
    against = f"Against {found.baseline.label}"
    if not found.envs:
        return f"{against}: there is no env on which both have a finished run."
    if len(found.envs) > 1:
        against += f" on {len(found.envs)} envs"
    if found.seeds_needed:
        return f"{against}: a verdict needs at least {found.seeds_needed} seeds of each, and 10 are better."
    p_value = "p < 0.001" if found.p_value < 0.001 else f"p = {found.p_value:.3f}"
    return f"{against}: probability of improvement {_chance(found.improvement)}, {p_value}."


def no_verdict(analysis: Analysis) -> str:
    if any(group.envs for group in analysis.groups):
        return "There is one group, and so nothing to compare it with."
    return "No run has a score, and so there is nothing to compare."


def _threshold(row: Row) -> str:
    if math.isnan(row.to_threshold):
        return _BLANK
    steps = "not reached" if math.isinf(row.to_threshold) else f"{row.to_threshold:,.0f}"
    return f"{steps} ({row.reached:.0f}/{len(row.scores)})"


def results(rows: Sequence[Row]) -> Table:
    columns: dict[str, Callable[[Row], str]] = {
        "group": lambda row: row.group.label,
        "runs" if rows[0].env == ALL else "seeds": lambda row: (
            f"{len(row.scores)}" + (f" of {row.started}" if row.started > len(row.scores) else "")
        ),
        "final return, IQM [95%]": lambda row: _estimate(row.final),
        "P(improve) [95%]": lambda row: _chance(row.improvement),
        "success": lambda row: _BLANK if math.isnan(row.success) else f"{row.success:.0%}",
        "area under curve": lambda row: number(row.area),
        "steps to threshold": _threshold,
        "steps/s": lambda row: number(row.speed),
    }
    used = {name: cell for name, cell in columns.items() if any(cell(row) != _BLANK for row in rows)}
    return [list(used), *([cell(row) for cell in used.values()] for row in rows)]


def diagnostics(rows: Sequence[Row]) -> Table:
    tags = sorted({tag for row in rows for tag in row.diagnostics})
    cells = [[row.group.label, *(number(row.diagnostics.get(tag, math.nan)) for tag in tags)] for row in rows]
    return [["", *tags], *cells]


def left_out(runs: Sequence[Run]) -> Table:
    rows = [[printable(str(run.path)), run.status, run.reason] for run in runs if run.status != "finished"]
    return [["run", "status", "why"], *rows]


def warnings(analysis: Analysis) -> Iterator[str]:
    for env in analysis.envs:
        yield from _budgets(analysis, env)
    for found in analysis.verdicts.values():
        if hidden := groups.unlabelled(found.group, found.baseline):
            yield f"{found.group.label} also differs from {found.baseline.label} in {', '.join(hidden)}."
    rows = [row for env in analysis.envs for row in analysis.rows[env]]
    if short := sorted({row.group.label for row in rows if len(row.scores) < row.started}):
        yield (
            f"Some seeds have no score in: {'; '.join(short)}. "
            "If they stopped because they were doing badly, the others flatter their group."
        )
    if analysis.pooled:
        inside = [row.group for row in analysis.rows[ALL]]
        if outside := [group.label for group in analysis.groups if group not in inside]:
            yield f"Left out of the table over all envs, for lack of a score on one: {'; '.join(outside)}."
    if any(MIN_SEEDS <= len(row.scores) < 10 for row in rows):
        yield "With fewer than 10 seeds, bootstrap intervals are too narrow. No verdict rests on them."
    noted = defaultdict(list)
    for run in analysis.runs:
        for note in dict.fromkeys(run.notes):
            noted[note].append(printable(str(run.path)))
    for note, paths in noted.items():
        yield f"{', '.join(paths[:3])}{f' and {len(paths) - 3} more' if paths[3:] else ''}: {note}"


def _budgets(analysis: Analysis, env: str) -> Iterator[str]:
    for name, (unit, tolerance) in _BUDGETS.items():
        spent = {
            group.label: float(np.median([run.number(name) for run in group.scored(env)]))
            for group in analysis.groups
            if env in group.envs
        }
        spent = {label: amount for label, amount in spent.items() if not math.isnan(amount)}
        if spent and max(spent.values()) > (1 + tolerance) * min(spent.values()):
            least, most = min(spent, key=spent.__getitem__), max(spent, key=spent.__getitem__)
            yield (
                f"Unequal budgets on {env}: from {spent[least]:,.0f} {unit} ({least}) "
                f"to {spent[most]:,.0f} ({most})."
            )
            return


def commands(runs: Sequence[Run]) -> Iterator[str]:
    """Command lines that repeat the runs, with the seeds of otherwise equal ones as one sweep."""
    seeds: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for run in runs:
        if not isinstance(run.summary.get("overrides"), list):
            continue
        given = {item: item.lstrip("+").partition("=") for item in run.texts("overrides")}
        seed = next((value for key, _, value in given.values() if key == "seed"), run.seed)
        # A new run must not be sent to the old one's folder.
        shared = tuple(item for item, (key, _, _) in given.items() if key not in ("seed", "run_dir"))
        seeds[shared].update([seed] if seed else [])
    for shared, found in sorted(seeds.items()):
        listed = [f"seed={','.join(sorted(found, key=lambda seed: (len(seed), seed)))}"] if found else []
        yield shlex.join(["python", "-m", "harness", *["--multirun"] * (len(found) > 1), *shared, *listed])
