"""The maths that agents share. Everything comes back unreduced."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor

Loss = Literal["huber", "squared"]
_EXCLUDED = -1e9  # finite, so that a row with nothing allowed gives no NaN


def penalty(error: Tensor, loss: Loss) -> Tensor:
    if loss == "squared":
        return error.square()
    return torch.where(error.abs() < 1, 0.5 * error.square(), error.abs() - 0.5)


def only(values: Tensor, allowed: Tensor | None) -> Tensor:
    """The values, with those not allowed too low to be chosen."""
    return values if allowed is None else torch.where(allowed, values, _EXCLUDED)


def take(values: Tensor, index: Tensor) -> Tensor:
    """``values[..., index]`` for each row. An index out of range, as in padding, gives 0."""
    chosen = index.unsqueeze(-1) == torch.arange(values.shape[-1], device=values.device)
    return torch.where(chosen, values, 0.0).sum(-1)


def bootstrap(target_q: Tensor, chooser_q: Tensor, legal: Tensor | None) -> Tensor:
    """The target network's value of the legal action that ``chooser_q`` prefers."""
    return take(target_q, only(chooser_q, legal).argmax(-1))


def graph_cross_entropy(q: Tensor, graph_q: Tensor, seen: Tensor, temperature: float) -> Tensor:
    """CEER's policy term: how far softmax(q) is from the graph's policy, over the actions seen."""
    wanted = only(graph_q / temperature, seen).softmax(-1)
    return -torch.where(seen, wanted * only(q, seen).log_softmax(-1), 0.0).sum(-1)


def window_returns(reward: Tensor, discount: Tensor, next_value: Tensor, mask: Tensor, n: int) -> Tensor:
    """n-step targets from one-step rows shaped ``[windows, T]``, shorter where a window ends."""
    goes_on = torch.nn.functional.pad(mask[:, 1:], (0, 1))
    y = reward + discount * next_value
    for _ in range(n - 1):
        y = reward + discount * torch.where(goes_on, y.roll(-1, 1), next_value)
    return y
