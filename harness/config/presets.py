"""The choices of each config group, found without importing any of them."""

from __future__ import annotations

from pathlib import Path

import harness.conf
from harness.registry import AGENTS, BUFFERS

GROUPS = ("agent", "buffer", "env", "experiment")


def files(group: str) -> dict[str, Path]:
    return {file.stem: file for file in sorted(Path(harness.conf.__path__[0], group).glob("*.yaml"))}


def choices(group: str) -> list[str]:
    registered = {"agent": AGENTS, "buffer": BUFFERS}.get(group)
    return sorted({*files(group), *(registered.names() if registered else ())})


def header(file: Path) -> dict[str, str]:
    """A preset's ``# key: value`` comments, which ``list`` shows."""
    lines = (line[2:].partition(": ") for line in file.read_text().splitlines() if line.startswith("# "))
    return {key: value for key, _, value in lines if key in ("about", "actions", "needs")}
