"""The report's figures."""

from __future__ import annotations

import io
import math
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from harness.analysis import stats
from harness.analysis.report import results
from harness.analysis.report.analysis import ALL, Analysis
from harness.analysis.report.groups import Group
from harness.analysis.report.runs import Curve

# Okabe and Ito's colours, which stay apart for colour-blind readers, after a grey for the baseline.
_COLOURS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a3fb0")
_WIDTH = 10.0  # inches
_THOUSANDS = ticker.EngFormatter(sep="").format_eng
_POINTS = 120
_DIAGNOSED = 6  # envs whose diagnostics are drawn; the tables cover all
_SWEEPS = 18  # panels
_FULL_COLOUR = 0.6  # the difference in normalised score that the deepest colour stands for


def line_style(analysis: Analysis, group: Group) -> dict[str, Any]:
    place = analysis.groups.index(group)
    dashes = ("-", "--", ":", "-.")[place // len(_COLOURS) % 4]
    found = {"color": _COLOURS[place % len(_COLOURS)], "linestyle": dashes, "marker": "osD^vPX"[place % 7]}
    return found | {"linewidth": 0.8, "marker": ""} if _in_background(analysis, group) else found


def _in_background(analysis: Analysis, group: Group) -> bool:
    """In a league of many curves, only the baseline and the arms that were trained stand out."""
    return len(analysis.groups) > 4 and group in analysis.shipped and group in analysis.baselines


def diagnostics_names(analysis: Analysis) -> dict[str, str]:
    """The name of each env's figure of diagnostics."""
    envs = enumerate(list(analysis.scorers)[:_DIAGNOSED], 1)
    return {env: f"diagnostics_{index}_{re.sub(r'[^A-Za-z0-9-]+', '_', env)[:60]}" for index, env in envs}


def draw(analysis: Analysis, table: pd.DataFrame, cautions: Sequence[str]) -> dict[str, bytes]:
    """Each figure as PNG and as PDF, by file name. ``cautions`` go into the files' descriptions."""
    files, said = {}, " ".join(cautions)
    formats = {"png": {"Description": said}, "pdf": {"Subject": said, "CreationDate": None}}
    with style.context(Path(__file__).with_name("templates") / "figures.mplstyle"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, figure in _figures(analysis, table):
            for suffix, metadata in formats.items() if figure.axes else ():
                figure.savefig(file := io.BytesIO(), format=suffix, metadata=metadata)
                files[f"{name}.{suffix}"] = file.getvalue()
    return files


def _figures(analysis: Analysis, table: pd.DataFrame) -> Iterator[tuple[str, Figure]]:
    yield "curves_steps", _learning_curves(analysis, by_time=False)
    if not analysis.shipped:
        yield "curves_time", _learning_curves(analysis, by_time=True)
    yield "final_returns", _scores(analysis)
    yield "performance_profiles", _profiles(analysis)
    yield "tasks_by_methods", _matrix(analysis, table)
    yield "sensitivity", _sensitivity(analysis)
    for env, name in diagnostics_names(analysis).items():
        tags = list(results.diagnostics(table, env))
        figure, panels = _grid(analysis, tags, 2.4)
        for axes, tag in zip(panels, tags, strict=True):
            _plot_curves(axes, analysis, env, tag)
        yield name, figure


def _grid(analysis: Analysis, titles: Sequence[str], height: float = 0) -> tuple[Figure, list[Axes]]:
    """Titled axes above a legend of the groups. A figure is also seen alone, so that counts the lost runs."""
    if not titles:
        return Figure(), []
    legend = {}
    for group in analysis.groups:
        lost = sum(len(group.seeds(env)) - len(group.scored(env)) for env in group.runs)
        label = textwrap.fill(group.label + (f" ({lost} not finished)" if lost else ""), 120)
        legend[label] = Line2D([], [], **line_style(analysis, group))
    across = max(1, int(_WIDTH / (0.7 + 0.068 * max(map(len, legend)))))
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows, width = math.ceil(len(titles) / columns), _WIDTH / columns
    height = height or (4.2, 3.2, 2.6)[columns - 1]
    figure = Figure((_WIDTH, rows * height + 0.15 + 0.2 * math.ceil(len(legend) / across)))
    figure.legend(legend.values(), legend, loc="lower center", ncols=across)
    # Margins and labels have fixed places in inches. Matplotlib's own layout takes as long as the drawing.
    size = figure.get_size_inches()
    for index, title in enumerate(titles):
        corner = (index % columns * width + 0.7, size[1] - (index // columns + 1) * height + 0.5)
        box = np.array([corner, (width - 0.9, height - 0.95)]) / size
        axes = figure.add_axes(tuple(box.flat), title=textwrap.fill(title, int(11 * width)))
        axes.locator_params(nbins=8 - columns)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(
                lambda value, _: _THOUSANDS(value) if abs(value) >= 1e3 else f"{value:.5g}"
            )
        axes.xaxis.set_label_coords(0.5, -0.27 / (height - 0.95))
        axes.yaxis.set_label_coords(-0.5 / (width - 0.9), 0.5)
    return figure, figure.axes


def align(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """A grid over the span that every seed covers, and the values ``[points, seeds]`` on it."""
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    if first >= last:  # they share no span, as with a single point each
        return np.array([np.median([x[-1] for x, _ in curves])]), np.array([[y[-1] for _, y in curves]])
    # Between two measurements, interpolating averages their noise, and the band would look too narrow.
    grid = curves[0].x
    if len(grid) > _POINTS or not all(np.array_equal(x, grid) for x, _ in curves):
        grid = np.linspace(first, last, _POINTS)
    return grid, np.stack([np.interp(grid, x, y) for x, y in curves], 1)


def _plot(axes: Axes, x: np.ndarray, y: np.ndarray, analysis: Analysis, group: Group) -> None:
    """A group's markers fall between the others', so that equal curves all show."""
    count = len(analysis.groups)
    gap = len(x) // 20 * min(max(count, 3), 8) or 1
    axes.plot(
        x, y, markevery=(gap * analysis.groups.index(group) // count, gap), **line_style(analysis, group)
    )


def _plot_curves(axes: Axes, analysis: Analysis, env: str, tag: str, by_time: bool = False) -> None:
    for group in analysis.groups:
        if curves := [curve for run in group.scored(env) if (curve := run.curve(tag, by_time))]:
            grid, values = align(curves)
            fine = np.union1d(grid, np.linspace(grid[0], grid[-1], _POINTS))  # with room for the markers
            _plot(axes, fine, np.interp(fine, grid, values.mean(-1)), analysis, group)
            if len(curves) >= stats.MIN_SEEDS and not _in_background(analysis, group):
                limits = stats.mean_band(values).clip(values.min(), values.max())
                axes.fill_between(grid, *limits, color=axes.lines[-1].get_color(), alpha=0.15, linewidth=0)
    runs = [run for group in analysis.groups for run in group.scored(env)]
    unit = "env steps"
    if any(run.config.get("dataset.path") for run in runs):
        unit = "offline updates, then env steps" if any(run.number("steps") for run in runs) else "updates"
    axes.set_xlabel("wall time, seconds" if by_time else unit)


def _learning_curves(analysis: Analysis, by_time: bool) -> Figure:
    envs = {
        env: scorer
        for env, scorer in analysis.scorers.items()
        if any(run.curve(scorer.tag, by_time) for group in analysis.groups for run in group.scored(env))
    }
    figure, panels = _grid(analysis, list(envs))
    for axes, (env, scorer) in zip(panels, envs.items(), strict=True):
        _plot_curves(axes, analysis, env, scorer.tag, by_time)
        low, high = axes.get_ylim()
        if 2 * low - high < scorer.threshold < 2 * high - low:  # one further off would flatten the curves
            axes.axhline(scorer.threshold, color="#999999", linewidth=0.8, linestyle=(0, (4, 3)))
        axes.set_ylabel("evaluation return" if scorer.tag == "eval/return" else "training return")
    return figure


def _scores(analysis: Analysis) -> Figure:
    found = {env: [g for g in own if all(analysis.tasks(g, env))] for env, own in analysis.tables.items()}
    envs = [env for env in found if found[env]]
    figure, panels = _grid(analysis, envs, 1.2 + 0.25 * len(analysis.groups))
    for axes, env in zip(panels, envs, strict=True):
        for place, group in enumerate(found[env]):
            colour, tasks = line_style(analysis, group)["color"], analysis.tasks(group, env)
            scores, mean = np.concatenate(list(map(stats.array, tasks))), stats.mean(tasks)
            spread = np.linspace(-0.2, 0.2, len(scores) + 2)[1:-1]  # so that equal scores all show
            axes.scatter(scores, place + spread, 9, colour, alpha=0.7, linewidths=0)
            axes.plot(mean[1:], [place] * 2, color=colour, linewidth=11, alpha=0.25, solid_capstyle="butt")
            axes.plot(mean.value, place, "|", color=colour, markersize=14, markeredgewidth=2)
        label = ("normalised " if env == ALL else "") + analysis.describe(env)
        axes.set(ylim=(len(found[env]) - 0.4, -0.6), yticks=[], xlabel=label)
    return figure


def _profiles(analysis: Analysis) -> Figure:
    if not (found := {group: analysis.tasks(group, ALL) for group in analysis.tables.get(ALL, ())}):
        return Figure()
    scores = [score for tasks in found.values() for task in tasks for score in task.values()]
    thresholds = np.linspace(min(0, *scores) - 0.01, max(1, *scores), 4 * _POINTS)
    figure, [axes] = _grid(analysis, ["performance profiles"], 3.2)
    for group, tasks in found.items():
        _plot(axes, thresholds, stats.performance_profile(tasks, thresholds), analysis, group)
    axes.set(xlabel=f"normalised {analysis.describe(ALL)}", ylabel="share of runs above")
    return figure


def _matrix(analysis: Analysis, table: pd.DataFrame) -> Figure:
    """A cell for each group and env: a baseline's normalised score, or a group's difference from it."""
    envs, labels = sorted(analysis.tables, key=lambda env: env == ALL), [g.label for g in analysis.groups]
    if len(envs) < 2 or not analysis.baselines:
        return Figure()
    figure = Figure((max(_WIDTH, 3 + 0.7 * len(envs)), 0.6 + 0.33 * len(labels)), layout="constrained")
    axes, shades = figure.add_subplot(frame_on=False), np.full((len(labels), len(envs)), np.nan)
    for row in table.dropna(subset="mean").itertuples():
        x, y, scorer = envs.index(row.env), labels.index(row.group), analysis.scorers.get(row.env)
        low, width = (scorer.scale[0], scorer.width) if scorer else (0, 1)
        if pd.isna(row.baseline):
            axes.text(x, y, f"{(row.mean - low) / width:.2f}", ha="center", va="center")
        elif pd.notna(row.difference):
            shades[y, x] = value = row.difference / (1 if analysis.sizes else width)
            mark = {"better": " ▲", "worse": " ▼"}.get(row.verdict, "")
            ink = "white" if abs(value) > 0.55 * _FULL_COLOUR else "black"
            axes.text(x, y, f"{value:+z.2f}{mark}", ha="center", va="center", color=ink)
    colours = colormaps["RdBu"].with_extremes(bad="#e4e4e4")
    axes.imshow(shades, colours, aspect="auto", vmin=-_FULL_COLOUR, vmax=_FULL_COLOUR)
    axes.set_xticks(range(len(envs)), [textwrap.fill(env, 14) for env in envs])
    axes.set_yticks(range(len(labels)), [textwrap.fill(label, 44) for label in labels])
    axes.tick_params(length=0, labeltop=True, labelbottom=False, grid_alpha=0)
    return figure


def _sensitivity(analysis: Analysis) -> Figure:
    found = defaultdict(list)
    for line in results.sensitivities(analysis):
        found[line.key, line.env].append(line)
    shown = list(found)[:_SWEEPS]
    figure, panels = _grid(analysis, [env for _, env in shown], 2.6)
    for axes, (key, env) in zip(panels, shown, strict=True):
        for line in found[key, env]:
            axes.plot(
                pd.Series(line.scores).sort_index(), **line_style(analysis, analysis.groups[line.group])
            )
        low, high = axes.dataLim.intervalx
        label = ("normalised " if env == ALL else "") + analysis.describe(env)
        axes.set(xlabel=key, ylabel=label, xscale="log" if 0 < 8 * low <= high else "linear")
        ticks = sorted({value for line in found[key, env] for value in line.scores})
        ticks = ticks[:: math.ceil(len(ticks) / 6)]
        axes.set_xticks(ticks, [f"{value:.3g}" for value in ticks], fontsize=7.5)
        axes.minorticks_off()
    return figure
