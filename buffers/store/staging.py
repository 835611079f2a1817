"""The way in: a caller's arrays are checked and packed here before anything in the store changes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from harness import spaces
from harness.buffers.store import kernels
from harness.buffers.store.layout import Column, Layout, view
from harness.errors import HarnessError, suggest

ARGUMENTS = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "extras")
_ARRAY = np.ndarray
_EXPONENT = {2: 0x7C00, 4: 0x7F800000, 8: 0x7FF << 52}  # all set in a NaN or an infinity


class Target(NamedTuple):
    argument: int
    path: spaces.Path
    array: np.ndarray
    shape: tuple[int, ...]
    trusted: set[np.dtype]  # dtypes known to convert without loss
    label: str


def assign(array: np.ndarray, value: Any, label: str) -> None:
    """Copy ``value`` into ``array``, refusing a wrong shape and any change beyond a float's rounding."""
    value = as_numbers(value, label)
    if value.shape != array.shape:
        raise HarnessError(
            f"{label} has shape {value.shape}, but {array.shape} is needed. The first axis counts "
            "transitions: one for each env in add(), one for each step in extend()."
        )
    with np.errstate(all="ignore"):
        array[...] = value
    if array.dtype.kind != "f" and not np.can_cast(value.dtype, array.dtype) and (array != value).any():
        lost = value[array != value].flat[0]
        raise HarnessError(f"{label} holds {lost}, which its dtype, {array.dtype}, cannot represent.")


def as_numbers(value: Any, label: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise HarnessError(f"{label} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise HarnessError(
            f"{label} must be an array of numbers, not {type(value).__name__} of {array.dtype}."
        )
    return array


def as_priorities(values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """One checked float64 priority for each of ``shape`` rows. A single number serves all."""
    array = as_numbers(values, "priority")
    if array.shape not in ((), shape):
        raise HarnessError(f"priority has shape {array.shape}, but {shape} is needed.")
    if not (np.isfinite(array) & (array >= 0)).all():
        raise HarnessError("A priority must be finite and at least 0.")
    return np.full(shape, array, np.float64)


class Stage:
    """Room for ``n`` transitions, each as: reward and flags | obs | next_obs | action and plain fields."""

    def __init__(self, layout: Layout, n: int) -> None:
        self.layout, self.n = layout, n
        stack = layout.stack * layout.frame
        self.bytes = np.zeros((n, kernels.STAGED_HEADER + 2 * stack + layout.tail), np.uint8)
        self.targets: list[Target] = []
        self._rules: list[tuple[int, ...]] = []
        self._ruled: list[tuple[Target, Column]] = []

        self._place(Column("reward", (), (), np.dtype("float32"), 0), "reward", 0)
        self._place(Column("terminated", (), (), np.dtype("bool"), 4), "terminated", 0)
        self._place(Column("truncated", (), (), np.dtype("bool"), 5), "truncated", 0)
        for prefix, base in (("", kernels.STAGED_HEADER), ("next_", kernels.STAGED_HEADER + stack)):
            for column in layout.obs:
                self._place(column, f"{prefix}obs", base, layout.stack)
            for column in layout.paired:
                self._place(column, prefix + column.name, base + stack - layout.frame, extra=True)
        for column in layout.plain:
            self._place(column, column.name, kernels.STAGED_HEADER + 2 * stack, extra=column.space is None)
        self.rules = np.array(self._rules, np.int64)
        self._unpacked: list[Any] = [tuple(target) for target in self.targets]  # plain tuples unpack faster

    def __reduce__(self) -> tuple[Any, ...]:
        return Stage, (self.layout, self.n)  # copies of the targets would not be views of `bytes`

    def _place(self, column: Column, name: str, base: int, frames: int = 1, extra: bool = False) -> None:
        frame, dtype = self.layout.frame, column.dtype
        rows = self.bytes[:, base:]
        if frames > 1:
            rows = rows[:, : frames * frame].reshape(self.n, frames, frame)
        array = view(rows, column.offset, dtype, column.shape)
        argument, path = ("extras", (name,)) if extra else (name, column.path)
        target = Target(
            ARGUMENTS.index(argument), path, array, array.shape, {dtype}, spaces.label(argument, path)
        )
        self.targets.append(target)

        count = column.size // dtype.itemsize
        for j in range(frames):
            at = base + j * frame + column.offset
            if isinstance(column.space, spaces.DISCRETE):
                low, sizes = (part[j * count : (j + 1) * count] for part in spaces.categories(column.space))
                edges = [0, *(np.flatnonzero(np.diff(low) | np.diff(sizes)) + 1), count]
                kind = kernels.SIGNED if dtype.kind == "i" else kernels.UNSIGNED
                rules = [
                    (at + a * dtype.itemsize, b - a, kind, dtype.itemsize, low[a], low[a] + sizes[a] - 1)
                    for a, b in zip(edges, edges[1:], strict=False)  # noqa: RUF007
                ]
            elif dtype.kind == "f" and dtype.itemsize in _EXPONENT and not extra:
                rules = [(at, count, kernels.FINITE, dtype.itemsize, _EXPONENT[dtype.itemsize], 0)]
            else:
                rules = []
            self._rules += rules
            self._ruled += [(target, column)] * len(rules)

    def fill(self, given: tuple[Any, ...]) -> None:
        """Pack exactly ``n`` transitions. ``given`` holds the arguments of ``add``, in order."""
        if given[6] is not None or self.layout.extras:
            self._check_names(given[6])
        for argument, path, array, shape, trusted, label in self._unpacked:
            value = self._pick(given[argument], path, label) if path else given[argument]
            if type(value) is _ARRAY and value.shape == shape and value.dtype in trusted:
                array[...] = value
                continue
            assign(array, value, label)
            if type(value) is _ARRAY and (array.dtype.kind == "f" or np.can_cast(value.dtype, array.dtype)):
                trusted.add(value.dtype)

    def columns(self, given: tuple[Any, ...]) -> list[np.ndarray]:
        """Any number of transitions as one array for each target, for `fill_from`."""
        self._check_names(given[6])
        arrays = [as_numbers(self._pick(given[t.argument], t.path, t.label), t.label) for t in self.targets]
        if arrays[0].ndim != 1:
            raise HarnessError(f"reward has shape {arrays[0].shape}, but needs one axis, which counts steps.")
        for target, array in zip(self.targets, arrays, strict=True):
            needed = (len(arrays[0]), *target.shape[1:])
            if array.shape != needed:
                raise HarnessError(f"{target.label} has shape {array.shape}, but {needed} is needed.")
        return arrays

    def fill_from(self, columns: list[np.ndarray], first: int) -> int:
        """Pack as many transitions as fit, from number ``first`` on, and return how many."""
        n = min(self.n, len(columns[0]) - first)
        for target, array in zip(self.targets, columns, strict=True):
            assign(target.array[:n], array[first : first + n], target.label)
        return n

    def check(self, n: int, first: int = 0) -> None:
        """Refuse values that are not finite, or lie outside a discrete space."""
        verdict = kernels.check(self.bytes, n, self.rules)
        if verdict == kernels.OK:
            return
        row, rule = divmod(verdict, len(self.rules))
        target, column = self._ruled[rule]
        value = np.array2string(np.asarray(target.array[row]), threshold=12)
        if self.rules[rule, 2] == kernels.FINITE:
            raise HarnessError(f"{target.label} holds NaN or infinity in row {first + row}: {value}.")
        raise HarnessError(f"{target.label} is outside {column.space} in row {first + row}: {value}.")

    def _check_names(self, extras: Any) -> None:
        known = self.layout.extras
        if extras is not None and not isinstance(extras, Mapping):
            raise HarnessError(f"extras must be a dict of arrays, not {type(extras).__name__}.")
        if extras and len(extras) != len(known):
            for name in extras:
                if name not in known:
                    hint = suggest(str(name), known) or "Declare it in Spec(fields=...)."
                    raise HarnessError(f"extras has '{name}', which is not a field of this buffer. {hint}")

    @staticmethod
    def _pick(value: Any, path: spaces.Path, label: str) -> Any:
        try:
            if path and isinstance(value, np.ndarray):
                raise TypeError
            return spaces.pick(value, path)
        except (KeyError, IndexError, TypeError):
            raise HarnessError(f"{label} is missing.") from None
