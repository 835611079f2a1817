"""Recurrent replay with stored state and burn-in (Kapturowski et al. 2019)."""

from typing import Any

import torch
from torch import Tensor, nn

from harness.agents.base import Context, State, Update, register
from harness.agents.blocks.draws import Windows
from harness.agents.blocks.encoders import Observation
from harness.agents.blocks.losses import double_q, take, td_loss, window_returns
from harness.agents.blocks.networks import GRU, QHead
from harness.agents.qlearning import QLearning
from harness.buffers.spec import Batch, Field, Spec
from harness.params import Count, Natural
from harness.spaces import tree_map


class RecurrentQ(nn.Module):
    def __init__(self, torso: nn.Module, core: GRU, head: QHead) -> None:
        super().__init__()
        self.torso, self.core, self.head = torso, core, head

    def forward(self, obs: Observation, memory: Tensor, *burn_in: int | Tensor) -> tuple[Tensor, Tensor]:
        """Q values ``[n, T, actions]`` and the last recurrent state."""
        features = self.torso(tree_map(lambda x: x.flatten(0, 1), obs))
        states = self.core(features.unflatten(0, (len(memory), -1)), memory, *burn_in)
        return self.head(states), states[:, -1]


@register("r2d2")
class R2D2(QLearning):
    """Double Q-learning with a GRU, trained on windows."""

    needs = Windows.needs

    def __init__(self, spec: Spec, *, memory: Count = 64, burn_in: Natural = 4, **base: Any) -> None:
        self.memory, self.burn_in, self.n_step, self.draws = memory, burn_in, spec.n_step, Windows(burn_in)
        # The network must see every step, so rows stay one step long and `update` sums the n steps.
        super().__init__(spec._replace(n_step=1, fields={**spec.fields, "memory": Field((memory,))}), **base)

    def network(self, torso: nn.Module, features: int, dueling: bool) -> nn.Module:
        return RecurrentQ(torso, GRU(features, self.memory), QHead(self.memory, self.actions.n, dueling))

    def act(self, state: State, obs: Observation, context: Context) -> tuple[Tensor, Tensor]:
        q, memory = self.q(state["q"], tree_map(lambda x: x.unsqueeze(1), obs), context.memory)
        return self.choose(state, q[:, 0], context), memory

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        length = batch.mask.shape[1]
        obs = tree_map(lambda now, after: torch.cat([now[:, :1], after], 1), batch.obs, batch.next_obs)
        memory = batch.extras["memory"][:, 0]
        # An episode's first state is zero under any weights. It needs no burn-in, and without this
        # exception no episode's first steps would ever be trained.
        exact = (memory == 0).all(-1, keepdim=True)
        trained = batch.mask & (exact | (torch.arange(length, device=memory.device) >= self.burn_in))
        next_q = self.q(state["target"], obs, memory)[0][:, 1:]

        def objective(weights: Tensor) -> tuple[Tensor, ...]:
            q, _ = self.q(weights, obs, memory, self.burn_in, exact)
            next_value = double_q(next_q, q[:, 1:].detach(), batch.extras.get("next_action_mask"))
            reward = self.reward_scale * batch.reward
            y = window_returns(reward, batch.discount, next_value, batch.mask, self.n_step)
            taken = take(q[:, :-1], self.column(batch.action))
            losses = trained * batch.weight * td_loss(taken - y, self.loss)
            mean_q = (batch.mask * taken).sum() / batch.mask.sum()
            return losses.sum() / trained.sum().clamp(min=1), mean_q, batch.mask * (taken - y)

        return self.descend(state, objective, context)
