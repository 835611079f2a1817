"""TD3 (Fujimoto et al. 2018). Inside the agent, actions lie in [-1, 1]."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from harness.agents.base import Agent, Context, State, Update, register
from harness.agents.blocks.encoders import Observation, make_encoder
from harness.agents.blocks.losses import Loss, td_loss
from harness.agents.blocks.networks import Network, mlp
from harness.agents.blocks.optim import adam_state, adam_step, gradient
from harness.buffers.spec import Batch, Field, Spec
from harness.errors import Unsupported
from harness.params import Count, Fraction, NonNegative, Positive


class Critics(nn.Module):
    def __init__(self, spec: Spec, encoder: str, hidden: Sequence[int], actions: int, count: int) -> None:
        super().__init__()
        self.encoder, size = make_encoder(spec, encoder)
        self.heads = nn.ModuleList(mlp(size + actions, hidden, 1) for _ in range(count))

    def forward(self, obs: Observation, action: Tensor, count: int | None = None) -> Tensor:
        """``[n, critics]``, or only the first ``count`` of them."""
        both = torch.cat([self.encoder(obs), action], 1)
        return torch.cat([head(both) for head in list(self.heads)[:count]], 1)


@register("td3")
class TD3(Agent):
    """Twin delayed deterministic policy gradients."""

    def __init__(
        self,
        spec: Spec,
        *,
        hidden: tuple[Count, ...] = (256, 256),
        encoder: str = "auto",
        lr: Positive = 3e-4,
        loss: Loss = "squared",
        tau: Fraction = 0.005,
        policy_delay: Count = 2,
        exploration_noise: NonNegative = 0.1,
        target_noise: NonNegative = 0.2,
        target_noise_clip: NonNegative = 0.5,
        critics: Count = 2,
        bootstrap: Fraction = 1.0,
        reward_scale: Positive = 1.0,
    ) -> None:
        space = spec.action_space
        if not isinstance(space, Box) or space.dtype is None or space.dtype.kind != "f":
            raise Unsupported(f"TD3 needs continuous (Box) actions, but the action space is {space}.")
        if not space.is_bounded():
            raise Unsupported(
                f"TD3 needs finite action bounds, not {space}. Set them with a wrapper (env.wrappers)."
            )
        if bootstrap < 1:
            spec = spec._replace(fields={**spec.fields, "bootstrap": Field((critics,), "bool")})
        super().__init__(spec)
        self.loss, self.tau, self.policy_delay, self.reward_scale = loss, tau, policy_delay, reward_scale
        self.exploration_noise, self.critics, self.bootstrap = exploration_noise, critics, bootstrap
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip
        self.action_shape, actions = space.shape, space.low.size
        features, size = make_encoder(spec, encoder)
        self.actor = Network(nn.Sequential(features, mlp(size, hidden, actions), nn.Tanh()))
        self.critic = Network(Critics(spec, encoder, hidden, actions, critics))
        self.state = {
            **adam_state("actor", self.actor.initial, lr),
            **adam_state("critic", self.critic.initial, lr),
            "actor_target": self.actor.initial.clone(),
            "critic_target": self.critic.initial.clone(),
            "action_bounds": torch.tensor(np.stack([space.low.ravel(), space.high.ravel()])),
        }

    def annotate(self, action: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        if self.bootstrap == 1:
            return {}
        return {"bootstrap": rng.random((len(action), self.critics)) < self.bootstrap}

    def observe(self, state: State, obs: Observation) -> Observation:
        return obs

    def unit(self, state: State, action: Tensor) -> Tensor:
        """Stored actions, scaled to [-1, 1]."""
        low, high = state["action_bounds"].unbind()
        return (2 * (action.reshape(len(action), -1) - low) / (high - low).clamp(min=1e-12) - 1).float()

    def act(self, state: State, obs: Observation, context: Context) -> Tensor:
        action = self.actor(state["actor"], self.observe(state, obs))
        if context.explore:
            action = action + self.exploration_noise * context.normal(*action.shape)
        low, high = state["action_bounds"].unbind()
        return (low + (action + 1) / 2 * (high - low)).clamp(low, high).reshape(-1, *self.action_shape)

    def variant(self, updates: int) -> bool:
        """Whether this update also moves the actor and the targets."""
        return (updates + 1) % self.policy_delay == 0

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        obs, next_obs = self.observe(state, batch.obs), self.observe(state, batch.next_obs)
        action = self.unit(state, batch.action)
        clip = self.target_noise_clip
        noise = (self.target_noise * context.normal(*action.shape)).clamp(-clip, clip)
        next_action = (self.actor(state["actor_target"], next_obs) + noise).clamp(-1, 1)
        next_value = self.critic(state["critic_target"], next_obs, next_action).amin(1)
        y = (self.reward_scale * batch.reward + batch.discount * next_value).unsqueeze(1)
        weight = batch.weight.unsqueeze(1) * (batch.extras["bootstrap"] if self.bootstrap < 1 else 1)

        def critic_objective(weights: Tensor) -> tuple[Tensor, ...]:
            q = self.critic(weights, obs, action)
            return (weight * td_loss(q - y, self.loss)).sum(1).mean(), q

        grad, loss, q = gradient(critic_objective, state["critic"])
        new, metrics = adam_step(state, "critic", grad), {"loss": loss, "q": q.mean()}

        def actor_objective(weights: Tensor) -> tuple[Tensor, ...]:
            pi = self.actor(weights, obs)
            return (self.actor_loss(state, batch, context, pi, self.critic(new["critic"], obs, pi, 1)),)

        if context.variant:
            grad, metrics["actor_loss"] = gradient(actor_objective, state["actor"])
            new |= adam_step(state, "actor", grad)
            for name in ("actor", "critic"):
                new[f"{name}_target"] = state[f"{name}_target"].lerp(new[name], self.tau)
        return Update(new, metrics, (q - y).abs().amax(1))

    def actor_loss(self, state: State, batch: Batch, context: Context, pi: Tensor, q: Tensor) -> Tensor:
        return -q.mean()
