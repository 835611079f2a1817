"""Every agent finds the known optimum of a tiny task, and does not once its gradients point uphill."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import harness
from harness.config import presets


class Cue(gym.Env):
    """The first of two steps must follow a cue, and only the second pays. The best return is 1."""

    observation_space = gym.spaces.Box(-1, 1, (3,))

    def __init__(self, continuous):
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.miss = self.np_random.integers(-1, 2), None
        return np.float32([self.cue, 0, 0]), {}

    def step(self, action):
        if self.miss is not None:
            return np.float32([0, -1, 0]), 1 - self.miss, True, False, {}
        self.miss = min(abs(2 * action[0] - self.cue), 1.0) if np.ndim(action) else action != self.cue + 1
        return np.float32([0, 1, self.miss]), 0.0, False, False, {}


gym.register("Cue-v0", Cue)
SHORT = """env=cartpole env.id=Cue-v0 tuned=none compile=false steps=450 agent.hidden=[32] agent.lr=1e-2
    train.learning_starts=200 train.every=1 train.batch_size=32 train.n_step=1
    eval.every=0 eval.episodes=30"""
OWN = {
    "r2d2": "buffer.length=2 agent.burn_in=0 agent.memory=16",
    "ebu": "agent.episodes=16",
    "td3": "agent.policy_delay=1",
    "td3_bc": "agent.policy_delay=1 agent.alpha=50",
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("agent", presets.files("agent"))
def test_it_learns_only_downhill(agent, sign, workdir, monkeypatch):
    grad = torch.autograd.grad
    monkeypatch.setattr(torch.autograd, "grad", lambda loss, weights: grad(sign * loss, weights))
    line = f"agent={agent} env.kwargs.continuous={'td3' in agent} agent.tau=0.2 {SHORT} {OWN.get(agent, '')}"
    score = harness.train(line.split())["final_return"]
    assert score > 0.8 if sign == 1 else score < 0.6
