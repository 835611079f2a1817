"""Networks, and how a torch module becomes a pure function of one flat weight vector."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from harness.agents.blocks.encoders import Observation
from harness.errors import Unsupported

Noise = Callable[..., Tensor]  # noise(*shape), such as `Context.normal`
Layer = Callable[[int, int], nn.Module]  # layer(inputs, outputs)


class Network:
    """``network(weights, *inputs)`` runs the module with those weights; ``initial`` holds its first ones.

    With all weights in one vector, Adam and a target update are each a single loop. Noisy layers draw from
    ``noise``, once for the batch or for ``each_row``, and without it use their mean weights.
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
        self._noisy = [part for part in module.modules() if isinstance(part, NoisyLinear)]
        learned = [weight for weight in module.parameters() if weight.requires_grad]
        self.initial = nn.utils.parameters_to_vector(learned).detach()
        self._shapes = [tuple(weight.shape) for weight in learned]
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

    def __call__(
        self, weights: Tensor, *inputs: Any, noise: Noise | None = None, each_row: bool = False
    ) -> Any:
        for layer in self._noisy:
            layer.noise, layer.each_row = noise, each_row
        pieces = weights.split(self._sizes)
        for part, name, number, shape in self._slots:
            setattr(part, name, pieces[number].view(shape))
        return self.module(*inputs)


def mlp(
    inputs: int,
    hidden: Sequence[int],
    outputs: int | None = None,
    *,
    linear: Layer = nn.Linear,
    layer_norm: bool = False,
) -> nn.Sequential:
    """Linear layers with ReLUs, and a linear head if ``outputs`` is given."""
    sizes, layers = [inputs, *hidden], []
    for before, after in itertools.pairwise(sizes):
        layers += [linear(before, after), *([nn.LayerNorm(after)] if layer_norm else []), nn.ReLU()]
    return nn.Sequential(*layers, *([] if outputs is None else [linear(sizes[-1], outputs)]))


class NoisyLinear(nn.Linear):
    """Weights with learned, factorised Gaussian noise (Fortunato et al. 2018)."""

    noise: Noise | None = None  # `Network` sets both for each call
    each_row = False

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / math.sqrt(inputs)))

    def forward(self, x: Tensor) -> Tensor:
        if self.noise is None:
            return super().forward(x)
        drawn = self.noise(*(x.shape[:-1] if self.each_row else ()), self.in_features + self.out_features)
        into, out = (drawn.sign() * drawn.abs().sqrt()).split([self.in_features, self.out_features], -1)
        if self.each_row:
            return super().forward(x) + out * nn.functional.linear(
                x * into, self.weight_sigma, self.bias_sigma
            )
        weight = self.weight + self.weight_sigma * (out.unsqueeze(1) * into)
        return nn.functional.linear(x, weight, self.bias + self.bias_sigma * out)


class QHead(nn.Module):
    """``[..., actions]``, or ``[..., quantiles, actions]``."""

    def __init__(
        self,
        inputs: int,
        actions: int,
        dueling: bool,
        linear: Layer = nn.Linear,
        quantiles: int | None = None,
    ) -> None:
        super().__init__()
        self.dueling, self.quantiles = dueling, quantiles
        self.out = linear(inputs, (actions + dueling) * (quantiles or 1))

    def forward(self, features: Tensor) -> Tensor:
        out = self.out(features)
        if self.quantiles:
            out = out.unflatten(-1, (self.quantiles, -1))
        if not self.dueling:
            return out
        value, advantage = out[..., :1], out[..., 1:]
        return value + advantage - advantage.mean(-1, keepdim=True)


class Critics(nn.Module):
    """Several estimates of Q for continuous actions, over one encoder."""

    def __init__(self, encoder: nn.Module, heads: Sequence[nn.Module]) -> None:
        super().__init__()
        self.encoder, self.heads = encoder, nn.ModuleList(heads)

    def forward(self, obs: Observation, action: Tensor, count: int | None = None) -> Tensor:
        """``[n, critics]``, or only the first ``count`` of them."""
        both = torch.cat([self.encoder(obs), action], 1)
        return torch.cat([head(both) for head in list(self.heads)[:count]], 1)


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
