"""Runs a pure function of (state, inputs, noise) eagerly or compiled, with arrays in and out.

Both ways draw the same noise from the same generator, so they differ only by rounding.
"""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.agents.base import State
from harness.compute import compiler
from harness.envs.player import private_global_random
from harness.errors import HarnessError

log = logging.getLogger("harness")

Draw = Callable[..., Tensor]  # draw(kind, *shape), where kind names a method of numpy's Generator
Function = Callable[[State, list[Tensor], Draw], tuple[State, list[Tensor]]]
Runner = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


@dataclass
class Backend:
    device: str = "cpu"
    compile: bool = False
    strict: bool = False  # a function that cannot be compiled is an error
    source: str = ""  # code that tracing might not see, for the cache key
    untimed: Callable[[], AbstractContextManager[Any]] = contextlib.nullcontext
    compiling: Callable[[str], AbstractContextManager[Any]] = contextlib.nullcontext
    uncompiled: set[str] = field(default_factory=set)  # functions that could not be compiled


def runner(
    name: str,
    function: Function,
    state: State,
    rng: np.random.Generator | None,
    example: Sequence[np.ndarray],
    backend: Backend,
) -> Runner:
    """A callable that applies ``function`` to arrays like ``example``, and writes its new state in place.

    The arrays that it returns are valid until its next call.
    """
    if backend.compile:
        try:
            # A resumed run compiles at another step, so this must leave no trace in the envs' randomness.
            with backend.untimed(), backend.compiling(name), private_global_random():
                return _Compiled(function, state, rng, example, backend.source)
        except compiler.CannotCompile as error:
            if backend.strict:
                raise HarnessError(f"Cannot compile {name}: {error}. Use compile=auto or false.") from error
            log.warning(f"Running {name} uncompiled: {error}.")
            backend.uncompiled.add(name)

    def draw(kind: str, *shape: int) -> Tensor:
        return torch.as_tensor(getattr(rng, kind)(shape, np.float32), device=backend.device)

    @torch.no_grad()
    def eager(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        new, outputs = function(state, [torch.as_tensor(a, device=backend.device) for a in arrays], draw)
        results = [output.cpu().numpy().copy() for output in outputs]
        _assign([state[key] for key in new], list(new.values()))
        return results

    return eager


def _assign(targets: list[Tensor], values: list[Tensor]) -> None:
    # Cloned first, since one value may be another's target.
    for target, value in zip(targets, [value.clone() for value in values], strict=True):
        target.copy_(value)


class _Watched(dict[str, Tensor]):
    """A state that notes which tensors are read, since each argument of compiled code costs time."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Tensor:
        self.read.add(key)
        return super().__getitem__(key)


class _Compiled:
    """State, inputs, noise and outputs all live in tensors that are allocated once and shared with NumPy."""

    def __init__(
        self,
        function: Function,
        state: State,
        rng: np.random.Generator | None,
        example: Sequence[np.ndarray],
        source: str,
    ) -> None:
        inputs = [torch.from_numpy(np.array(array, order="C")) for array in example]
        noise: list[Tensor] = []
        self._fills: list[Callable[[], Any]] = []

        def note_draw(kind: str, *shape: int) -> Tensor:
            noise.append(torch.zeros(shape))
            self._fills.append(functools.partial(getattr(rng, kind), None, np.float32, noise[-1].numpy()))
            return noise[-1]

        watched = _Watched(state)
        with torch.no_grad(), torch.random.fork_rng([]):
            new, results = function(watched, inputs, note_draw)
        outputs = [torch.zeros(result.shape, dtype=result.dtype) for result in results]
        keys = sorted(watched.read | set(new))
        groups = [[state[key] for key in keys], inputs, noise, outputs]

        @torch.no_grad()
        def flat(*tensors: Tensor) -> tuple[()]:
            each = iter(tensors)
            held, given, drawn, out = ([next(each) for _ in group] for group in groups)
            # The rest of the state is there for `{**state}`; the compiler refuses any real use of it.
            now = state | dict(zip(keys, held, strict=True))
            changed, values = function(now, given, lambda *_: drawn.pop(0))
            _assign([*(now[key] for key in changed), *out], [*changed.values(), *values])
            return ()

        self._tensors = [tensor for group in groups for tensor in group]
        unlisted = [tensor for key, tensor in state.items() if key not in keys]
        self._run = compiler.load(flat, self._tensors, [*unlisted, *groups[0]], source)
        self._inputs = [tensor.numpy() for tensor in inputs]
        self._outputs = [tensor.numpy() for tensor in outputs]

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        for i, target in enumerate(self._inputs):
            target[...] = arrays[i]
        for fill in self._fills:
            fill()
        self._run(self._tensors)
        return self._outputs
