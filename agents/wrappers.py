"""What any agent can be given from outside: normalised observations, and resets."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.agents.base import Agent, Context, State, Update, draws_of
from harness.agents.blocks.encoders import Observation
from harness.agents.blocks.normalizer import Normalizer
from harness.buffers.spec import Batch
from harness.errors import HarnessError
from harness.spaces import tree_map

OF_THE_DATA = ("obs_", "data.")  # how the names of entries begin that describe the data, not what was learned
_CLIP = 10.0  # deviations: a feature that has hardly varied so far would otherwise explode once it does


class Wrapper(Agent):
    """Passes everything on to ``inner``, whose state it shares and adds its own entries to."""

    def __init__(self, inner: Agent, entries: State) -> None:
        if taken := sorted(entries.keys() & inner.state.keys()):
            raise HarnessError(f"{type(inner).__name__} has a state entry of its own named '{taken[0]}'.")
        self.inner, self.spec, self.draws = inner, inner.spec, draws_of(inner)
        self.needs, self.offline, self.dataset_columns = inner.needs, inner.offline, inner.dataset_columns
        inner.state.update(entries)

    @property
    def state(self) -> State:
        return self.inner.state

    @state.setter
    def state(self, state: State) -> None:
        self.inner.state = state

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)

    def act(self, state: State, obs: Observation, context: Context) -> Tensor | tuple[Tensor, Tensor]:
        return self.inner.act(state, obs, context)

    def variant(self, updates: int) -> Hashable:
        return self.inner.variant(updates)

    def advance(self, before: int, after: int) -> None:
        self.inner.advance(before, after)

    def annotate(self, action: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self.inner.annotate(action, rng)


def unwrapped(agent: Agent) -> Agent:
    return unwrapped(agent.inner) if isinstance(agent, Wrapper) else agent


class Normalized(Wrapper):
    """Shows the agent each feature in deviations from its mean, over all the batches trained on so far."""

    def __init__(self, inner: Agent) -> None:
        self._normalizer = Normalizer(inner.spec.observation_space)
        super().__init__(inner, self._normalizer.initial | {"obs_batches": torch.zeros(())})
        # An agent with its own `prepare` must get normalised rows there, and so already has them in `update`.
        self._early = type(inner).prepare is not Agent.prepare
        if callable(signals := getattr(inner, "signals", None)):
            self.signals = lambda state, batch, context: signals(state, self._batch(state, batch), context)
        if callable(values := getattr(inner, "action_values", None)):
            self.action_values = lambda state, obs, context: values(state, self._obs(state, obs), context)

    def act(self, state: State, obs: Observation, context: Context) -> Tensor | tuple[Tensor, Tensor]:
        return self.inner.act(state, self._obs(state, obs), context)

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        if self._early:
            return self.inner.update(state, batch, context)
        statistics = self._merged(state, batch.obs, batch.mask)
        new, metrics, errors = self.inner.update(state, self._batch(statistics, batch), context)
        return Update({**new, **statistics}, metrics, errors)

    def prepare(self, batch: Batch) -> Batch:
        if not self._early:
            return batch
        real = None if batch.mask is None else self._tensors(batch.mask)
        for key, value in self._merged(self.state, self._tensors(batch.obs), real).items():
            self.state[key].copy_(value)
        return self.inner.prepare(self._arrays(batch))

    def study(self, dataset: Iterable[Batch]) -> None:
        dataset = list(dataset) if isinstance(dataset, Iterator) else dataset
        # Each row counts as a batch, so that the dataset's statistics move only slowly in training.
        self.state["obs_batches"].fill_(self._normalizer.fit(self.state, dataset))
        self.inner.study(_Mapped(self._arrays, dataset))

    def _merged(self, state: State, obs: Observation, real: Tensor | None) -> State:
        batches = state["obs_batches"] + 1
        return self._normalizer.merged(state, obs, real, 1 / batches) | {"obs_batches": batches}

    def _obs(self, statistics: State, obs: Observation) -> Observation:
        return self._normalizer.apply(statistics, obs, _deviations)

    def _batch(self, statistics: State, batch: Batch) -> Batch:
        obs, next_obs = self._obs(statistics, batch.obs), self._obs(statistics, batch.next_obs)
        return dataclasses.replace(batch, obs=obs, next_obs=next_obs)

    def _tensors(self, arrays: Any) -> Any:
        return tree_map(lambda part: torch.as_tensor(part, device=self.state["obs_batches"].device), arrays)

    def _arrays(self, batch: Batch) -> Batch:
        """`_batch`, for NumPy arrays."""
        pair = (self._obs(self.state, self._tensors(obs)) for obs in (batch.obs, batch.next_obs))
        obs, next_obs = tree_map(lambda part: part.cpu().numpy(), tuple(pair))
        return dataclasses.replace(batch, obs=obs, next_obs=next_obs)


def _deviations(values: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    # The least deviation follows the mean's rounding error, since any fixed one would drown a tiny feature.
    scaled = ((values.float() - mean) / torch.maximum(std, 1e-6 * mean.abs() + 1e-15)).clamp(-_CLIP, _CLIP)
    return scaled.to(values.dtype) if values.is_floating_point() else scaled


@dataclasses.dataclass
class _Mapped:
    """``map`` that can be gone through again."""

    function: Callable[[Batch], Batch]
    batches: Iterable[Batch]

    def __iter__(self) -> Iterator[Batch]:
        return map(self.function, self.batches)


class Resetting(Wrapper):
    """Starts the agent afresh every so many updates (Nikishin et al. 2022), from ``fresh(seed)``."""

    def __init__(self, inner: Agent, every: int, fresh: Callable[[int], State], seed: int) -> None:
        super().__init__(inner, {"reset.updates": torch.tensor(0), "reset.seed": torch.tensor(seed)})
        self._every, self._fresh, self._studied = every, fresh, set[str]()

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        new, metrics, errors = self.inner.update(state, batch, context)
        return Update({**new, "reset.updates": state["reset.updates"] + 1}, metrics, errors)

    def prepare(self, batch: Batch) -> Batch:
        """Resetting before an update, not after one, leaves a run's last weights as they were trained."""
        updates = int(self.state["reset.updates"])
        if updates and updates % self._every == 0:
            seed = np.random.SeedSequence([int(self.state["reset.seed"]), updates]).generate_state(1)
            for key, tensor in self._fresh(int(seed[0])).items():
                if key not in self._studied and not key.startswith(OF_THE_DATA):
                    self.state[key].copy_(tensor)
        return self.inner.prepare(batch)

    def study(self, dataset: Iterable[Batch]) -> None:
        before = {key: tensor.clone() for key, tensor in self.state.items()}
        self.inner.study(dataset)
        self._studied = {key for key, tensor in before.items() if not tensor.equal(self.state[key])}
