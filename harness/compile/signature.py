"""What a function of tensors does, as the list of the operators that it runs.

It is recorded below autograd, so it takes in every backward pass, helper and encoder. It changes when the
compiled code would, and finding it needs none of the compiler's slow imports.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness.compile import torch_private

_READS_DATA = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"}


class CannotCompile(Exception):
    """Holds the reason, as the end of a sentence."""


@contextlib.contextmanager
def cannot_compile_if(reason: str) -> Iterator[None]:
    """Any error inside becomes that reason, with the error's first line."""
    try:
        yield
    except CannotCompile:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0][:160]
        raise CannotCompile(f"{reason} ({type(error).__name__}: {first_line})") from error


class _NoReading(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in _READS_DATA:
            raise CannotCompile(f"it reads a tensor's value in Python ({name})")
        return func(*args, **kwargs or {})


def signature(
    function: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], forbidden: Sequence[Tensor]
) -> list[str]:
    """One line an operator. The function may change ``tensors``, and must not close over ``forbidden``."""
    calls: list[tuple[Any, Any, Any]] = []
    with torch.random.fork_rng([]):
        before = torch.get_rng_state()
        with (
            cannot_compile_if("its operators cannot be recorded"),
            torch_private.recording(calls),
            _NoReading(),
        ):
            results = function(*tensors)
        if not torch.equal(before, torch.get_rng_state()):
            raise CannotCompile("it draws from torch's generator, not from context.uniform or context.normal")
    # Autograd may hand a saved tensor back as another object, so a value is known by where it lies.
    places = {_place(tensor): f"in{i}" for i, tensor in enumerate(tensors)}
    outside = {tensor.untyped_storage().data_ptr() for tensor in forbidden}

    def describe(value: object) -> object:
        if isinstance(value, dict):
            return {key: describe(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return [describe(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        if _place(value) in places:
            return places[_place(value)]
        if value.numel() and value.untyped_storage().data_ptr() in outside:
            raise CannotCompile("it reaches the state other than as state[NAME]")
        content = value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()  # compiled in
        return value.dtype, value.shape, hashlib.sha256(content.tobytes()).hexdigest()

    lines = [repr([(tensor.dtype, tensor.shape, tensor.stride()) for tensor in tensors])]
    for func, arguments, result in calls:
        lines.append(f"{func}{describe(arguments)}")
        for i, item in enumerate(result if isinstance(result, tuple | list) else [result]):
            if isinstance(item, Tensor):
                places[_place(item)] = f"t{len(lines)}.{i}"
    return [*lines, repr(describe(list(results)))]


def _place(tensor: Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
