"""Building an agent from its config, and moving its state in and out."""

from typing import Any

import numpy as np
import torch

from harness import params
from harness.agents.base import Agent
from harness.agents.blocks.networks import Network
from harness.buffers.spec import Spec
from harness.config.schema import class_name, own_keys
from harness.errors import HarnessError
from harness.registry import AGENTS


def build_agent(section: dict[str, Any], spec: Spec, seed: int) -> Agent:
    """The agent that a config's ``agent`` section describes."""
    cls = AGENTS.get(class_name(section))
    parameters = params.check(cls, own_keys(section), "agent.")
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        agent: Agent = cls(spec, **parameters)
    # Each tensor is written in place, so two names must not share one.
    for key, tensor in agent.state.items():
        agent.state[key] = tensor.detach().clone(memory_format=torch.contiguous_format)
    return agent


def move(agent: Agent, device: str) -> None:
    for key, tensor in agent.state.items():
        agent.state[key] = tensor.to(device)
    for value in vars(agent).values():
        if isinstance(value, Network):
            value.module.to(device)


def export_state(agent: Agent) -> dict[str, np.ndarray]:
    return {key: tensor.cpu().numpy().copy() for key, tensor in agent.state.items()}


def import_state(agent: Agent, arrays: dict[str, np.ndarray]) -> None:
    for key, tensor in agent.state.items():
        if key not in arrays or arrays[key].shape != tensor.shape:
            raise HarnessError(
                f"The saved '{key}' does not fit {type(agent).__name__}. Has its network changed?"
            )
        tensor.copy_(torch.from_numpy(arrays[key]))
