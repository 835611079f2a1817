"""Learning algorithms, and the parts to write one from. See docs/agents.md."""

from harness.agents.base import Agent, Context, State, Update, register
from harness.agents.blocks.draws import Episodes, Transitions, Windows
from harness.agents.blocks.networks import Network, mlp
from harness.agents.blocks.optim import adam_state, adam_step, gradient

__all__ = ["Agent", "Context", "Episodes", "Network", "State", "Transitions", "Update", "Windows"]
__all__ += ["adam_state", "adam_step", "gradient", "mlp", "register"]
