"""What the Q-learning agents share: epsilon-greedy acting, the optimiser and the target network."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from harness.agents.base import Agent, Context, State, Update
from harness.agents.blocks.encoders import Observation, make_encoder
from harness.agents.blocks.losses import Loss, masked
from harness.agents.blocks.networks import Network, QHead, mlp
from harness.agents.blocks.optim import Objective, adam_state, adam_step, gradient
from harness.buffers.spec import Spec
from harness.params import Count, Fraction, Positive
from harness.spaces import DiscreteActions


@dataclass(frozen=True)
class Epsilon:
    """Falls from ``start`` to ``end`` over this ``fraction`` of the run."""

    start: Fraction = 1.0
    end: Fraction = 0.05
    fraction: Fraction = 0.2


class QLearning(Agent):
    def __init__(
        self,
        spec: Spec,
        *,
        hidden: tuple[Count, ...] = (64, 64),
        encoder: str = "auto",
        dueling: bool = False,
        lr: Positive = 1e-3,
        lr_decay: Fraction = 0.0,
        loss: Loss = "huber",
        max_grad_norm: Positive | None = 10.0,
        target_every: Count = 500,
        tau: Fraction | None = None,
        reward_scale: Positive = 1.0,
        epsilon: Epsilon = Epsilon(),
    ) -> None:
        super().__init__(spec)
        self.actions = DiscreteActions(spec.action_space, "Q-learning")
        self.loss, self.max_grad_norm, self.reward_scale = loss, max_grad_norm, reward_scale
        self.target_every, self.tau = target_every, tau
        features, size = make_encoder(spec, encoder)
        torso = nn.Sequential(features, mlp(size, hidden))
        self.q = Network(self.network(torso, (size, *hidden)[-1], dueling))
        self.state = {
            **adam_state("q", self.q.initial, lr),
            "target": self.q.initial.clone(),
            "lr_decay": torch.tensor(lr_decay),
            "epsilon": torch.tensor([epsilon.start, epsilon.end, max(epsilon.fraction, 1e-9)]),
        }

    def network(self, torso: nn.Module, features: int, dueling: bool) -> nn.Module:
        return nn.Sequential(torso, QHead(features, self.actions.n, dueling))

    def act(self, state: State, obs: Observation, context: Context) -> Tensor | tuple[Tensor, Tensor]:
        return self.choose(state, self.q(state["q"], obs), context)

    def choose(self, state: State, q: Tensor, context: Context) -> Tensor:
        if context.explore:
            noise = context.uniform(len(q), 1 + self.actions.n)
            q = torch.where(noise[:, :1] < self.epsilon(state, context), noise[:, 1:], q)
        number = masked(q, context.mask).argmax(-1)
        if self.actions.table.ndim == 1:
            return number + int(self.actions.first[0])
        return torch.as_tensor(self.actions.table, device=q.device)[number]

    def epsilon(self, state: State, context: Context) -> Tensor:
        start, end, fraction = state["epsilon"].unbind()
        return start + (end - start) * (context.progress / fraction).clamp(max=1.0)

    def column(self, action: Tensor) -> Tensor:
        """The column of Q that each stored action stands for."""
        if self.actions.table.ndim == 1:
            return action.long() - int(self.actions.first[0])
        first, strides = (
            torch.as_tensor(array, device=action.device)
            for array in (self.actions.first, self.actions.strides)
        )
        return ((action.flatten(1 - self.actions.table.ndim).long() - first) * strides).sum(-1)

    def descend(self, state: State, objective: Objective, context: Context) -> Update:
        """One step down ``objective(weights)``, which returns the loss, the mean Q, and each row's error."""
        grad, loss, q, errors = gradient(objective, state["q"])
        new = adam_step(state, "q", grad, self.max_grad_norm, 1 - state["lr_decay"] * context.progress)
        if self.tau is not None:
            new["target"] = state["target"].lerp(new["q"], self.tau)
        return Update(new, {"loss": loss, "q": q, "epsilon": self.epsilon(state, context)}, errors)

    def advance(self, before: int, after: int) -> None:
        if self.tau is None and after // self.target_every > before // self.target_every:
            self.state["target"].copy_(self.state["q"])
