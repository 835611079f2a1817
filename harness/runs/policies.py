"""Finding the policy that a path stands for."""

from __future__ import annotations

from pathlib import Path

from harness import policy
from harness.agents.base import Agent
from harness.runs.folder import POLICIES, RunFolder


def load_agent(path: Path, best: bool = False) -> Agent:
    """A run folder is trusted to name code to import. A policy file on its own is not."""
    path = path.expanduser()
    if not path.is_dir():
        return policy.read(path)
    encoder = RunFolder.existing(path).config().agent.get("encoder")
    return policy.read(path / POLICIES["best" if best else "last"], encoder)
