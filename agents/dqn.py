"""DQN (Mnih et al. 2015) with double Q-learning (van Hasselt et al. 2016)."""

from typing import Any

from torch import Tensor

from harness.agents.base import Context, State, Update, register
from harness.agents.blocks.ceer import CEER
from harness.agents.blocks.losses import take, td_loss
from harness.agents.qlearning import QLearning
from harness.buffers.spec import Batch, Spec
from harness.params import Fraction, NonNegative, Positive


@register("dqn")
class DQN(QLearning):
    """Deep Q-learning."""

    def __init__(
        self,
        spec: Spec,
        *,
        double: bool = True,
        graph_mix: Fraction = 0.0,
        graph_policy: NonNegative = 0.0,
        graph_temperature: Positive = 0.01,
        **base: Any,
    ) -> None:
        super().__init__(spec, **base)
        self.double = double
        self.ceer = CEER(graph_mix, graph_policy, graph_temperature, self.reward_scale)
        if graph_mix or graph_policy:
            self.needs = frozenset({"graph_values"})

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        action = self.actions.from_env(batch.action)
        y = self.ceer.targets(self.targets(state, batch, context.normal), action, batch.extras)

        def objective(weights: Tensor) -> tuple[Tensor, ...]:
            q = self.q(weights, batch.obs, noise=context.normal)
            taken = take(q, action)
            losses = self.ceer.regularized(td_loss(taken - y, self.loss), q, batch.extras)
            return (batch.weight * losses).mean(), taken.mean(), taken - y

        return self.descend(state, objective, context)
