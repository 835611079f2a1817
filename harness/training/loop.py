"""The training loop. It names no algorithm and no buffer."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from harness.compute.agents import export_state, import_state
from harness.compute.calls import Actor, Learner
from harness.compute.executor import Backend
from harness.config.schema import Config
from harness.envs.group import EnvGroup, RandomActions
from harness.envs.player import Outcome, global_random_state, set_global_random_state
from harness.training.build import Parts
from harness.training.evaluation import averages
from harness.training.feed import Feed
from harness.training.stopwatch import Stopwatch
from harness.training.streams import stream

_TIMED = contextlib.nullcontext()


class Trainer:
    def __init__(self, config: Config, parts: Parts, backend: Backend) -> None:
        self.config, self.agent, self.backend = config, parts.agent, backend
        self.stopwatch = Stopwatch()
        backend.untimed = self.stopwatch.paused
        self.rngs = {name: np.random.default_rng(stream(config, name)) for name in ("act", "update", "loop")}
        self.actor = Actor(self.agent, config.env.num, self.rngs["act"], backend)
        self.learner = Learner(self.agent, self.rngs["update"], backend)
        self.feed = Feed(config, self.agent, parts.buffers, self.rngs["loop"])
        self._random = RandomActions(parts.spec.action_space, self.rngs["loop"])
        self.envs: EnvGroup | None = None
        if config.env.id:
            self.envs = EnvGroup(
                config.env, parts.spec.observation_space, parts.spec.action_space, stream(config, "envs")
            )
        self._cold = {"add", "sample"}  # a buffer's first calls load its kernels, which is start-up
        self.steps = self.updates = 0
        self.step = 0  # what periods count: offline updates, and then env steps
        self.end = config.offline_updates + config.steps
        self.horizon = config.steps  # of the schedules; it stays when a run is extended
        self.episodes: list[Outcome] = []  # since the last log line

    def speed(self) -> float:
        return self.step / self.stopwatch.elapsed

    def close(self) -> None:
        if self.envs:
            self.envs.close()

    def _timing(self, work: str) -> contextlib.AbstractContextManager[None]:
        if work not in self._cold:
            return _TIMED
        self._cold.remove(work)
        return self.stopwatch.paused()

    def tick(self) -> None:
        """One offline update, or one step of every env and the updates that fall due."""
        before, train = self.step, self.config.train
        if self.step < self.config.offline_updates:
            self._learn()
            self.step += 1
        else:
            earlier = self.steps
            self._collect()
            self.step += self.steps - earlier
            if self.steps > train.learning_starts:
                due = self.steps // train.every - max(earlier, train.learning_starts) // train.every
                for _ in range(due * train.updates):
                    self._learn()
        self.agent.advance(before, self.step)

    def _progress(self) -> float:
        return min(self.steps / self.horizon, 1.0) if self.steps else 0.0

    def _collect(self) -> None:
        config, envs, memory = self.config, self.envs, self.actor.memory
        assert envs
        action = self.actor(envs.now.obs, envs.now.mask, self._progress())
        if self.steps < config.train.learning_starts and not config.offline_updates:
            action = self._random(action, envs.now.mask)
        ended = envs.step(action)
        extras = self.agent.annotate(action, self.rngs["loop"])
        if memory is not None:
            extras["memory"] = memory
        if envs.before.mask is not None:
            extras |= {"action_mask": envs.before.mask, "next_action_mask": envs.after.mask}
        clip = config.env.reward_clip
        reward = envs.reward.clip(-clip, clip) if clip else envs.reward
        step = envs.before.obs, action, reward, envs.after.obs, envs.terminated, envs.truncated
        with self._timing("add"):
            self.feed.buffers["buffer"].add(*step, extras=extras or None)
        for env, outcome in ended:
            self.episodes.append(outcome)
            self.actor.forget(env)
        self.steps += config.env.num

    def _learn(self) -> None:
        progress, offline = self._progress(), self.config.offline_updates
        offline_progress = min(self.updates / offline, 1) if offline else progress
        with self._timing("sample"):
            batch = self.feed.sample(self.updates, self.steps, progress, offline_progress)
            self.feed.feed_back(self.learner(batch, self.updates, progress))
        self.updates += 1

    def metrics(self) -> dict[str, Any]:
        """What happened since the last call."""
        row = averages(self.episodes, "train/") | {"train/updates": self.updates}
        row |= {f"train/{name}": total / count for name, (total, count) in self.learner.totals.items()}
        self.episodes, self.learner.totals = [], {}
        return row | self.feed.metrics(self.updates, self.steps)

    def state(self) -> dict[str, Any]:
        """All but the buffers."""
        values = {name: getattr(self, name) for name in ("step", "steps", "updates", "horizon", "episodes")}
        values |= {"totals": self.learner.totals, "watched": self.feed.watched}
        values["rngs"] = {name: rng.bit_generator.state for name, rng in self.rngs.items()}
        arrays = {f"agent/{key}": array for key, array in export_state(self.agent).items()}
        arrays["torch_rng"] = torch.get_rng_state().numpy()
        if self.actor.memory is not None:
            arrays["memory"] = self.actor.memory
        if self.envs:
            arrays["envs"] = np.frombuffer(
                pickle.dumps((self.envs.snapshot(), global_random_state())), np.uint8
            )
        return {"trainer": values, "elapsed": self.stopwatch.elapsed, **arrays}

    def restore(self, state: Mapping[str, Any]) -> list[int]:
        """Call it after loading the buffers. Returns the envs whose episodes had to be ended."""
        values = state["trainer"]
        self.step, self.steps, self.updates = values["step"], values["steps"], values["updates"]
        self.horizon = values["horizon"] or self.horizon
        self.episodes = [Outcome(*episode) for episode in values["episodes"]]
        self.learner.totals, self.feed.watched = values["totals"], values["watched"]
        for name, rng in self.rngs.items():
            rng.bit_generator.state = values["rngs"][name]
        import_state(self.agent, {key.removeprefix("agent/"): array for key, array in state.items()})
        torch.set_rng_state(torch.from_numpy(state["torch_rng"]))
        self.actor.memory = state.get("memory")
        if not self.envs:
            return []
        snapshots, global_random = pickle.loads(state["envs"].tobytes())
        lost = self.envs.restore(snapshots)
        set_global_random_state(global_random)
        for env in lost:
            self.actor.forget(env)  # the buffer sees the jump in observations, and ends the episode there
        return lost
