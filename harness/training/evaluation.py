"""Greedy episodes on envs and seeds of their own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np

from harness.agents.base import Agent
from harness.compute.calls import Actor
from harness.compute.executor import Backend
from harness.config.schema import Config
from harness.envs.group import View
from harness.envs.player import EVALUATION_SEEDS, Outcome, Player, private_global_random
from harness.errors import HarnessError

_CAP = 10_000  # steps, for an env without a time limit
# Each purpose has its own episodes, so that choosing the best policy cannot flatter its score.
PURPOSES = ("periodic", "final", "best", "command")


def evaluate(
    agent: Agent,
    config: Config,
    episodes: int,
    purpose: str,
    on_step: Callable[[Player], None] = lambda _: None,
    render: bool = False,
) -> list[Outcome]:
    """``on_step`` sees the first env before each step, and may raise to give up."""
    rng = np.random.default_rng([config.seed, 1 + PURPOSES.index(purpose)])
    seeds = rng.integers(EVALUATION_SEEDS, 2 * EVALUATION_SEEDS, episodes).tolist()
    count, spec = min(episodes, config.eval.envs), agent.spec
    view = View(config.env, spec.observation_space, spec.action_space, count)
    actor = Actor(agent, count, None, Backend(str(next(iter(agent.state.values())).device)))
    outcomes: dict[int, Outcome] = {}
    with private_global_random(seeds[0]), contextlib.ExitStack() as stack:
        players = [Player(config.env, render) for _ in range(count)]
        for player in players:
            stack.callback(player.env.close)
        cap = config.eval.max_steps or getattr(players[0].env.spec, "max_episode_steps", None) or _CAP
        waiting, playing = list(reversed(range(episodes))), dict[int, int]()  # env -> episode
        while waiting or playing:
            for env, player in enumerate(players):
                if env not in playing and waiting:
                    playing[env] = waiting.pop()
                    player.reset(seeds[playing[env]])
                    actor.forget(env)
                if env in playing:
                    view.put(env, player.obs, player.mask)
            on_step(players[0])
            if not view.finite():
                raise HarnessError(f"{config.env.id} gave a NaN or infinite observation in evaluation.")
            actions = actor(view.obs, view.mask)
            for env in list(playing):
                _, terminated, truncated = players[env].step(actions[env])
                if terminated or truncated or players[env].length >= cap:
                    outcomes[playing.pop(env)] = players[env].outcome()
    return [outcomes[episode] for episode in range(episodes)]


def averages(outcomes: list[Outcome], prefix: str) -> dict[str, float]:
    if not outcomes:
        return {}
    scores, lengths, successes = zip(*outcomes, strict=True)
    means = {"return": np.mean(scores), "length": np.mean(lengths)}
    if any(success is not None for success in successes):
        means["success"] = np.mean([bool(success) for success in successes])
    return {prefix + name: float(value) for name, value in means.items()}
