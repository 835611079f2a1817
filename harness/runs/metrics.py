"""The callback that writes each row of metrics to ``metrics.jsonl``, TensorBoard and the console."""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import histogram

from harness import archive, params
from harness.config.schema import Config, flatten
from harness.runs.console import Display
from harness.training.callbacks import Callback, Row, Run


class Logging(Callback):
    def __init__(self, config: Config, folder: Path, display: Display) -> None:
        self.every, self._config, self._folder, self._display = config.log.every, config, folder, display
        self._sizes: dict[str, int] = {}  # of the logs, at the checkpoint that the run resumed from
        self._open = contextlib.ExitStack()

    def _paths(self) -> list[Path]:
        return [*self._folder.glob("metrics.jsonl"), *self._folder.glob("events.out.tfevents.*")]

    def start(self, run: Run) -> None:
        for path in self._paths():  # cut back to the checkpoint, so that no step appears twice
            if path.name in self._sizes:
                os.truncate(path, min(self._sizes[path.name], path.stat().st_size))
            else:
                path.unlink()
        if any(self._folder.glob(f"events.out.tfevents.{int(time.time())}.*")):
            time.sleep(1 - time.time() % 1)  # TensorBoard orders the files by the second in their names
        self._lines = self._open.enter_context((self._folder / "metrics.jsonl").open("ab", buffering=0))
        # purge_step tells a TensorBoard that is already running to forget what it read from there on.
        writer = self._open.enter_context(SummaryWriter(str(self._folder), purge_step=run._handled + 1))
        self._events = writer.file_writer
        if not self._sizes:  # with no list of columns declared, TensorBoard shows the union of all runs' keys
            keys = flatten(params.plain(self._config)).items()
            shown = {k: v if isinstance(v, int | float) else str(v) for k, v in keys if k != "run_dir"}
            self._events.add_summary(hparams_pb(shown))

    def _due(self, run: Run) -> bool:
        return "eval/return" in run._row or super()._due(run)

    def __call__(self, run: Run) -> None:
        trainer = run._trainer
        run.log(trainer.metrics())
        run.log({"time/elapsed": trainer.stopwatch.elapsed, "time/steps_per_second": trainer.speed()})

    finish = __call__

    def logged(self, run: Run, row: Row) -> None:
        summary, line = Summary(), dict[str, float](step=run.step)  # one event a row, since each costs time
        for tag, value in row.items():
            if isinstance(value, np.ndarray) and value.ndim:
                if (finite := value[np.isfinite(value)]).size:
                    summary.MergeFrom(histogram(tag, finite, np.linspace(finite.min(), finite.max(), 21)))
            elif math.isfinite(value):
                line[tag] = value if isinstance(value, int) else float(value)
                summary.value.add(tag=tag, simple_value=line[tag])
        self._lines.write(json.dumps(line).encode() + b"\n")
        self._events.add_summary(summary, run.step)
        self._events.flush()
        self._display.show(line)

    def state(self) -> dict[str, Any]:
        self._events.flush()
        for path in self._paths():
            archive.sync(path)
        return {"logs": {path.name: path.stat().st_size for path in self._paths()}}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._sizes = state["logs"]

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a full disk, which the write has reported
            self._open.close()
