"""The choices of each config group, found without importing any of them."""

from pathlib import Path
from typing import Any, Literal

import yaml

import harness.conf
from harness.registry import AGENTS, BUFFERS

GROUPS = ("agent", "buffer", "env", "experiment")


def files(group: str) -> dict[str, Path]:
    return {file.stem: file for file in sorted(Path(harness.conf.__path__[0], group).glob("*.yaml"))}


def choices(group: str) -> list[str]:
    registered = {"agent": AGENTS, "buffer": BUFFERS}.get(group)
    return sorted({*files(group), *(registered.names() if registered else ())})


def about(group: str) -> dict[str, Any]:
    """What conf/about/ says of each preset of a group."""
    return dict(yaml.safe_load(files("about")[group].read_bytes()))


def agents_for(actions: Literal["discrete", "continuous"]) -> list[str]:
    return sorted(name for name, facts in about("agent").items() if facts["actions"] == actions)


def header(file: Path) -> dict[str, Any]:
    return dict(about("agent")[file.stem])
