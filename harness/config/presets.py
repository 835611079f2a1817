"""The choices of each config group: the built-in presets, the user's own, and the registered classes."""

from pathlib import Path
from typing import Any, Literal

import yaml

import harness.conf
from harness.registry import REGISTRIES

GROUPS = ("agent", "buffer", "env", "experiment")
ROOT = Path(harness.conf.__path__[0]).resolve()


def files(group: str, root: Path = ROOT) -> dict[str, Path]:
    found = sorted([*root.glob(f"{group}/**/*.yml"), *root.glob(f"{group}/**/*.yaml")])
    return {file.relative_to(root / group).with_suffix("").as_posix(): file for file in found}


def choices(group: str, folder: Path | None = None) -> list[str]:
    """``folder`` holds the user's presets."""
    registered = REGISTRIES[group].names() if group in REGISTRIES else ()
    return sorted({*files(group), *(files(group, folder) if folder else ()), *registered})


def about(group: str) -> dict[str, Any]:
    """What conf/about/ says of each preset of a group."""
    return dict(yaml.safe_load(files("about")[group].read_bytes()))


def agents_for(actions: Literal["discrete", "continuous"]) -> list[str]:
    return sorted(name for name, facts in about("agent").items() if facts["actions"] in (actions, "both"))
