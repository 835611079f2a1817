"""``python -m harness compare``: plan, train, and say what was found."""

from __future__ import annotations

import contextlib
import itertools
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from harness.analysis import stats
from harness.analysis.compare import arms as arming
from harness.analysis.compare import league, procedure, tuning
from harness.analysis.compare import plan as planning
from harness.analysis.compare import suite as suites
from harness.analysis.compare.arms import Arm
from harness.analysis.compare.blocks import BlockCache
from harness.analysis.compare.league import ShippedArm
from harness.analysis.compare.plan import ComparisonPlan
from harness.analysis.compare.tuning import Tuning
from harness.analysis.report import comparison
from harness.analysis.report.command import PROGRAM
from harness.analysis.report.document import Report, show_table, terminal
from harness.analysis.report.outputs import OutputFolder
from harness.analysis.report.results import without_blank_columns
from harness.analysis.report.text import printable
from harness.analysis.report.verdicts import Verdict
from harness.config.launch import cores, require_engines
from harness.errors import HarnessError
from harness.runs.runner import Runner

_TABLES = (
    *("verdicts.csv", "pairs.csv", "tuning.csv", "results.csv", "runs.csv"),
    *("results.tex", "methods.tex", "report.html"),
)
_TUNING = ("arm", "task", "setting", "chosen", "mean", "areas")


def compare(
    words: Sequence[str],
    suite_name: str | None = None,
    out: Path | None = None,
    budget: int | None = None,
    jobs: int | None = None,
    with_league: bool = False,
) -> Report:
    """``words`` are the arms and the overrides."""
    first = [league.BASELINE] * with_league
    arms, common = arming.split([*first, *(word for word in words if word not in first)], 2 - with_league)
    launcher = [common.pop(key) for key in list(common) if key.startswith("hydra")]
    require_engines(launcher)
    suite = suites.choose(suite_name, common)
    known = league.load(suite)
    if with_league and league.BASELINE not in known:
        raise HarnessError(f"No results ship with {suite.title}. Leave out --league, and name a baseline.")
    for key in (key for key in common if with_league and key.startswith("buffer.")):
        raise HarnessError(f"The shipped results are fixed, so put {key} in an arm: 'mine {common[key]}'.")
    plan = planning.make(suite, arms, common, budget or suite.budget)
    tunings = _shipped_tunings(plan, known, with_league)
    named = {*words, *map(_buffer, arms[1:])}  # those are trained here
    shipped = {name: arm for name, arm in known.items() if with_league and name not in named}

    out = (out or Path("runs", f"compare-{planning.slug(suite.name)}")).expanduser()
    threads = max(cell.config.threads for cells in plan.cells.values() for cell in cells.values())
    command = [*PROGRAM, "compare", *words, *["--league"] * with_league]
    command += ["--suite", suite_name] if suite_name else []
    command += ["--budget", str(budget)] if budget else []

    console, folder = terminal(), OutputFolder(out, "compare")
    with _locked(folder), Runner(jobs or max(cores() // threads, 1), launcher, out / ".launcher") as runner:
        earlier = folder.set_aside(_TABLES)  # now, so that a command that fails leaves no old answer
        shared = shlex.join(line for key, line in common.items() if key != "plugins")
        count = len({arm.name for arm in arms} | shipped.keys())
        lines = [f"Comparing {count} arms on {suite.title}{shared and ', all with '}{shared}.", *plan.notes]
        for line in lines + ([f"The earlier results are now in {earlier}."] if earlier else []):
            console.print(printable(line), soft_wrap=True)
        cache = BlockCache(runner, console)
        try:
            tunings |= tuning.tune(plan, [arm for arm in arms if arm not in tunings], cache, out)
            record = procedure.described(plan, tunings, shipped, shlex.join(command))
            report = Report(procedure.confirm(plan, record, tunings, cache, out))
        except KeyboardInterrupt:
            console.print("Interrupted. Run the same command again to go on.")
            raise
        tried = {arm.name: tunings[arm] for arm in arms} | {name: arm.tuning for name, arm in shipped.items()}
        trials = [row for name, each in tried.items() for row in each.rows(name)]
        tables = {
            "verdicts.csv": _verdicts(report.verdicts.values()).drop(columns="against"),
            "pairs.csv": _verdicts([*report.verdicts.values(), *report.pairs]),
            "tuning.csv": pd.DataFrame(trials, columns=_TUNING),
        }
        files = report.files([record.command]) | {comparison.FILE: record.model_dump_json().encode()}
        folder.write(files | {name: report.csv(table) for name, table in tables.items()})

    console.print()
    names = [f"{arm.name} ({tunings[arm].describe()})" for arm in arms]
    for name, verdict in zip(names[1:], report.verdicts.values(), strict=False):
        show_table(console, f"{name} against {names[0]}", _shown(report, verdict))
    report.show_verdicts(console)
    reused = f" {cache.reused:,} runs were reused." if cache.reused else ""
    console.print(f"\nWrote {printable(out / 'report.html')} and verdicts.csv.{reused}", soft_wrap=True)
    return report


def _buffer(arm: Arm) -> str:
    """The name under which an arm that only chooses a buffer would ship."""
    return "" if arm.copy else " ".join(arm.overrides.values()).removeprefix("buffer=")


def _shipped_tunings(
    plan: ComparisonPlan, known: Mapping[str, ShippedArm], with_league: bool
) -> dict[Arm, Tuning]:
    found = {}
    for arm in (arm for arm in plan.arms if _buffer(arm) in known):
        if not (reason := league.why_stale(known[_buffer(arm)], plan, arm)):
            found[arm] = known[_buffer(arm)].tuning
        elif with_league and arm is plan.arms[0]:
            raise HarnessError(
                f"The shipped results would be no fair comparison, since {arm.name} is not what it was in "
                f"them: {reason}. Undo that, or leave out --league and name the arms to train."
            )
    return found


@contextlib.contextmanager
def _locked(folder: OutputFolder) -> Iterator[None]:
    lock = FileLock(folder.path / ".lock")
    with folder.writing():
        try:
            lock.acquire(timeout=2)
        except Timeout:
            raise HarnessError(
                f"Another compare is writing {folder.path}. Wait for it, or use another --out."
            ) from None
        try:
            yield
        finally:
            lock.release()


def _by_task(verdict: Verdict) -> dict[str, Verdict]:
    return verdict.by_env | {suites.SUITE: verdict}


def _verdicts(verdicts: Iterable[Verdict]) -> pd.DataFrame:
    rows = [
        (found.group.label, found.baseline.label, task, found.outcome, *found.difference, found.seeds)
        for verdict in verdicts
        for task, found in _by_task(verdict).items()
    ]
    columns = ["arm", "against", "task", "verdict", "difference", "low", "high", "seeds"]
    return pd.DataFrame(rows, columns=columns)


def _shown(report: Report, verdict: Verdict) -> pd.DataFrame:
    """An arm's verdicts, beside both sides' normalised scores on the seeds behind each."""
    rows = []
    for task, found in _by_task(verdict).items():
        row = {"task": task}
        for name, side in (("baseline", found.baseline), ("arm", found.group)):
            scores = [report.analysis.scores(side, env, normalised=True).items() for env in found.envs]
            row[name] = (
                f"{stats.mean([dict(itertools.islice(each, found.seeds)) for each in scores]).value:.2f}"
            )
        row |= {"difference": found.shown_difference, "verdict": found.outcome, "seeds": str(found.seeds)}
        rows.append(row | {"CPU time": found.shown_time})
    return without_blank_columns(pd.DataFrame(rows))
