"""What CEER (Zhang et al. 2023) adds to DQN: two uses of the values in a graph of the stored transitions."""

from typing import NamedTuple

import torch
from torch import Tensor

from harness.agents.blocks.losses import masked, take


class CEER(NamedTuple):
    mix: float
    policy: float
    temperature: float
    reward_scale: float

    def targets(self, y: Tensor, action: Tensor, graph: dict[str, Tensor]) -> Tensor:
        """``y`` moved towards the graph's Q, in states whose value the graph has changed."""
        if not self.mix:
            return y
        mixed = y.lerp(self.reward_scale * take(graph["graph_q"], action), self.mix)
        return torch.where(graph["graph_changed"], mixed, y)

    def regularized(self, losses: Tensor, q: Tensor, graph: dict[str, Tensor]) -> Tensor:
        """``losses`` plus the cross-entropy of softmax(q) to the graph's policy, over the actions seen."""
        if not self.policy:
            return losses
        seen = graph["graph_seen"]
        wanted = masked(self.reward_scale * graph["graph_q"] / self.temperature, seen).softmax(-1)
        return losses - self.policy * torch.where(seen, wanted * masked(q, seen).log_softmax(-1), 0.0).sum(-1)
