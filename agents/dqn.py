"""DQN (Mnih et al. 2015) with double Q-learning, and CEER's use of a graph (Zhang et al. 2023)."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from harness.agents.base import Context, State, Update, register
from harness.agents.blocks.losses import bootstrap, graph_cross_entropy, penalty, take
from harness.agents.blocks.optim import gradient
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
        self.graph_mix, self.graph_policy, self.graph_temperature = graph_mix, graph_policy, graph_temperature
        if graph_mix or graph_policy:
            self.needs = frozenset({"graph_values"})

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        action, extras = self.number(batch.action), batch.extras
        next_q = self.q(state["target"], batch.next_obs)
        chooser = self.q(state["q"], batch.next_obs) if self.double else next_q
        next_value = bootstrap(next_q, chooser, extras.get("next_action_mask"))
        y = self.reward_scale * batch.reward + batch.discount * next_value
        if self.graph_mix:
            mixed = y.lerp(self.reward_scale * take(extras["graph_q"], action), self.graph_mix)
            y = torch.where(extras["graph_changed"], mixed, y)

        def objective(weights: Tensor) -> tuple[Tensor, ...]:
            q = self.q(weights, batch.obs)
            taken = take(q, action)
            losses = penalty(taken - y, self.loss)
            if self.graph_policy:
                graph_q, seen = self.reward_scale * extras["graph_q"], extras["graph_seen"]
                losses = losses + self.graph_policy * graph_cross_entropy(
                    q, graph_q, seen, self.graph_temperature
                )
            return (batch.weight * losses).mean(), taken

        grad, loss, taken = gradient(objective, state["q"])
        metrics = {"loss": loss, "q": taken.mean(), "epsilon": self.epsilon(state, context)}
        return Update(self.descend(state, grad, context), metrics, taken - y)
