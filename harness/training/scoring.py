"""The callback that evaluates a run, and keeps its best policy."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness import policy
from harness.compute.agents import import_state
from harness.config.schema import Config
from harness.training.callbacks import Callback, Run
from harness.training.evaluation import averages, evaluate


class Evaluation(Callback):
    def __init__(self, config: Config, best_policy: Path, check: Callable[[], None]) -> None:
        self.every = config.eval.every if config.env.id else 0
        self._config, self._path, self._check = config, best_policy, check
        self._best: dict[str, float] | None = None  # its return and step
        self._weights: dict[str, np.ndarray] = {}

    def start(self, run: Run) -> None:
        if self._best:
            policy.save(self._path, self._config.agent, run._parts.spec, self._weights)

    def __call__(self, run: Run) -> None:
        self._record(run, self._score(run, self._config.eval.episodes, "periodic"))

    def finish(self, run: Run) -> None:
        last = run._weights()
        digest = hashlib.sha256(b"".join(last[key].tobytes() for key in sorted(last))).hexdigest()
        results: dict[str, Any] = {"weights_sha256": digest}
        if self._config.env.id:
            episodes = self._config.eval.final_episodes or self._config.eval.episodes
            row = self._score(run, episodes, "final")
            self._record(run, row)
            import_state(run._parts.agent, self._weights)
            try:
                results["best_return"] = self._score(run, episodes, "best")["eval/return"]
            finally:
                import_state(run._parts.agent, last)
            results |= {f"final_{name[5:]}": value for name, value in row.items() if name != "eval/length"}
            results["best_step"] = self._best and self._best["step"]
        run._results |= results

    def _score(self, run: Run, episodes: int, purpose: str) -> dict[str, float]:
        with run._trainer.stopwatch.paused():
            outcomes = evaluate(run._parts.agent, self._config, episodes, purpose, lambda _: self._check())
        row = averages(outcomes, "eval/")
        if scores := run._parts.facts["reference_scores"]:
            row["eval/normalized_score"] = 100 * (row["eval/return"] - scores[0]) / (scores[1] - scores[0])
        return row

    def _record(self, run: Run, row: dict[str, float]) -> None:
        run.log(row)
        if self._best is None or row["eval/return"] >= self._best["return"]:
            self._best, self._weights = {"return": row["eval/return"], "step": run.step}, run._weights()
            self.start(run)

    def state(self) -> dict[str, Any]:
        return {"best": self._best} | {f"best/{key}": array for key, array in self._weights.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._best = state["best"]
        self._weights = {key.removeprefix("best/"): state[key] for key in state if key.startswith("best/")}
