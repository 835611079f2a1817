"""Kills a run with SIGKILL at random moments, resumes it each time, and compares it with an unbroken run.

python -m benchmarks.kill [KILLS] [OVERRIDES]
"""

from __future__ import annotations

import contextlib
import io
import json
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import harness


def outcome(run: Path) -> tuple[str, list[dict[str, Any]]]:
    """The final weights' digest, and the metrics that do not depend on the clock."""
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    kept = [{key: value for key, value in row.items() if not key.startswith("time/")} for row in rows]
    return json.loads((run / "summary.json").read_text())["weights_sha256"], kept


def _train(overrides: list[str], run: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        harness.train([*overrides, f"run_dir={run}"])


def torment(overrides: list[str], run: Path, kills: int) -> tuple[int, int]:
    """Returns how many kills landed, and how many of those during a save. Then finishes the run."""
    rng, landed, in_save = random.Random(0), 0, 0
    several = any(word.startswith("seeds=") for word in overrides)
    first = run / "seed-0" if several else run
    partial, log = first / "checkpoints" / ".partial", first / "run.log"

    def stamp(path: Path) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            return path.stat().st_mtime_ns
        return None

    for attempt in range(kills):
        # Every other kill waits for a save to begin; the rest fall anywhere from start-up on.
        watched = partial if attempt % 2 else log
        before = stamp(watched)
        child = multiprocessing.get_context("fork").Process(target=_train, args=(overrides, run))
        child.start()
        while attempt % 10 != 4 and child.is_alive() and stamp(watched) in (before, None):
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, 0.004 if attempt % 2 else 0.4))
        child.kill()
        child.join()
        landed += child.exitcode == -9
        in_save += attempt % 2 == 1 and child.exitcode == -9 and partial.exists()
    _train(overrides, run)
    return landed, in_save


def main(arguments: list[str]) -> int:
    kills = int(arguments[0]) if arguments else 50
    default = (
        "agent=per env.num=3 steps=30000 checkpoint.every=500 eval.every=5000 eval.episodes=2 log.every=200"
    )
    overrides = arguments[1:] or default.split()
    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
        _train(overrides, whole)
        landed, in_save = torment(overrides, broken, kills)
        same = outcome(whole) == outcome(broken)
    print(f"{landed} of {kills} kills landed, {in_save} during a save. Same weights and metrics: {same}.")
    return int(not same or landed < kills)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
