"""What the Q-learning agents share: acting, the double Q target, the optimiser and the target network."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from harness.agents.base import Agent, Context, State, Update
from harness.agents.blocks.actions import Columns
from harness.agents.blocks.encoders import Observation, make_encoder
from harness.agents.blocks.losses import Loss, double_q, masked, take
from harness.agents.blocks.networks import Layer, Network, Noise, NoisyLinear, QHead, mlp
from harness.agents.blocks.optim import Objective, adam_state, adam_step, gradient
from harness.buffers.spec import Batch, Spec
from harness.params import Count, Fraction, Positive


@dataclass(frozen=True)
class Epsilon:
    """Falls from ``start`` to ``end`` over this ``fraction`` of the run."""

    start: Fraction = 1.0
    end: Fraction = 0.05
    fraction: Fraction = 0.2


class QLearning(Agent):
    double = True  # the online network picks the next action, and the target network values it

    def __init__(
        self,
        spec: Spec,
        *,
        hidden: tuple[Count, ...] = (64, 64),
        encoder: str = "auto",
        encoder_kwargs: dict[str, object] | None = None,
        dueling: bool = False,
        noisy: bool = False,
        noisy_sigma: Positive = 0.5,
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
        self.actions = Columns(spec.action_space, "Q-learning")
        self.loss, self.max_grad_norm, self.reward_scale = loss, max_grad_norm, reward_scale
        self.target_every, self.tau = target_every, tau
        self._noisy = noisy
        self.linear: Layer = functools.partial(NoisyLinear, sigma=noisy_sigma) if noisy else nn.Linear
        features, size = make_encoder(spec, encoder, encoder_kwargs)
        torso = nn.Sequential(features, mlp(size, hidden, linear=self.linear))
        self.q = Network(self.network(torso, (size, *hidden)[-1], dueling))
        self.state = {
            **adam_state("q", self.q.initial, lr),
            "target": self.q.initial.clone(),
            "lr_decay": torch.tensor(lr_decay),
            "epsilon": torch.tensor([epsilon.start, epsilon.end, max(epsilon.fraction, 1e-9)]),
        }

    def network(self, torso: nn.Module, features: int, dueling: bool) -> nn.Module:
        return nn.Sequential(torso, QHead(features, self.actions.n, dueling, self.linear))

    def act(self, state: State, obs: Observation, context: Context) -> Tensor | tuple[Tensor, Tensor]:
        return self.choose(state, self.q_values(state, obs, context), context)

    def action_values(self, state: State, obs: Observation, context: Context) -> Tensor:
        return self.q_values(state, obs, context) / self.reward_scale

    def q_values(self, state: State, obs: Observation, context: Context) -> Tensor:
        """``[n, actions]``. While exploring, each env has its own draw of a noisy network."""
        return self.q(state["q"], obs, noise=context.normal if context.explore else None, each_row=True)

    def choose(self, state: State, q: Tensor, context: Context) -> Tensor:
        if context.explore and not self._noisy:
            noise = context.uniform(len(q), 1 + self.actions.n)
            q = torch.where(noise[:, :1] < self.epsilon(state, context), noise[:, 1:], q)
        return self.actions.to_env(masked(q, context.mask).argmax(-1))

    def epsilon(self, state: State, context: Context) -> Tensor:
        start, end, fraction = state["epsilon"].unbind()
        return start + (end - start) * (context.progress / fraction).clamp(max=1.0)

    def targets(self, state: State, batch: Batch, noise: Noise | None = None) -> Tensor:
        """What each row's Q should be: its reward, and the discounted value of the next state."""
        next_q = self.q(state["target"], batch.next_obs, noise=noise)
        chooser = self.q(state["q"], batch.next_obs, noise=noise) if self.double else next_q
        next_value = double_q(next_q, chooser, batch.extras.get("next_action_mask"))
        return self.reward_scale * batch.reward + batch.discount * next_value

    def signals(self, state: State, batch: Batch, context: Context) -> dict[str, Tensor]:
        action, y = self.actions.from_env(batch.action), self.targets(state, batch)
        q, target_q = (take(self.q(state[name], batch.obs), action) for name in ("q", "target"))
        return {"td": q - y, "target_td": target_q - y, "q": q}

    def descend(self, state: State, objective: Objective, context: Context) -> Update:
        """One step down ``objective(weights)``, which returns the loss, the mean Q, and each row's error."""
        grad, loss, q, errors = gradient(objective, state["q"])
        new = adam_step(state, "q", grad, self.max_grad_norm, 1 - state["lr_decay"] * context.progress)
        if self.tau is not None:
            new["target"] = state["target"].lerp(new["q"], self.tau)
        exploration = {} if self._noisy else {"epsilon": self.epsilon(state, context)}
        return Update(new, {"loss": loss, "q": q, **exploration}, errors)

    def advance(self, before: int, after: int) -> None:
        if self.tau is None and after // self.target_every > before // self.target_every:
            self.state["target"].copy_(self.state["q"])
