"""Finding and reading run folders. A folder that cannot be read becomes a run that says why."""

from __future__ import annotations

import json
import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from harness import archive
from harness.config.schema import flatten
from harness.errors import HarnessError

_STATUSES = ("running", "finished", "interrupted", "failed")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Series(NamedTuple):
    x: np.ndarray  # increasing
    y: np.ndarray


@dataclass(eq=False)
class Run:
    path: Path
    status: str  # the summary's, or "unreadable", "no score" or "duplicate". Only "finished" runs are scored
    reason: str = ""  # why it is not scored
    config: dict[str, str] = field(default_factory=dict)  # dotted keys; values as on a command line
    summary: dict[str, object] = field(default_factory=dict)
    metrics: dict[str, Series] = field(default_factory=dict)  # by step
    notes: list[str] = field(default_factory=list)

    @property
    def seed(self) -> str:
        return self.config.get("seed", "")

    def number(self, name: str) -> float:
        """A field of the summary, or NaN."""
        return finite(self.summary.get(name))

    def texts(self, name: str) -> list[str]:
        """A list in the summary."""
        items = self.summary.get(name)
        return [printable(str(item)) for item in items] if isinstance(items, list) else []


def finite(value: object) -> float:
    """The value if it is a finite number, else NaN."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return math.nan
    return float(value) if abs(value) < 1e300 else math.nan


def printable(text: str) -> str:
    """The text with anything that would steer a terminal, or cannot be encoded, spelled as an escape."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def spell(value: object) -> str:
    """A config value as one would type it, so that equal values are equal text."""
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(f"{spell(key)}:{spell(item)}" for key, item in value.items())) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(spell, value)) + "]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return printable(str(value))


def find(folders: Sequence[Path]) -> list[Run]:
    """Every run in or below the folders, once each."""
    runs, seen = [], set()

    def refused(error: OSError) -> None:
        runs.append(Run(Path(error.filename), "unreadable", str(error.strerror)))

    for folder in folders:
        if not folder.is_dir():
            raise HarnessError(f"{folder} is not a folder. Give the folder of a run or of a sweep.")
        for root, children, files in os.walk(folder, onerror=refused, followlinks=True):
            if (real := os.path.realpath(root)) in seen:
                children.clear()
                continue
            seen.add(real)
            children[:] = sorted(name for name in children if not name.startswith("."))
            if "summary.json" in files or {"config.yaml", "metrics.jsonl"} <= set(files):
                runs.append(read(Path(root)))
                children[:] = [name for name in children if name != "checkpoints"]
    if not runs:
        raise HarnessError(
            f"There are no runs in {', '.join(map(str, folders))}: no folder there has a summary.json. "
            "Give the folder of a run or of a sweep, such as one under runs/."
        )
    return runs


def read(path: Path) -> Run:
    run = Run(path, "unreadable")
    try:
        if (path / "config.yaml").exists():
            flat = flatten(_mapping(path / "config.yaml"))
            run.config = {printable(key): spell(value) for key, value in flat.items()}
        summary = _mapping(path / "summary.json")
        archive.check_version("run", summary.get("version"), path / "summary.json")
        if summary.get("status") not in _STATUSES:
            raise HarnessError(f"summary.json has the unknown status {summary.get('status')!r}.")
        run.summary = summary
        if summary["status"] == "finished" and not {"seed", "env.id"} <= run.config.keys():
            raise HarnessError("config.yaml is missing, or lacks seed or env.id.")
    except HarnessError as error:
        run.reason = printable(str(error))
        return run
    run.status, run.notes = str(summary["status"]), run.texts("notes")
    if run.status != "finished":
        lines = str(summary.get("error") or "").strip().splitlines()
        steps = run.number("steps")
        run.reason = printable(" ".join(lines)) or (f"at step {steps:,.0f}" if steps >= 0 else "")
    elif math.isnan(run.number("final_return")):
        run.status, run.reason = "no score", f"final_return is {summary.get('final_return')!r}."
    else:
        _read_metrics(run)
    return run


def _text(path: Path) -> str:
    raw = path.read_bytes()
    return raw.decode(json.detect_encoding(raw), errors="replace")


def _mapping(path: Path) -> dict[str, object]:
    try:
        text = _text(path)
        value = json.loads(text) if path.suffix == ".json" else yaml.load(text, _LOADER)
    except OSError as error:
        raise HarnessError(f"Cannot read {path.name}: {error.strerror}.") from error
    except (ValueError, yaml.YAMLError) as error:
        raise HarnessError(f"{path.name} is damaged: {' '.join(str(error).split())}") from error
    if not isinstance(value, dict):
        raise HarnessError(f"{path.name} is damaged: it holds no keys and values.")
    return value


def _read_metrics(run: Run) -> None:
    try:
        lines = _text(run.path / "metrics.jsonl").splitlines()
    except OSError as error:
        run.notes.append(f"It has no curves, as metrics.jsonl cannot be read: {error.strerror}.")
        return
    rows: list[dict[str, float]] = []
    damaged = 0
    for line in filter(str.strip, lines):
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not isinstance(row, dict) or math.isnan(finite(row.get("step"))):
            damaged += 1
            continue
        # A step that goes back is a resumed run, which replaces what was logged after its checkpoint.
        while rows and rows[-1]["step"] > row["step"]:
            rows.pop()
        rows.append(row)
    if damaged:
        run.notes.append(f"Damaged lines of metrics.jsonl were skipped: {damaged}.")
    elif not rows:
        run.notes.append("It has no curves, as metrics.jsonl is empty.")
    columns: dict[str, dict[float, float]] = defaultdict(dict)
    for row in rows:
        step = row.pop("step")
        for tag, value in row.items():
            if type(value) in (int, float) and abs(value) < 1e300:
                columns[tag][step] = value
    for tag, points in columns.items():
        run.metrics[printable(tag)] = Series(np.fromiter(points, float), np.fromiter(points.values(), float))
