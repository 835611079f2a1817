"""TD3+BC (Fujimoto and Gu 2021): TD3 whose actor is also pulled towards the stored actions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.agents.base import Context, State, Update, register
from harness.agents.blocks.encoders import Observation
from harness.agents.blocks.normalizer import Normalizer
from harness.agents.blocks.optim import gradient
from harness.agents.td3 import TD3
from harness.buffers.spec import Batch, Field, Spec
from harness.params import Fraction, NonNegative


@register("td3_bc")
class TD3BC(TD3):
    """TD3 with behaviour cloning, for datasets."""

    offline = True

    def __init__(
        self,
        spec: Spec,
        *,
        alpha: NonNegative = 2.5,
        normalize: bool = True,
        clone_target: str | None = None,
        clone_end: Fraction = 0.1,
        **base: Any,
    ) -> None:
        if clone_target:
            spec = spec._replace(fields={**spec.fields, clone_target: Field(spec.action_space.shape or ())})
            self.dataset_columns = (clone_target,)
        super().__init__(spec, **base)
        self.clone_only, self.clone_target = alpha == 0, clone_target
        self.state |= {"alpha": torch.tensor(alpha), "clone_end": torch.tensor(clone_end)}
        self._normalizer = Normalizer(spec.observation_space) if normalize else None
        self.state |= self._normalizer.initial if self._normalizer else {}
        self._started = False

    def study(self, dataset: Iterable[Batch]) -> None:
        if self._normalizer:
            self._normalizer.fit(self.state, dataset, extra_std=1e-3)

    def prepare(self, batch: Batch) -> Batch:
        """With no dataset to study, the first batch stands in for one."""
        if not self._started and self._normalizer:
            self._started = True
            trained = self.state["critic.m_bias"] or self.state["actor.m_bias"]
            blank = self._normalizer.initial
            if not trained and all(self.state[key].cpu().equal(blank[key]) for key in blank):
                self.study([batch])
        return batch

    def observe(self, state: State, obs: Observation) -> Observation:
        if not self._normalizer:
            return obs
        return self._normalizer.apply(state, obs, lambda values, mean, std: (values.float() - mean) / std)

    def annotate(self, action: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return super().annotate(action, rng) | ({self.clone_target: action} if self.clone_target else {})

    def cloning_errors(self, state: State, batch: Batch, pi: Tensor) -> Tensor:
        wanted = batch.extras[self.clone_target] if self.clone_target else batch.action
        return (pi - self.actions.from_env(state, wanted)).square().mean(1)

    def actor_loss(self, state: State, batch: Batch, context: Context, pi: Tensor, q: Tensor) -> Tensor:
        lam = state["alpha"] / q.detach().abs().mean().clamp(min=1e-8)
        cloning_weight = 1 + (state["clone_end"] - 1) * context.progress
        return -lam * q.mean() + cloning_weight * self.cloning_errors(state, batch, pi).mean()

    def variant(self, updates: int) -> bool:
        return self.clone_only or super().variant(updates)

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        if not self.clone_only:
            return super().update(state, batch, context)

        def objective(weights: Tensor) -> tuple[Tensor, ...]:
            errors = self.cloning_errors(state, batch, self.actor(weights, self.observe(state, batch.obs)))
            return (batch.weight * errors).mean(), errors

        grad, loss, errors = gradient(objective, state["actor"])
        return Update(self.descend(state, "actor", grad, context), {"loss": loss}, errors)

    def signals(self, state: State, batch: Batch, context: Context) -> dict[str, Tensor]:
        if not self.clone_only:
            return super().signals(state, batch, context)
        pi = self.policy(state, self.observe(state, batch.obs), None)
        return {"td": self.cloning_errors(state, batch, pi)}  # the critics are never trained
