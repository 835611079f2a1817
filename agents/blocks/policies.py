"""The two kinds of policy that are fitted to logged actions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from harness.agents.blocks.encoders import Observation
from harness.agents.blocks.losses import masked
from harness.agents.blocks.networks import mlp

_LOG_STD = (-5.0, 2.0)


class GaussianActor(nn.Module):
    """A mean in [-1, 1], and the log of a deviation that is the same in every state."""

    def __init__(self, encoder: nn.Module, features: int, hidden: Sequence[int], actions: int) -> None:
        super().__init__()
        self.mean = nn.Sequential(encoder, mlp(features, hidden, actions), nn.Tanh())
        self.log_std = nn.Parameter(torch.zeros(actions))

    def forward(self, obs: Observation) -> tuple[Tensor, Tensor]:
        return self.mean(obs), self.log_std.clamp(*_LOG_STD)


def gaussian_log_prob(mean: Tensor, log_std: Tensor, action: Tensor) -> Tensor:
    return (-0.5 * ((action - mean) / log_std.exp()).square() - log_std - 0.5 * math.log(2 * math.pi)).sum(1)


def categorical_log_prob(logits: Tensor, allowed: Tensor, column: Tensor) -> Tensor:
    """Under a softmax over the allowed actions."""
    own = column.unsqueeze(1) == torch.arange(logits.shape[1], device=column.device)
    # A row's own action counts as allowed, or one logged against its mask would cost without bound.
    return torch.where(own, masked(logits, allowed | own).log_softmax(1), 0.0).sum(1)


def gumbel(uniform: Tensor) -> Tensor:
    """Noise that turns an argmax of logits into a draw from their softmax."""
    return -(-uniform.clamp(min=1e-20).log()).log()
