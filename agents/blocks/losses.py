"""The maths that agents share. Everything comes back unreduced."""

from typing import Literal

import torch
from torch import Tensor

Loss = Literal["huber", "squared"]
_EXCLUDED = -1e9  # finite, so that a row with nothing allowed gives no NaN


def td_loss(error: Tensor, loss: Loss) -> Tensor:
    if loss == "squared":
        return error.square()
    return torch.where(error.abs() < 1, 0.5 * error.square(), error.abs() - 0.5)


def masked(values: Tensor, allowed: Tensor | None) -> Tensor:
    """The values, with those not allowed too low to be chosen."""
    return values if allowed is None else torch.where(allowed, values, _EXCLUDED)


def take(values: Tensor, index: Tensor) -> Tensor:
    """``values[..., index]`` for each row. An index out of range, as in padding, gives 0."""
    chosen = index.unsqueeze(-1) == torch.arange(values.shape[-1], device=values.device)
    return torch.where(chosen, values, 0.0).sum(-1)


def double_q(target_q: Tensor, chooser_q: Tensor, legal: Tensor | None) -> Tensor:
    """The target network's value of the legal action that ``chooser_q`` prefers."""
    return take(target_q, masked(chooser_q, legal).argmax(-1))


def window_returns(reward: Tensor, discount: Tensor, next_value: Tensor, mask: Tensor, n: int) -> Tensor:
    """n-step targets from one-step rows shaped ``[windows, T]``, shorter where a window ends."""
    goes_on = torch.nn.functional.pad(mask[:, 1:], (0, 1))
    y = reward + discount * next_value
    for _ in range(n - 1):
        y = reward + discount * torch.where(goes_on, y.roll(-1, 1), next_value)
    return y
