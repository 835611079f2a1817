"""Trained policies: saving, loading and acting."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from harness import archive, plugins, spaces
from harness.agents.base import Agent
from harness.buffers.spec import Spec
from harness.compute.agents import build_agent, import_state
from harness.compute.calls import Actor
from harness.compute.executor import Backend
from harness.errors import HarnessError


class Policy:
    """``policy(obs, mask=None)`` is the greedy action in one env. Call ``reset`` before each episode."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._actor = agent, Actor(agent, 1, None, Backend())
        self.observation_space, self.action_space = agent.spec.observation_space, agent.spec.action_space
        self._seen: list[np.ndarray] = []

    def reset(self) -> None:
        """Forget the recurrent state and the stacked frames."""
        self._actor.forget(0)
        self._seen = []

    def __call__(self, obs: object, mask: ArrayLike | None = None) -> Any:
        parts = []
        for i, (path, leaf) in enumerate(spaces.leaves(self.observation_space)):
            try:
                part = np.array(spaces.pick(obs, path), leaf.dtype)
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise HarnessError(
                    f"The observation does not fit {self.observation_space}: {error!r}"
                ) from error
            if self._agent.spec.frame_stack > 1 and part.shape == leaf.shape[1:]:  # one frame: stack it here
                earlier = self._seen[i][1:] if self._seen else [part] * (leaf.shape[0] - 1)
                part = np.stack([*earlier, part])
            if part.shape != leaf.shape:
                raise HarnessError(
                    f"The {spaces.label('observation', path)} must have shape {leaf.shape}, not {part.shape}."
                )
            parts.append(part)
        self._seen = parts
        if mask is not None:
            mask = np.array([mask], bool)
            if mask.shape[1:] != (count := spaces.DiscreteActions(self.action_space, "A mask").n,):
                raise HarnessError(f"The mask must have one entry for each of the {count} actions.")
        action = self._actor(spaces.assemble(self.observation_space, (part[None] for part in parts)), mask)[0]
        return int(action) if isinstance(self.action_space, Discrete) else action


def save(path: Path, agent: dict[str, Any], spec: Spec, state: dict[str, np.ndarray]) -> None:
    archive.write(path, "policy", {"agent": agent, "spec": spec._to_json()}, state)


def read(path: Path, trusted: str | None = None) -> Agent:
    """The agent in a policy file. No code that it names is imported, but for the ``trusted`` encoder."""
    with archive.Reader(path, "policy") as reader, reader.parsing():
        section, spec = dict(reader.meta["agent"]), Spec._from_json(reader.meta["spec"])
        state = {name: reader.array(name) for name in reader.names}
    module = str(section.get("encoder")).rpartition(":")[0]
    if module and section["encoder"] != trusted and plugins.module_name(module) not in sys.modules:
        raise HarnessError(
            f"{path} uses an encoder from the module '{module}'. If you trust it, import it first."
        )
    agent = build_agent(section, spec, 0)
    import_state(agent, state)
    return agent
