"""Builds a run's parts from its config, and refuses parts that do not fit together."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from harness import spaces
from harness.agents.base import Agent, draws_of
from harness.agents.blocks.draws import Windows
from harness.buffers import Buffer, Spec, make
from harness.compute.agents import build_agent
from harness.config import presets
from harness.config.schema import Config, class_name, own_keys
from harness.errors import HarnessError, Unsupported
from harness.registry import BUFFERS
from harness.training.feed import WindowSource
from harness.training.offline import fill, read_dataset
from harness.training.streams import stream, stream_seed
from harness.training.task import env_spec

log = logging.getLogger("harness")

# D4RL's returns of a random policy and of an expert.
_REFERENCE_SCORES = {
    "Hopper": (-20.27, 3234.3),
    "HalfCheetah": (-280.18, 12135.0),
    "Walker2d": (1.63, 4592.3),
}


@dataclass
class Parts:
    spec: Spec  # the task's, before the agent adds fields
    agent: Agent
    buffers: dict[str, Buffer]
    facts: dict[str, Any]  # for the summary


def build(config: Config, folder: Path) -> Parts:
    if config.env.id is None and config.steps:
        raise HarnessError(f"steps={config.steps} needs an env. Start a run with env=NAME or env.id=ID.")
    spec, threshold = env_spec(config) if config.env.id else (None, None)
    data = None
    if spec is None:
        data = read_dataset(config, None, ())
        spec = Spec(data.observation_space, data.action_space, 1, config.train.gamma, config.train.n_step)
    agent = _agent(config, spec)
    buffers = {}
    if config.env.id:
        buffers["buffer"] = _buffer(config, agent, agent.spec, folder, "buffer")
    scores = _REFERENCE_SCORES.get(re.sub(r"-v\d+$", "", config.env.id or ""))
    facts: dict[str, Any] = {"reward_threshold": threshold, "reference_scores": scores}
    if config.dataset.path:
        columns = (*spec.fields, *agent.dataset_columns)
        data = data if data is not None and not columns else read_dataset(config, spec, columns)
        buffers["dataset"] = _buffer(
            config, agent, agent.spec._replace(num_envs=1), folder, "dataset", len(data)
        )
        fill(config, agent, data, buffers["dataset"])
        facts |= {
            "reference_scores": data.reference_scores or scores,
            "dataset_fingerprint": data.fingerprint,
        }
        facts["dataset_return"] = float(np.mean(data.episode_returns))
    elif agent.offline:
        log.warning(
            f"There is no dataset.path, so {config.agent['name']} trains online against its own replay."
        )
    return Parts(spec, agent, buffers, facts)


def _agent(config: Config, spec: Spec) -> Agent:
    try:
        return build_agent(config.agent, spec, stream_seed(config, "weights"))
    except Unsupported as error:
        kind = "discrete" if isinstance(spec.action_space, spaces.DISCRETE) else "continuous"
        fitting = presets.agents_for(kind)
        hint = "" if config.agent["name"] in fitting else f" Agents for {kind} actions: {', '.join(fitting)}."
        raise Unsupported(
            f"agent={config.agent['name']} does not fit {config.env.id or 'the dataset'}: {error}{hint}"
        ) from error


def _buffer(
    config: Config, agent: Agent, spec: Spec, folder: Path, role: str, capacity: int | None = None
) -> Buffer:
    name, keys = class_name(config.buffer), own_keys(config.buffer)
    if capacity is not None:
        keys["capacity"] = capacity
    if keys.get("directory", "") is None:
        keys["directory"] = str(folder)
    draws = draws_of(agent)
    needs = agent.needs | draws.needs
    try:
        buffer = make(name, spec, seed=stream(config, role), **keys)
        if missing := needs - buffer.provides:
            raise Unsupported(
                f"The run needs {' and '.join(sorted(missing))}, which this buffer does not provide."
            )
    except Unsupported as error:
        fitting = ", ".join(f"buffer={other}" for other in _buffers_that_fit(spec, needs)) or "none"
        pair = f"agent={config.agent['name']} on {config.env.id or 'the dataset'}"
        raise Unsupported(f"buffer={name} does not fit {pair}. {error} What fits: {fitting}.") from error
    if isinstance(draws, Windows) and draws.burn_in >= (length := cast(WindowSource, buffer).length):
        raise HarnessError(f"agent.burn_in ({draws.burn_in}) must be less than buffer.length ({length}).")
    return buffer


def _buffers_that_fit(spec: Spec, needs: frozenset[str]) -> Iterator[str]:
    logging.disable(logging.INFO)  # each would announce its memory
    try:
        for name in BUFFERS.names():
            try:
                if needs <= make(name, spec, capacity=64 * spec.num_envs).provides:
                    yield name
            except Unsupported:
                continue
            except Exception as error:  # someone's plugin must not hide the refusal that this is a hint for
                log.warning(f"buffer={name} could not be tried: {error}")
    finally:
        logging.disable(logging.NOTSET)


def choose_device(wanted: str, agent: Agent) -> str:
    present = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if wanted == "auto":
        # A small network's time goes to the calls, not the arithmetic, and a GPU's calls cost more.
        large = max(tensor.numel() for tensor in agent.state.values()) > 1_000_000
        return "cuda" if large and present["cuda"] else "cpu"
    if not present[wanted]:
        raise HarnessError(
            f"device={wanted}, but torch {torch.__version__} finds no such device. Use device=cpu."
        )
    return wanted
