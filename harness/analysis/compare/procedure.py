"""Runs the tuned arms on fresh seeds, with more after each interim analysis where a verdict is still open."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

from harness.analysis.compare.arms import RATE, Arm
from harness.analysis.compare.blocks import BlockCache, check_alive
from harness.analysis.compare.league import ShippedArm
from harness.analysis.compare.plan import ComparisonPlan
from harness.analysis.compare.tuning import Tuning
from harness.analysis.report import cautions, verdicts
from harness.analysis.report.analysis import Analysis
from harness.analysis.report.comparison import Comparison
from harness.analysis.report.runs import RunRecord
from harness.buffers.joining.rules import questions
from harness.buffers.uniform import Uniform


def described(
    plan: ComparisonPlan, tunings: Mapping[Arm, Tuning], shipped: Mapping[str, ShippedArm], command: str
) -> Comparison:
    """A comparison that has no fresh seeds yet. The ``shipped`` arms are not to be trained."""
    names = list(dict.fromkeys([*(arm.name for arm in plan.arms), *shipped]))
    trained = [name for name in names if name not in shipped]
    budget = max(search.size for search in plan.searches.values())
    chosen = "; ".join(f"{arm.name}: {tunings[arm].describe()}" for arm in plan.arms)
    lines = [line for index, arm in enumerate(plan.arms) for line in tunings[arm].sensitivities(index)]
    edges = [note for arm in plan.arms if arm.name in trained for note in tunings[arm].edge_warning(arm.name)]
    return Comparison(
        command=command,
        suite=plan.suite.title if plan.suite.built_in else "",
        sizes=plan.sizes,
        scales={task: cell.task.scale for task, cell in plan.cells[plan.arms[0]].items()},
        runs={name: {} for name in names},
        shipped={name: arm.runs for name, arm in shipped.items()},
        # An arm that was trained here comes first, and of two such the later one.
        pairs=[
            (other, one) if other in trained else (one, other)
            for one, other in itertools.combinations(names[1:], 2)
            if one in trained or other in trained
        ],
        tuning=f"Each arm tried up to {budget} settings on each task, on {plan.seeds} seeds that no result "
        f"uses. Its own keys were chosen once for all tasks, and then its learning rate for each ({chosen})."
        if budget > 1
        else "No arm was tuned.",
        sensitivities=sorted(lines, key=lambda line: line.key != RATE),
        notes=[*plan.notes, *edges],
    )


def confirm(
    plan: ComparisonPlan, comparison: Comparison, tunings: Mapping[Arm, Tuning], cache: BlockCache, out: Path
) -> Analysis:
    """Fills in ``comparison``. The result follows from the plan and the runs alone, and so repeats."""
    arms = {arm.name: arm for arm in plan.arms if arm.name not in comparison.shipped}
    seeds = {(arm, task): plan.sizes[0] for arm in arms.values() for task in plan.cells[arm]}
    while True:
        blocks = {
            (arm, task): [
                plan.cells[arm][task].block(out, tunings[arm].winner(task), index)
                for index in range(count // plan.seeds)
            ]
            for (arm, task), count in seeds.items()
        }
        later = sum(
            (plan.sizes[-1] - count) * plan.cells[arm][task].config.last_step
            for (arm, task), count in seeds.items()
        )
        stage = f"Seeds up to {max(seeds.values(), default=0)} of {plan.sizes[-1]}"
        cache.finish([block for row in blocks.values() for block in row], stage, later)

        runs = {place: [run for block in row for run in cache[block]] for place, row in blocks.items()}
        for arm in arms.values():
            check_alive(f"of {arm.name}", [run for task in plan.cells[arm] for run in runs[arm, task]])
        for task in dict.fromkeys(task for _, task in runs):
            check_alive(f"on {task}", [run for arm in plan.arms for run in runs.get((arm, task), ())])
        named = {run: run.path.relative_to(out).as_posix() for found in runs.values() for run in found}
        for (arm, task), found in runs.items():
            comparison.runs[arm.name][task] = [named[run] for run in found]
        analysis = comparison.analyse({name: run for run, name in named.items()}.__getitem__)

        wanted = dict(seeds)
        for verdict in verdicts.judge(analysis):
            sides = [arms[side.label] for side in (verdict.group, verdict.baseline) if side.label in arms]
            for task, own in verdict.by_env.items():
                if "undecided" in (verdict.outcome, own.outcome):
                    size = next((size for size in plan.sizes if size > own.seeds), 0)
                    wanted |= {(side, task): max(wanted[side, task], size) for side in sides}
        if wanted == seeds:
            comparison.notes = analysis.notes = [*comparison.notes, *_idle(plan, runs)]
            return analysis
        seeds = wanted


def _idle(plan: ComparisonPlan, runs: Mapping[tuple[Arm, str], list[RunRecord]]) -> Iterator[str]:
    """Warnings for arms that are meant to choose their rows, and draw as uniform replay does."""
    for arm, cells in plan.cells.items():
        tasks = [
            task
            for task, cell in cells.items()
            if any({*questions(cls)} - {"transform"} for cls in cell.parts.values() if cls is not Uniform)
            and cautions.draws_uniformly(runs.get((arm, task), []))
        ]
        if tasks:
            yield (
                f"{arm.name} draws as uniform replay does on {', '.join(tasks)}: its rows are as old, as "
                "evenly drawn and as evenly weighted. Its keys may not suit the size of that buffer."
            )
