"""Learning algorithms, and the parts to write one from. See docs/agents.md."""

from harness.agents.base import Agent, Context, State, Update, register
from harness.agents.networks import Network, mlp
from harness.agents.optim import adam_state, adam_step, gradient

__all__ = [
    "Agent",
    "Context",
    "Network",
    "State",
    "Update",
    "adam_state",
    "adam_step",
    "gradient",
    "mlp",
    "register",
]
