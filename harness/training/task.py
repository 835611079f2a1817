"""What an env's transitions look like."""

from __future__ import annotations

import contextlib

from harness import spaces
from harness.buffers import Field, Spec
from harness.config.schema import Config
from harness.envs.make import make_env


def env_spec(config: Config) -> tuple[Spec, float | None]:
    with contextlib.closing(make_env(config.env)) as env:
        fields = {}
        if config.env.action_mask:
            count = spaces.DiscreteActions(env.action_space, "env.action_mask").n
            fields["action_mask"] = Field((count,), "bool", successor=True)
        goal = {name: getattr(env.unwrapped, name, None) for name in ("compute_reward", "compute_terminated")}
        train, stack = config.train, config.env.frame_stack
        observations, actions = env.observation_space, env.action_space
        spec = Spec(observations, actions, config.env.num, train.gamma, train.n_step, fields, stack, **goal)
        return spec, getattr(env.spec, "reward_threshold", None)
