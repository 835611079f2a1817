"""From a run's dataset to a full buffer."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from harness.agents.base import Agent
from harness.buffers import Batch, Buffer, Spec
from harness.config.schema import Config
from harness.errors import HarnessError
from harness.training.streams import stream

if TYPE_CHECKING:
    from harness.datasets import Dataset

log = logging.getLogger("harness")


def read_dataset(config: Config, spec: Spec | None, columns: tuple[str, ...]) -> Dataset:
    from harness.datasets import open_dataset

    options = {name: getattr(config.dataset, name) for name in ("fields", "limit", "fraction", "download")}
    if spec:
        options |= {"observation_space": spec.observation_space, "action_space": spec.action_space}
    return open_dataset(config.dataset.path, columns=columns, **options)


def return_priorities(returns: np.ndarray, base: float) -> np.ndarray:
    """ReD (Yue et al.): each episode's return scaled to [0, 1], plus ``base``."""
    return (returns - returns.min()) / (np.ptp(returns) or 1.0) + base


def fill(config: Config, agent: Agent, data: Dataset, buffer: Buffer) -> None:
    mean = np.mean(data.episode_returns)
    log.info(
        f"Dataset: {len(data):,} steps in {len(data.episode_returns):,} episodes, mean return {mean:.1f}."
    )
    for warning in data.warnings:
        log.warning(warning)
    rng, first, priority = np.random.default_rng(stream(config, "annotate")), 0, None
    if config.dataset.priority:
        if not hasattr(buffer, "priorities"):
            raise HarnessError("dataset.priority needs a buffer that keeps priorities. Use experiment=red.")
        priority = return_priorities(data.episode_returns, config.dataset.priority_base).repeat(
            data.episode_lengths.astype(np.int64)
        )
    clip = config.env.reward_clip
    for chunk in data.chunks():
        count = len(chunk.reward)
        blank = {
            name: np.zeros((count, *column.shape), column.dtype) for name, column in agent.spec.fields.items()
        }
        given = {
            key: value
            for key, value in chunk.extras.items()
            if key in blank or key.removeprefix("next_") in blank
        }
        buffer.extend(
            *chunk._replace(reward=chunk.reward.clip(-clip, clip) if clip else chunk.reward)[:6],
            extras=blank | agent.annotate(chunk.action, rng) | given,
            priority=None if priority is None else priority[first : first + count],
        )
        first += count
    agent.study(_batches(buffer))


def _batches(buffer: Buffer) -> Iterator[Batch]:
    ids = buffer.ids()
    for first in range(0, len(ids), 4096):
        yield buffer.get(ids[first : first + 4096])
