"""What the Numba kernels are built from: raw loads, stores and copies at an address.

Working on bytes lets one compiled kernel serve every dtype and shape. Numba's disk cache watches only the
file that defines a kernel, so delete ``__pycache__`` after changing a helper that other files' kernels call.
"""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, types
from numba.extending import intrinsic

_BYTES = ir.IntType(8).as_pointer()


class _Cache(caching.FunctionCache):
    """A file that a kill or a full disk has cut short costs a compilation, and not the run."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling may raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(sig, data)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the result on disk where there is somewhere to write."""
    compiled: Any = numba.njit(error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It is compiled into them."""
    options: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(error_model="numpy", **options)(function)


def _accessors(kind: Any) -> tuple[Any, Any]:
    def load(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return builder.load(builder.inttoptr(args[0], context.get_value_type(kind).as_pointer()), align=1)

        return kind(types.int64), emit

    def store(_: Any, address: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
            builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)

        return types.void(types.int64, kind), emit

    return intrinsic(load), intrinsic(store)


get_u8, put_u8 = _accessors(types.uint8)
get_i16, _ = _accessors(types.int16)
get_i32, put_i32 = _accessors(types.int32)
get_i64, put_i64 = _accessors(types.int64)
get_f32, put_f32 = _accessors(types.float32)


def _address(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, ir.IntType(64))

    return types.int64(array), emit


def _copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        to, origin = (builder.inttoptr(value, _BYTES) for value in args[:2])
        cgutils.raw_memcpy(builder, to, origin, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


def _prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        int32 = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [_BYTES, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], _BYTES), int32(0), int32(3), int32(1)])

    return types.void(types.int64), emit


# Take the address only of a kernel's arguments: Numba frees a local array after its last mention.
address: Any = intrinsic(_address)
copy: Any = intrinsic(_copy)
prefetch: Any = intrinsic(_prefetch)


@helper
def same(first: int, second: int, size: int) -> bool:
    """Whether two runs of bytes are equal. ``size`` is a multiple of 8."""
    difference = 0
    for word in range(size >> 3):
        difference |= get_i64(first + 8 * word) ^ get_i64(second + 8 * word)
    return difference == 0


@helper
def scramble(value: Any) -> Any:
    """A one-to-one hash of 64 bits (SplitMix64's finaliser)."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))
