"""The report's figures. Layout is by fixed sizes in inches: Matplotlib's own would draw each one twice."""

from __future__ import annotations

import math
import re
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from harness.report import stats
from harness.report.analysis import ALL, Analysis
from harness.report.groups import Group
from harness.report.runs import Run, Series

# Okabe and Ito's colours, which stay apart for colour-blind readers, after a grey for the baseline.
_COLOURS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a3fb0")
_DASHES: tuple[Literal["-", "--", ":", "-."], ...] = ("-", "--", ":", "-.")
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "font.size": 9,
    "grid.color": "#e8e8e8",
    "lines.linewidth": 1.6,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,  # a dollar sign in a label is text
    "text.usetex": False,
}
_WIDTH = 10.0
_POINTS = 120
DPI = 150
DIAGNOSED = 6  # envs whose diagnostics are drawn; the tables cover all


def colour(analysis: Analysis, group: Group) -> str:
    return _COLOURS[analysis.groups.index(group) % len(_COLOURS)]


def draw(analysis: Analysis, out: Path) -> dict[str, Path]:
    """Save each figure as PNG and PDF. Returns the PNGs: "steps", "time", "final" and "diagnostics ENV"."""
    saved = {}

    def save(key: str, name: str, figure: Figure | None) -> None:
        if figure:
            saved[key] = out / f"{name}.png"
            figure.savefig(saved[key], dpi=DPI)
            figure.savefig(out / f"{name}.pdf", metadata={"CreationDate": None})

    with style.context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        save("steps", "curves_steps", _curves(analysis, by_time=False))
        save("time", "curves_time", _curves(analysis, by_time=True))
        save("final", "final_returns", _finals(analysis))
        for index, env in enumerate(list(analysis.envs)[:DIAGNOSED], 1):
            name = re.sub(r"[^A-Za-z0-9-]+", "_", env)[:60]
            save(f"diagnostics {env}", f"diagnostics_{index}_{name}", _diagnostics(analysis, env))
    return saved


def _tick(value: float, _: int) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.5g}{suffix}"
    return f"{value:.5g}"


def _line(analysis: Analysis, group: Group) -> Line2D:
    dashes = _DASHES[analysis.groups.index(group) // len(_COLOURS) % len(_DASHES)]
    return Line2D([], [], linewidth=2.5, color=colour(analysis, group), linestyle=dashes)


def _panels(analysis: Analysis, titles: Sequence[str], height: float = 0) -> tuple[Figure, list[Axes]]:
    """A grid of titled axes above a legend of the groups."""
    groups = [group for group in analysis.groups if group.envs]
    labels = [textwrap.fill(group.label, 120) for group in groups]
    across = max(1, min(len(groups), int(_WIDTH / (0.7 + 0.068 * max(map(len, labels))))))
    legend = 0.15 + 0.2 * math.ceil(sum(label.count("\n") + 1 for label in labels) / across)
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows, width = math.ceil(len(titles) / columns), _WIDTH / columns
    height = height or (4.2, 3.2, 2.6)[columns - 1]
    total = rows * height + legend
    figure, panels = Figure((_WIDTH, total)), []
    for index, title in enumerate(titles):
        row, column = divmod(index, columns)
        left, bottom = column * width + 0.7, total - (row + 1) * height + 0.5
        axes = figure.add_axes(
            (left / _WIDTH, bottom / total, (width - 0.9) / _WIDTH, (height - 0.95) / total)
        )
        axes.set_title(textwrap.fill(title, int(11 * width)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(8 - columns, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(FuncFormatter(_tick))
        # Fixed label positions spare a measurement of every tick.
        axes.xaxis.set_label_coords(0.5, -0.27 / (height - 0.95))
        axes.yaxis.set_label_coords(-0.5 / (width - 0.9), 0.5)
        panels.append(axes)
    handles = [_line(analysis, group) for group in groups]
    figure.legend(handles, labels, loc="lower center", ncols=across, frameon=False)
    return figure, panels


def _series(runs: Sequence[Run], tag: str, by_time: bool = False) -> list[Series]:
    if not by_time:
        return [run.metrics[tag] for run in runs if tag in run.metrics]
    timed = []
    for run in runs:
        if tag in run.metrics and (clock := run.metrics.get("time/elapsed")):
            steps, values = run.metrics[tag]
            timed.append(Series(np.interp(steps, clock.x, np.maximum.accumulate(clock.y)), values))
    return timed


def align(series: Sequence[Series]) -> tuple[np.ndarray, np.ndarray]:
    """A grid over the span that every seed covers, and the values ``[points, seeds]`` on it."""
    first, last = max(x[0] for x, _ in series), min(x[-1] for x, _ in series)
    if first > last:  # they share no span, as with a single point each
        return np.array([np.median([x[-1] for x, _ in series])]), np.array([[y[-1] for _, y in series]])
    grid = np.unique(np.concatenate([x for x, _ in series]).clip(first, last))
    if len(grid) > _POINTS:
        grid = np.linspace(first, last, _POINTS)
    return grid, np.stack([np.interp(grid, x, y) for x, y in series], 1)


def _plot(axes: Axes, series: Sequence[Series], line: Line2D, *, band: bool) -> None:
    if series:
        grid, values = align(series)
        marker = "o" if len(grid) == 1 else ""
        axes.plot(grid, stats.iqm(values), marker=marker, ls=line.get_linestyle(), color=line.get_color())
        if band and len(series) >= stats.MIN_SEEDS:
            axes.fill_between(grid, *stats.band(values), color=line.get_color(), alpha=0.15, linewidth=0)


def _step_unit(analysis: Analysis, env: str) -> str:
    runs = [run for group in analysis.groups for run in group.scored(env)]
    if all(run.config.get("dataset.path", "null") in ("null", "[]") for run in runs):
        return "env steps"
    return "offline updates, then env steps" if any(run.number("steps") for run in runs) else "updates"


def _curves(analysis: Analysis, *, by_time: bool) -> Figure | None:
    found = {
        name: {group: _series(group.scored(name), env.tag, by_time) for group in analysis.groups}
        for name, env in analysis.envs.items()
    }
    found = {name: curves for name, curves in found.items() if any(curves.values())}
    if not found:
        return None
    figure, panels = _panels(analysis, list(found))
    for axes, (name, curves) in zip(panels, found.items(), strict=True):
        env = analysis.envs[name]
        for group, series in curves.items():
            _plot(axes, series, _line(analysis, group), band=True)
        low, high = axes.get_ylim()
        if 2 * low - high < env.threshold < 2 * high - low:  # one further off would flatten the curves
            axes.axhline(env.threshold, color="#999999", linewidth=0.8, linestyle=(0, (4, 3)))
        axes.set_xlabel("wall time, seconds" if by_time else _step_unit(analysis, name))
        axes.set_ylabel("evaluation return" if env.tag == "eval/return" else "training return")
    return figure


def _finals(analysis: Analysis) -> Figure | None:
    found = {env: [row for row in rows if len(row.scores)] for env, rows in analysis.rows.items()}
    found = {env: rows for env, rows in found.items() if rows}
    if not found:
        return None
    figure, panels = _panels(analysis, list(found), 1.2 + 0.25 * max(map(len, found.values())))
    for axes, (env, rows) in zip(panels, found.items(), strict=True):
        for place, row in enumerate(rows):
            shade = colour(analysis, row.group)
            spread = np.linspace(-0.2, 0.2, len(row.scores) + 2)[1:-1]  # so that equal scores all show
            axes.plot(
                row.scores, place + spread, "o", color=shade, markersize=3, alpha=0.7, markeredgewidth=0
            )
            axes.plot(
                row.final[1:], [place] * 2, color=shade, linewidth=11, alpha=0.25, solid_capstyle="butt"
            )
            axes.plot(row.final.value, place, "|", color=shade, markersize=14, markeredgewidth=2)
        axes.set(ylim=(len(rows) - 0.4, -0.6), yticks=[])
        axes.set_xlabel("normalised final return" if env == ALL else "final return")
        axes.spines["left"].set_visible(False)
    return figure


def _diagnostics(analysis: Analysis, env: str) -> Figure | None:
    tags = sorted({tag for row in analysis.rows[env] for tag in row.diagnostics})
    if not tags:
        return None
    figure, panels = _panels(analysis, tags, 2.4)
    for axes, tag in zip(panels, tags, strict=True):
        for group in analysis.groups:
            _plot(axes, _series(group.scored(env), tag), _line(analysis, group), band=False)
        axes.set_xlabel(_step_unit(analysis, env))
    return figure
