"""A function as native code for a batch of agents, over tensors that are allocated once.

State, inputs, noise and outputs keep their addresses. That lets NumPy fill and read them in place, and it is
what a CUDA graph needs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from harness.agents.base import State
from harness.compile import compiler, cuda, noise, rewrites
from harness.compile.signature import CannotCompile, signature
from harness.compile.vector import VectorAgent

Noise = Callable[..., Tensor]  # draw(kind, *shape), where kind names a method of numpy's Generator
Function = Callable[[State, list[Tensor], Noise], tuple[State, list[Tensor]]]  # inputs[0] is the progress
Arrays = Sequence[np.ndarray]

# vmap runs each operator for every agent before the next operator. That saves calls, but with more state than
# this for each agent, their weights push each other out of the CPU's cache. Such agents are called in turn.
_VMAP_BYTES = 256 << 10


def assign(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    # Cloned first, since one value may be another's target.
    for target, value in zip(targets, [value.clone() for value in values], strict=True):
        target.copy_(value)


class _Watched(dict[str, Tensor]):
    """A state that notes which tensors are read, since each argument of compiled code costs time."""

    def __init__(self, state: State) -> None:
        super().__init__({key: tensor.clone() for key, tensor in state.items()})
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Tensor:
        self.read.add(key)
        return super().__getitem__(key)


class CompiledFunction:
    """Each agent's function, for inputs like one agent's ``example``.

    Unless it is ``known_pure``, each agent's function must run the same operators, call after call.
    """

    def __init__(
        self,
        functions: Sequence[Function],
        agents: VectorAgent,
        rngs: Sequence[np.random.Generator],
        example: Arrays,
        device: str,
        known_pure: bool,
        bf16: bool,
        on_cache_miss: Callable[[], None],
    ) -> None:
        self._functions, self._agents, self._rngs = functions, agents, rngs
        self._on_cache_miss = on_cache_miss
        inputs = [torch.from_numpy(np.array(array, order="C")) for array in (np.float32(0), *example)]
        self._given = [tensor.to(device, copy=True) for tensor in inputs]  # one agent's, and then its noise
        self._count = len(inputs)
        kinds, results = self._dry_run(device)
        self._signature = self._signature_of(agents.live[0]) if known_pure else self._common_signature()

        # The progress is one number for all. The other inputs, the noise and the outputs have a row each.
        staged = [inputs[0], *(_repeated(tensor, len(agents)) for tensor in (*self._given[1:], *results))]
        staged = [tensor.pin_memory() for tensor in staged] if device != "cpu" else staged
        self._run = self._compile(staged, len(results), device, bf16)

        self._progress, *arrays = (tensor.numpy() for tensor in staged)
        given, drawn = arrays[: len(example)], arrays[len(example) : -len(results)]
        self._inputs = [[array[k, ...] for array in given] for k in range(len(agents))]
        self._outputs = arrays[-len(results) :]
        self._all_inputs, self._all_outputs = list(map(_joined, given)), list(map(_joined, self._outputs))
        self._fills = [
            fill
            for kind, array in zip(kinds, drawn, strict=True)
            for fill in noise.fillers(kind, rngs, array)
        ]

    def _dry_run(self, device: str) -> tuple[list[str], list[Tensor]]:
        """Finds the state that the function reads and changes. Returns its noise's kinds and its outputs."""
        kinds: list[str] = []

        def note_draw(kind: str, *shape: int) -> Tensor:
            kinds.append(kind)
            self._given.append(torch.zeros(shape, device=device))
            return self._given[-1]

        first = self._agents.live[0]
        watched = _Watched(self._agents[first].state)
        with torch.no_grad(), torch.random.fork_rng([]):
            new, results = self._functions[first](watched, list(self._given), note_draw)
        self._keys, self._changed = sorted(watched.read | set(new)), list(new)
        return kinds, results

    def _compile(self, staged: list[Tensor], outputs: int, device: str, bf16: bool) -> Callable[[], object]:
        """On the CPU, the native code works on the ``staged`` tensors themselves."""
        agents = self._agents
        states = [[agent.state[key] for key in self._keys] for agent in agents.agents]
        small = sum(tensor.nbytes for tensor in states[0]) <= _VMAP_BYTES
        vmapped = agents.stacked and (small or device != "cpu")
        if vmapped:
            calls = [[*(agents.state[key] for key in self._keys), *staged]]
        else:
            calls = [[*state, staged[0], *(row[k] for row in staged[1:])] for k, state in enumerate(states)]
        tensors, count = calls[0 if vmapped else agents.live[0]], len(self._keys)
        in_place = functools.partial(self._in_place, vmapped)
        if device != "cpu":
            return cuda.capture(in_place, tensors[:count], tensors[count:], outputs, device)
        make = (lambda: rewrites.in_bf16(in_place(), tensors)) if bf16 else in_place
        identity = [self._signature, len(agents) if vmapped else 1, bf16]
        code = compiler.load(identity, make, tensors, self._on_cache_miss)
        if len(calls) == 1:
            return functools.partial(code, tensors)
        return lambda: [code(calls[number]) for number in agents.live]

    def _pure(self, number: int, *tensors: Tensor) -> list[Tensor]:
        """From one agent's state, inputs and noise to its changed state and outputs."""
        first, last = len(self._keys), len(self._keys) + self._count
        # The rest of the state is there for `{**state}`; the signature refuses any real use of it.
        state = self._agents[number].state | dict(zip(self._keys, tensors[:first], strict=True))
        drawn = iter(tensors[last:])
        with torch.no_grad():
            new, outputs = self._functions[number](state, list(tensors[first:last]), lambda *_: next(drawn))
        return [*(new[key] for key in self._changed), *outputs]

    def _example(self, number: int) -> list[Tensor]:
        state = self._agents[number].state
        return [tensor.clone() for tensor in (*(state[key] for key in self._keys), *self._given)]

    def _signature_of(self, number: int) -> list[str]:
        forbidden = list(self._agents[number].state.values())
        calls = signature(functools.partial(self._pure, number), self._example(number), forbidden)
        return [*calls, repr([self._keys.index(key) for key in self._changed])]

    def _common_signature(self) -> list[str]:
        first, *others = self._agents.live
        found = self._signature_of(first)
        if self._signature_of(first) != found:
            raise CannotCompile("it does something else on each call")
        if any(self._signature_of(number) != found for number in others):
            raise CannotCompile("it uses numbers outside the state that differ from seed to seed")
        return found

    def is_stale(self) -> bool:
        try:
            return any(self._signature_of(number) != self._signature for number in self._agents.live[:1])
        except CannotCompile:  # it has come to draw, read or change other things
            return True

    def _in_place(self, vmapped: bool) -> Callable[..., tuple[()]]:
        """A function of the state, inputs, noise and outputs, which writes the first and the last."""
        number, count = self._agents.live[0], len(self._keys) + len(self._given)
        pure: Callable[..., list[Tensor]] = functools.partial(self._pure, number)
        if vmapped or self._given[0].is_cuda:
            # vmap cannot enter autograd, but a traced graph has the backward pass spelled out.
            pure = rewrites.without_autograd(pure, self._example(number))
        if vmapped:
            pure = torch.vmap(pure, tuple(None if i == len(self._keys) else 0 for i in range(count)))

        @torch.no_grad()
        def function(*tensors: Tensor) -> tuple[()]:
            changed = [tensors[self._keys.index(key)] for key in self._changed]
            assign([*changed, *tensors[count:]], pure(*tensors[:count]))
            return ()

        return function

    def _call(self, progress: float) -> None:
        self._progress[...] = progress
        for fill in self._fills:
            fill()
        self._run()

    def each(self, progress: float, inputs: Mapping[int, Arrays]) -> Arrays:
        for number, arrays in inputs.items():
            for target, array in zip(self._inputs[number], arrays, strict=False):
                target[...] = array
        self._call(progress)
        return self._outputs

    def joined(self, progress: float, inputs: Arrays) -> Arrays:
        for target, array in zip(self._all_inputs, inputs, strict=False):
            target[...] = array
        self._call(progress)
        return self._all_outputs


def _repeated(tensor: Tensor, count: int) -> Tensor:
    return tensor.cpu().expand(count, *tensor.shape).clone(memory_format=torch.contiguous_format)


def _joined(array: np.ndarray) -> np.ndarray:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]) if array.ndim > 1 else array
