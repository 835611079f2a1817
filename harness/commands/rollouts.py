"""``eval`` and ``collect``: rolling a trained policy out."""

from __future__ import annotations

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness import params, spaces
from harness.agents.base import Agent
from harness.compute import compiler
from harness.compute.calls import Actor
from harness.compute.executor import Backend
from harness.config.schema import Config
from harness.envs.group import EnvGroup, RandomActions
from harness.envs.player import Player, private_global_random
from harness.errors import HarnessError, require
from harness.runs.folder import RunFolder
from harness.runs.policies import load_agent
from harness.training.evaluation import PURPOSES, averages, evaluate

_WORTH_COMPILING = 100_000  # steps


def _open(run: Path, best: bool, seed: int | None) -> tuple[Config, Agent]:
    config = RunFolder.existing(run).config({} if seed is None else {"seed": seed})
    if config.env.id is None:
        raise HarnessError(
            f"{run} was trained without an env. Use harness.load_policy to run it on one of yours."
        )
    torch.set_num_threads(config.threads)
    return config, load_agent(run, best)


def evaluate_run(
    run: Path, episodes: int, video: Path | None, best: bool, seed: int | None, overwrite: bool
) -> None:
    config, agent = _open(run, best, seed)
    if video:
        _record(config, agent, video, overwrite)
    outcomes = evaluate(agent, config, episodes, "command")
    scores, means = np.array([outcome.score for outcome in outcomes]), averages(outcomes, "")
    success = f", success {means['success']:.0%}" if "success" in means else ""
    print(
        f"{config.env.id}, {episodes} episodes: mean return {scores.mean():.2f} (std {scores.std():.2f}, "
        f"from {scores.min():.2f} to {scores.max():.2f}), mean length {means['length']:.0f}{success}"
    )


def _record(config: Config, agent: Agent, path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise HarnessError(f"--video must end in .mp4 or .gif, not '{path.name}'.")
    if path.exists() and not overwrite:
        raise HarnessError(f"{path} exists. Choose another name, or add --overwrite.")
    imageio = require("imageio.v2", "video", "--video")
    for module in ("imageio_ffmpeg", "pygame"):
        require(module, "video", "--video")
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        writers: list[Any] = []

        def add_frame(player: Player) -> None:
            if "rgb_array" not in player.env.metadata.get("render_modes", ()):
                raise HarnessError(f"{config.env.id} cannot render to rgb_array, so it has no video.")
            frame = np.asarray(player.env.render())
            frame = (frame * 255 if frame.dtype.kind == "f" else frame).astype(np.uint8)
            zoom = max(1, 160 // len(frame))
            if not writers:
                fps = player.env.metadata.get("render_fps", 30)
                options = (
                    {"duration": 1000 / fps}
                    if path.suffix.lower() == ".gif"
                    else {"fps": fps, "macro_block_size": 2}
                )
                writers.append(stack.enter_context(imageio.get_writer(path, **options)))
            writers[0].append_data(frame.repeat(zoom, 0).repeat(zoom, 1))

        evaluate(agent, config, 1, "command", add_frame, render=True)
    print(f"Wrote {path}")


def _perturb(action: np.ndarray, mask: np.ndarray | None, noise: float, random: RandomActions) -> np.ndarray:
    space, rng = random.space, random.rng
    if isinstance(space, spaces.DISCRETE):
        return random(action, mask) if rng.random() < noise else action
    noisy = action + rng.normal(0, noise, action.shape) * (space.high - space.low) / 2
    return noisy.clip(space.low, space.high).astype(action.dtype)


def collect(
    run: Path,
    steps: int,
    out: Path,
    layout: str | None,
    noise: float,
    best: bool,
    seed: int | None,
    overwrite: bool,
) -> None:
    from harness import datasets

    noise = params.convert(noise, params.NonNegative, "--noise")
    config, agent = _open(run, best, seed)
    datasets.check_destination(out, layout, overwrite, agent.spec.observation_space)
    spec, env = agent.spec, dataclasses.replace(config.env, num=1, workers=0)
    env_seed, noise_seed = np.random.SeedSequence([config.seed, 1 + len(PURPOSES)]).spawn(2)
    random = RandomActions(spec.action_space, np.random.default_rng(noise_seed))
    actor = Actor(agent, 1, None, Backend(compile=steps >= _WORTH_COMPILING and compiler.available()))
    columns: Any = None
    with (
        private_global_random(config.seed),
        contextlib.closing(EnvGroup(env, spec.observation_space, spec.action_space, env_seed)) as envs,
    ):
        envs.reset()
        for t in range(steps):
            action = actor(envs.now.obs, envs.now.mask)
            action = _perturb(action, envs.now.mask, noise, random) if noise else action
            if envs.step(action):
                actor.forget(0)
            masks = (
                {"action_mask": envs.before.mask, "next_action_mask": envs.after.mask}
                if env.action_mask
                else {}
            )
            row = (
                envs.before.obs,
                action,
                envs.reward,
                envs.after.obs,
                envs.terminated,
                envs.truncated,
                masks,
            )
            columns = columns or spaces.tree_map(lambda a: np.empty((steps, *a.shape[1:]), a.dtype), row)
            spaces.tree_map(lambda column, value, t=t: column.__setitem__(t, value[0]), columns, row)
    transitions = datasets.Transitions(*columns)
    transitions.truncated[-1] |= ~transitions.terminated[-1]
    data = datasets.from_transitions(
        transitions, spec.observation_space, spec.action_space, params.plain(env)
    )
    print(f"{datasets.describe(data)}\nWrote {datasets.write(data, out, layout, overwrite)}")
