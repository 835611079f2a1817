"""TD3+BC (Fujimoto and Gu 2021): TD3 whose actor is also pulled towards the stored actions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness import spaces
from harness.agents.base import Context, State, Update, register
from harness.agents.blocks.encoders import Observation
from harness.agents.blocks.optim import adam_step, gradient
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
        self._leaves = spaces.leaves(spec.observation_space)
        self._normalized = [
            i for i, (_, leaf) in enumerate(self._leaves) if normalize and leaf.dtype.kind == "f"
        ]
        for i in self._normalized:
            shape = self._leaves[i][1].shape
            self.state |= {f"obs_mean.{i}": torch.zeros(shape), f"obs_std.{i}": torch.ones(shape)}

    def study(self, dataset: Iterable[Batch]) -> None:
        count, origins = 0, dict[int, np.ndarray]()
        sums = {i: np.zeros((2, *self._leaves[i][1].shape)) for i in self._normalized}
        for batch in dataset:
            count += len(batch)
            for i in self._normalized:
                values = spaces.pick(batch.obs, self._leaves[i][0]).astype(np.float64)
                values -= origins.setdefault(i, values.mean(0))  # keeps the sum of squares precise
                sums[i] += values.sum(0), np.square(values).sum(0)
        for i in self._normalized:
            mean, square = sums[i] / count
            self.state[f"obs_mean.{i}"].copy_(torch.tensor(origins[i] + mean))
            self.state[f"obs_std.{i}"].copy_(torch.tensor(np.sqrt(np.maximum(square - mean**2, 0)) + 1e-3))

    def observe(self, state: State, obs: Observation) -> Observation:
        parts = [spaces.pick(obs, path) for path, _ in self._leaves]
        for i in self._normalized:
            parts[i] = (parts[i].float() - state[f"obs_mean.{i}"]) / state[f"obs_std.{i}"]
        return spaces.assemble(self.spec.observation_space, iter(parts))

    def annotate(self, action: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return super().annotate(action, rng) | ({self.clone_target: action} if self.clone_target else {})

    def cloning_errors(self, state: State, batch: Batch, pi: Tensor) -> Tensor:
        wanted = batch.extras[self.clone_target] if self.clone_target else batch.action
        return (pi - self.unit(state, wanted)).square().mean(1)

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
        return Update(adam_step(state, "actor", grad), {"loss": loss}, errors)
