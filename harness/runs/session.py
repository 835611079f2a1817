"""Drives a trainer from its last checkpoint to the end: logging, evaluating and saving on the way."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness import policy
from harness.compute.agents import export_state, import_state
from harness.compute.executor import Backend
from harness.config.schema import Config
from harness.envs.player import private_global_random
from harness.errors import HarnessError
from harness.runs import checkpoint
from harness.runs.console import Display
from harness.runs.folder import POLICIES, RunFolder
from harness.runs.metrics import Metrics
from harness.runs.signals import Stop
from harness.training.build import Parts
from harness.training.evaluation import averages, evaluate
from harness.training.loop import Trainer

log = logging.getLogger("harness")


class Session:
    def __init__(
        self, config: Config, parts: Parts, backend: Backend, folder: RunFolder, stop: Stop, display: Display
    ) -> None:
        self.config, self.parts, self.folder, self.stop, self.display = config, parts, folder, stop, display
        self.backend, backend.untimed, backend.compiling = backend, self._untimed, self._compiling
        self.trainer = Trainer(config, parts, backend)
        self.metrics = Metrics(folder.path, config)
        self.best: dict[str, Any] | None = None  # its return and step
        self.best_state: dict[str, np.ndarray] = {}
        self.handled = 0  # the step up to which periodic work is done
        self.notes: list[str] = []  # why the run may differ from an unbroken one
        self._origin = time.perf_counter()  # moved forward by all that is not training

    @contextlib.contextmanager
    def _untimed(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self._origin += time.perf_counter() - began

    @contextlib.contextmanager
    def _compiling(self, name: str) -> Iterator[None]:
        # A resumed run compiles at another step, so this must leave no trace in the envs' randomness.
        with self.display.compiling(name), private_global_random():
            yield

    def _elapsed(self) -> float:
        """Seconds spent training."""
        return max(time.perf_counter() - self._origin, 1e-9)

    def speed(self) -> float:
        return self.trainer.step / self._elapsed()

    def start(self, must_resume: bool) -> None:
        """Go back to the newest sound checkpoint, or begin."""
        saved = checkpoint.newest(self.folder.path)
        if must_resume and not saved:
            raise HarnessError(
                f"{self.folder.path} has lost its checkpoints. Start again in another run_dir."
            )
        values: dict[str, Any] = saved.values if saved else {"logs": {}, "elapsed": 0.0}
        if saved:
            saved.load_buffers(self.parts.buffers)
            if lost := self.trainer.restore(values["trainer"], saved.arrays):
                self.note(
                    f"Env {lost} could not be restored at step {self.trainer.step}: its episode was cut."
                )
            self.best, self.handled = values["best"], values["handled"]
            self.best_state = {
                key[5:]: array for key, array in saved.arrays.items() if key.startswith("best/")
            }
            log.info(f"Resumed from step {self.trainer.step:,}.")
        elif self.trainer.envs:
            self.trainer.envs.reset()
        if self.best:
            self._save_policy("best", self.best_state)
        self.metrics.open(values["logs"], self.handled)
        self._origin = time.perf_counter() - values["elapsed"]

    def note(self, reason: str) -> None:
        log.warning(f"Not an exact resume. {reason}")
        if reason not in self.notes:
            self.notes.append(reason)

    def train(self) -> None:
        """Raises ``Stopped`` on a signal, at a step boundary."""
        config, trainer, stop = self.config, self.trainer, self.stop
        end = config.offline_updates + config.steps
        periods = [
            period for period in (config.log.every, config.eval.every, config.checkpoint.every) if period
        ]
        self.display.follow(lambda: (trainer.step, end, self.speed()))
        while trainer.step < end:
            self._periodic_work()
            until = min(end, *((trainer.step // period + 1) * period for period in periods))
            while trainer.step < until:
                stop.check()
                trainer.tick()
        # The last step's periodic work is left undone, so that an extended run is the same as a longer one.
        self.save()

    def _periodic_work(self) -> None:
        step, config = self.trainer.step, self.config

        def due(period: int) -> bool:
            return period > 0 and step // period > self.handled // period

        row = {}
        if due(config.eval.every) and config.env.id:
            row = self._evaluate(config.eval.episodes, "periodic")
            self._keep_if_best(row["eval/return"])
        if row or due(config.log.every):
            self._log(row)
        saving, self.handled = due(config.checkpoint.every), step
        if saving:
            self.save()

    def _evaluate(self, episodes: int, purpose: str) -> dict[str, float]:
        with self._untimed():
            outcomes = evaluate(self.parts.agent, self.config, episodes, purpose, lambda _: self.stop.check())
        row = averages(outcomes, "eval/")
        if scores := self.parts.facts["reference_scores"]:
            row["eval/normalized_score"] = 100 * (row["eval/return"] - scores[0]) / (scores[1] - scores[0])
        return row

    def _keep_if_best(self, score: float) -> None:
        if self.best is None or score >= self.best["return"]:
            self.best, self.best_state = {"return": score, "step": self.trainer.step}, self._sound_state()
            self._save_policy("best", self.best_state)

    def _sound_state(self) -> dict[str, np.ndarray]:
        state = export_state(self.parts.agent)
        for key, array in state.items():
            if not np.isfinite(array).all():
                raise HarnessError(f"The agent's '{key}' holds NaN or infinity. Try a lower agent.lr.")
        return state

    def _log(self, row: dict[str, Any]) -> None:
        clock = {"time/elapsed": self._elapsed(), "time/steps_per_second": self.speed()}
        row = self.trainer.metrics() | row | clock
        self.metrics.write(self.trainer.step, row)
        self.display.show(row)

    def _save_policy(self, which: str, state: dict[str, np.ndarray]) -> None:
        policy.save(self.folder.path / POLICIES[which], self.config.agent, self.parts.spec, state)

    def save(self) -> None:
        state = self._sound_state()
        trainer, arrays = self.trainer.state()
        values: dict[str, Any] = {
            "trainer": trainer,
            "best": self.best,
            "handled": self.handled,
            "logs": self.metrics.sizes(),
        }
        values |= {"elapsed": self._elapsed()}
        arrays |= {f"best/{key}": array for key, array in self.best_state.items()}
        checkpoint.save(
            self.folder.path,
            self.trainer.step,
            values,
            arrays,
            self.parts.buffers,
            self.config.checkpoint.keep,
        )
        self._save_policy("last", state)
        self.folder.update_summary(**self.summary())

    def finish(self) -> dict[str, Any]:
        """Score the last and the best policy. Returns their part of the summary."""
        agent, last = self.parts.agent, self._sound_state()
        digest = hashlib.sha256(b"".join(last[key].tobytes() for key in sorted(last))).hexdigest()
        result: dict[str, Any] = {"weights_sha256": digest, "steps_per_second": self.speed()}
        row = {}
        if self.config.env.id:
            episodes = self.config.eval.final_episodes or self.config.eval.episodes
            row = self._evaluate(episodes, "final")
            self._keep_if_best(row["eval/return"])
            import_state(agent, self.best_state)
            try:
                result["best_return"] = self._evaluate(episodes, "best")["eval/return"]
            finally:
                import_state(agent, last)
            result |= {f"final_{name[5:]}": value for name, value in row.items() if name != "eval/length"}
            result["best_step"] = self.best and self.best["step"]
        self._log(row)
        return result

    def summary(self) -> dict[str, Any]:
        return {
            "steps": self.trainer.steps,
            "updates": self.trainer.updates,
            "steps_per_second": self.speed(),
            "compile": self.backend.compile,
            "uncompiled": sorted(self.backend.uncompiled),
            "exact": not self.notes,
            "notes": self.notes,
        }

    def close(self) -> None:
        self.metrics.close()
        if self.trainer.envs:
            self.trainer.envs.close()
