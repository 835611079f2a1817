"""Writes each row of metrics to ``metrics.jsonl`` and to TensorBoard."""

from __future__ import annotations

import contextlib
import json
import math
import os
import struct
import time
from pathlib import Path
from typing import IO, Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from harness import params
from harness.config.schema import Config, flatten

_EVENTS = "events.out.tfevents.*"
_CRC_TABLE = list(range(256))
for _ in range(8):
    _CRC_TABLE = [entry >> 1 ^ 0x82F63B78 * (entry & 1) for entry in _CRC_TABLE]


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class Metrics:
    def __init__(self, folder: Path, config: Config) -> None:
        self._folder, self._config = folder, config
        self._files: list[IO[bytes]] = []

    def _paths(self) -> list[Path]:
        return [*self._folder.glob("metrics.jsonl"), *self._folder.glob(_EVENTS)]

    def open(self, sizes: dict[str, int], step: int) -> None:
        """Cut the logs back to their ``sizes`` at a checkpoint, so that no step appears twice."""
        for path in self._paths():
            if path.name in sizes:
                os.truncate(path, min(sizes[path.name], path.stat().st_size))
            else:
                path.unlink()
        name = _EVENTS.replace("*", f"{time.time():.6f}")
        self._files = [(self._folder / file).open("ab") for file in ("metrics.jsonl", name)]
        self._event(file_version="brain.Event:2")
        # Tells a TensorBoard that is already running to forget what it read past this step.
        self._event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
        if not sizes:
            self._event(summary=self._hyperparameters())

    def _event(self, **fields: Any) -> None:
        # TensorBoard's own writer frames records like this too, but takes half a second to import.
        data = Event(wall_time=time.time(), **fields).SerializeToString()
        length = struct.pack("<Q", len(data))
        self._files[1].write(length + _checksum(length) + data + _checksum(data))

    def _hyperparameters(self) -> Summary:
        # With no list of columns declared, TensorBoard shows the union of all runs' keys.
        data = HParamsPluginData()
        for key, value in flatten(params.plain(self._config)).items():
            if key != "run_dir":
                kind = {int: "number_value", float: "number_value", bool: "bool_value"}.get(type(value))
                setattr(
                    data.session_start_info.hparams[key],
                    kind or "string_value",
                    value if kind else str(value),
                )
        summary = Summary()
        plugin = summary.value.add(tag="_hparams_/session_start_info").metadata.plugin_data
        plugin.plugin_name, plugin.content = "hparams", data.SerializeToString()
        return summary

    def write(self, step: int, row: dict[str, Any]) -> None:
        """Arrays become histograms, and go to TensorBoard only."""
        summary, line = Summary(), dict[str, Any](step=step)
        for tag, value in row.items():
            if isinstance(value, np.ndarray) and value.ndim:
                _add_histogram(summary, tag, value[np.isfinite(value)].astype(np.float64))
            elif math.isfinite(value):
                line[tag] = value if isinstance(value, int) else float(value)
                summary.value.add(tag=tag, simple_value=line[tag])
        self._files[0].write(json.dumps(line).encode() + b"\n")
        self._event(step=step, summary=summary)
        for file in self._files:
            file.flush()

    def sizes(self) -> dict[str, int]:
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())
        return {path.name: path.stat().st_size for path in self._paths()}

    def close(self) -> None:
        for file in self._files:
            with contextlib.suppress(OSError):  # a full disk, which the write has reported
                file.close()


def _add_histogram(summary: Summary, tag: str, values: np.ndarray) -> None:
    if values.size:
        edges = np.linspace(values.min(), values.max(), 21)
        counts, _ = np.histogram(values, edges)
        histogram = summary.value.add(tag=tag).histo
        histogram.min, histogram.max, histogram.num = edges[0], edges[-1], values.size
        histogram.sum, histogram.sum_squares = values.sum(), values @ values
        histogram.bucket_limit.extend(edges[1:])
        histogram.bucket.extend(counts)
