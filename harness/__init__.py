"""Off-policy reinforcement learning with swappable replay buffers.

The public API is what ``harness``, ``harness.buffers``, ``harness.agents`` and ``harness.kit`` list in
``__all__``. Every other module is private and may change.
"""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.errors import HarnessError

if TYPE_CHECKING:
    from harness.policy import Policy

__all__ = ["HarnessError", "load_policy", "train"]
__version__ = "0.1.0"

# A checkout whose links did not survive (Windows, a zip download) has the subpackages one level up.
_here = Path(__file__).parent
if not (_here / "buffers").is_dir() and (_here.parent / "buffers" / "uniform.py").is_file():
    __path__.append(str(_here.parent))


def train(overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Train with command-line overrides, such as ``["agent=per", "steps=5e4"]``, and return the summary."""
    from harness.config.compose import configure
    from harness.runs.job import run

    return run(configure(overrides))


def load_policy(path: str | PathLike[str], *, best: bool = False) -> Policy:
    """Load a run folder's last (or best) policy, or a policy file."""
    from harness.policy import Policy
    from harness.runs.policies import load_agent

    return Policy(load_agent(Path(path), best))
