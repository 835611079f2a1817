"""QR-DQN (Dabney et al. 2018): Q-learning of the return's quantiles."""

from typing import Annotated, Any

from torch import Tensor, nn

from harness.agents.base import Context, State, Update, register
from harness.agents.blocks.encoders import Observation
from harness.agents.blocks.losses import masked, quantile_loss, take
from harness.agents.blocks.networks import Noise, QHead
from harness.agents.qlearning import QLearning
from harness.buffers.spec import Batch, Spec
from harness.params import Range


@register("qrdqn")
class QRDQN(QLearning):
    """Quantile regression DQN. Its network gives ``[n, quantiles, actions]``."""

    def __init__(
        self, spec: Spec, *, quantiles: Annotated[int, Range(1, 1000)] = 32, double: bool = True, **base: Any
    ) -> None:
        self.quantiles, self.double = quantiles, double
        super().__init__(spec, **base)

    def network(self, torso: nn.Module, features: int, dueling: bool) -> nn.Module:
        return nn.Sequential(torso, QHead(features, self.actions.n, dueling, self.linear, self.quantiles))

    def q_values(self, state: State, obs: Observation, context: Context) -> Tensor:
        return super().q_values(state, obs, context).mean(1)

    def targets(self, state: State, batch: Batch, noise: Noise | None = None) -> Tensor:
        """``[n, quantiles]``: equally likely samples of each row's return."""
        next_quantiles = self.q(state["target"], batch.next_obs, noise=noise)
        chooser = self.q(state["q"], batch.next_obs, noise=noise) if self.double else next_quantiles
        best = masked(chooser.mean(1), batch.extras.get("next_action_mask")).argmax(1, keepdim=True)
        reward, discount = self.reward_scale * batch.reward.unsqueeze(1), batch.discount.unsqueeze(1)
        return reward + discount * take(next_quantiles, best)

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        action = self.actions.from_env(batch.action).unsqueeze(1)
        y = self.targets(state, batch, context.normal)

        def objective(weights: Tensor) -> tuple[Tensor, ...]:
            taken = take(self.q(weights, batch.obs, noise=context.normal), action)
            losses = quantile_loss(taken, y, self.loss)
            # As in Rainbow, a row's priority is its loss. Per quantile, it is the size of a TD error.
            return (batch.weight * losses).mean(), taken.mean(), losses / self.quantiles

        return self.descend(state, objective, context)

    def signals(self, state: State, batch: Batch, context: Context) -> dict[str, Tensor]:
        action, y = self.actions.from_env(batch.action).unsqueeze(1), self.targets(state, batch).mean(1)
        taken, target = (take(self.q(state[name], batch.obs), action) for name in ("q", "target"))
        q = taken.mean(1)
        spread = (taken - q.unsqueeze(1)).square().mean(1).sqrt()
        return {"td": q - y, "target_td": target.mean(1) - y, "q": q, "return_std": spread}
