"""Networks, and how a torch module becomes a pure function of one flat weight vector."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from harness.errors import Unsupported


class Network:
    """``network(weights, *inputs)`` runs the module with those weights; ``initial`` holds its first ones.

    With all weights in one vector, Adam and a target update are each a single loop.
    """

    def __init__(self, module: nn.Module) -> None:
        for part in module.modules():
            dropout = "Dropout" in type(part).__name__ and getattr(part, "p", 0) > 0
            if dropout or getattr(part, "track_running_stats", False):
                raise Unsupported(
                    f"The network has a {type(part).__name__} layer, whose hidden state or randomness would "
                    "escape target copies and checkpoints. Use LayerNorm or GroupNorm instead."
                )
        self.module = module
        learned = [weight for weight in module.parameters() if weight.requires_grad]
        self.initial = nn.utils.parameters_to_vector(learned).detach()
        self._sizes = [weight.numel() for weight in learned]
        number = {id(weight): i for i, weight in enumerate(learned)}  # tied weights share a number
        self._slots = [
            (part, name, number[id(weight)], tuple(weight.shape))
            for part in module.modules()
            for name, weight in part.named_parameters(recurse=False)
            if weight.requires_grad
        ]
        # Plain attributes rebind several times faster than torch.func.functional_call swaps parameters.
        for part, name, _, _ in self._slots:
            delattr(part, name)

    def __call__(self, weights: Tensor, *inputs: Any) -> Any:
        pieces = weights.split(self._sizes)
        for part, name, number, shape in self._slots:
            setattr(part, name, pieces[number].view(shape))
        return self.module(*inputs)


def mlp(inputs: int, hidden: Sequence[int], outputs: int | None = None) -> nn.Sequential:
    """Linear layers with ReLUs, and a linear head if ``outputs`` is given."""
    sizes = [inputs, *hidden]
    layers = [part for pair in itertools.pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers, *([] if outputs is None else [nn.Linear(sizes[-1], outputs)]))


class QHead(nn.Module):
    def __init__(self, inputs: int, actions: int, dueling: bool) -> None:
        super().__init__()
        self.dueling = dueling
        self.out = nn.Linear(inputs, actions + dueling)

    def forward(self, features: Tensor) -> Tensor:
        out = self.out(features)
        if not self.dueling:
            return out
        value, advantage = out[..., :1], out[..., 1:]
        return value + advantage - advantage.mean(-1, keepdim=True)


class GRU(nn.Module):
    """A GRU over ``[n, T, inputs]``, unrolled, with the input projection of all steps in one product."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(inputs, 3 * size)
        self.from_state = nn.Linear(size, 3 * size)

    def forward(self, inputs: Tensor, state: Tensor, burn_in: int = 0, exact: Tensor | None = None) -> Tensor:
        """The state after each step. No gradient enters the burn-in, except in rows marked ``exact``."""
        states = []
        for t, projected in enumerate(self.from_input(inputs).unbind(1)):
            if t == burn_in and exact is not None:
                state = torch.where(exact, state, state.detach())
            (xr, xz, xn), (hr, hz, hn) = projected.chunk(3, -1), self.from_state(state).chunk(3, -1)
            candidate = torch.tanh(xn + torch.sigmoid(xr + hr) * hn)
            state = candidate + torch.sigmoid(xz + hz) * (state - candidate)
            states.append(state)
        return torch.stack(states, 1)
