"""Makes the built-ins' results that ship with a suite: ``python -m benchmarks.league --suite quick``.

Each arm's file is written as soon as it is done, and an arm whose file still holds is skipped. So run the
same command again after an interruption, or after a change to the code. It ends with the table of
docs/league.md, and redraws its picture.
"""

from __future__ import annotations

import argparse
import shutil
from pathlib import Path

from harness.analysis.compare import arms, command, league, plan, suite
from harness.analysis.compare.blocks import BlockCache
from harness.analysis.report.document import terminal
from harness.config.launch import cores
from harness.runs.runner import Runner

# hindsight needs goals and shift images, so neither fits quick's tasks.
ARMS = {
    "quick": (
        *("uniform", "prioritized", "reservoir", "ere", "coverage", "lap", "reaper", "relo", "laber", "pser"),
        *("combined", "surprise", "attentive", "pal", "episodic", "sequential", "graph"),
        *("prioritized+ere", "prioritized+reservoir"),
    ),
    "minatar": ("uniform", "prioritized", "coverage", "surprise"),  # the last two are the best on quick
    "control": ("uniform", "prioritized"),
}
PICTURES = {"quick": ("tasks_by_methods.png", "league.png"), "minatar": ("curves_steps.png", "minatar.png")}


def ship(chosen: suite.Suite, name: str, cache: BlockCache, out: Path) -> None:
    [arm], common = arms.split([name], fewest=1)
    planned, shipped = plan.make(chosen, [arm], common, chosen.budget), league.load(chosen).get(name)
    if not (reason := league.why_stale(shipped, planned, arm) if shipped else "it has no results"):
        return
    print(f"Training {name}, since {reason}.", flush=True)
    shipped = league.make(planned, arm, cache, out)
    if reason := league.why_stale(shipped, planned, arm):
        raise SystemExit(f"{name} does not repeat uncompiled: {reason}.")
    league.path(chosen, name).parent.mkdir(exist_ok=True)
    league.path(chosen, name).write_text(shipped.model_dump_json() + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", nargs="*", help="buffers; default: the suite's list in this file")
    parser.add_argument("--suite", choices=ARMS, default="quick")
    parser.add_argument("--out", type=Path, default=Path("runs/league"))
    parser.add_argument("--jobs", type=int, default=cores())
    args = parser.parse_args()
    chosen, out = suite.load(args.suite), args.out / args.suite
    with Runner(args.jobs, [], out / ".launcher") as runner:
        cache = BlockCache(runner, terminal())
        for name in args.arms or ARMS[args.suite]:
            ship(chosen, name, cache, out)
    command.compare([], args.suite, out, with_league=True)
    if args.suite in PICTURES:
        drawn, kept = PICTURES[args.suite]
        shutil.copy(out / drawn, Path(__file__).parents[1] / "docs" / "images" / kept)


if __name__ == "__main__":
    main()
