"""Keyword-only constructor parameters as typed, range-checked config keys."""

import dataclasses
import inspect
import math
import numbers
import os
import types
import typing
from collections import abc
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from harness.errors import HarnessError, suggest


class Range(NamedTuple):
    low: float
    high: float = math.inf
    exclusive: bool = False  # of `low`

    def holds(self, value: float) -> bool:
        return (value > self.low if self.exclusive else value >= self.low) and value <= self.high

    def __str__(self) -> str:
        low = f"{'above' if self.exclusive else 'at least'} {self.low:,.10g}"
        return low if self.high == math.inf else f"{low} and at most {self.high:,.10g}"


Count = Annotated[int, Range(1)]
Natural = Annotated[int, Range(0)]
Fraction = Annotated[float, Range(0, 1)]
Positive = Annotated[float, Range(0, exclusive=True)]
NonNegative = Annotated[float, Range(0)]

REQUIRED = inspect.Parameter.empty


class Parameter(NamedTuple):
    kind: object  # an annotation
    default: object


def parameters(cls: type) -> dict[str, Parameter]:
    """A dataclass's fields, or a class's keyword-only parameters with those it forwards by ``**base``."""
    if dataclasses.is_dataclass(cls):
        hints, blank = typing.get_type_hints(cls, include_extras=True), cls()
        return {f.name: Parameter(hints[f.name], getattr(blank, f.name)) for f in dataclasses.fields(cls)}
    found: dict[str, Parameter] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        init = vars(base)["__init__"]
        listed = inspect.signature(init).parameters.values()
        for item in listed:
            if item.kind is item.KEYWORD_ONLY:
                found.setdefault(item.name, Parameter(_kind(item, init.__globals__), item.default))
        if not any(item.kind is item.VAR_KEYWORD for item in listed):
            break
    return found


def _kind(item: inspect.Parameter, namespace: dict[str, object]) -> object:
    if item.annotation is item.empty:
        # A default of 1 does not say that 0.5 is wrong, so an unannotated number takes any number.
        guesses = {bool: bool, int: numbers.Real, float: float, str: str}
        return guesses.get(type(item.default), Any)
    holder = types.SimpleNamespace(__annotations__={"value": item.annotation})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["value"]
    except NameError:  # imported only for type checkers
        return Any


def plain(value: Any) -> Any:
    """The value as YAML and JSON hold it."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def as_list(value: object) -> list[str]:
    return [] if value is None else [str(item) for item in (value if isinstance(value, list) else [value])]


def defaults(cls: type) -> dict[str, Any]:
    """The defaults that a config file can hold."""
    values = {name: plain(item.default) for name, item in parameters(cls).items()}
    return {k: v for k, v in values.items() if isinstance(v, bool | int | float | str | list | dict | None)}


def check(cls: type, values: Mapping[str, object], prefix: str = "") -> dict[str, Any]:
    """The values converted to the types that ``cls`` declares. ``prefix`` (``"buffer."``) is for messages."""
    known = parameters(cls)
    for name in values:
        if name not in known:
            hint = suggest(str(name), known, prefix)
            raise HarnessError(f"Unknown key '{prefix}{name}'. {hint}")
    for name, item in known.items():
        if item.default is REQUIRED and name not in values:
            raise HarnessError(f"{prefix}{name} has no default. Give it a value: {prefix}{name}=...")
    return {name: convert(value, known[name].kind, prefix + name) for name, value in values.items()}


class _Mismatch(Exception):
    """Holds a description of what was expected."""


def convert(value: object, kind: object, key: str) -> Any:
    try:
        return _convert(value, kind, key)
    except _Mismatch as expected:
        raise HarnessError(f"{key} must be {expected}, not {value!r}.") from None


def _convert(value: Any, kind: Any, key: str) -> Any:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        value = _convert(value, args[0], key)
        for bounds in args[1:]:
            if isinstance(bounds, Range) and not bounds.holds(value):
                raise _Mismatch(str(bounds))
        return value
    if origin in (typing.Union, types.UnionType):
        expected = []
        for option in args:
            try:
                return _convert(value, option, key)
            except _Mismatch as mismatch:
                expected.append(str(mismatch))
        raise _Mismatch(", or ".join(expected))
    if origin is Literal:
        if value not in args:
            raise _Mismatch(" or ".join(map(str, args)))
        return value
    if origin in (list, tuple, abc.Sequence):
        if not isinstance(value, list | tuple):
            raise _Mismatch("a list, as in [a,b]")
        each = args[0] if args and (origin is not tuple or args[-1] is ...) else Any
        items = [convert(item, each, f"Each item of {key}") for item in value]
        return items if origin is list else tuple(items)
    if origin is abc.Callable:
        if not callable(value):
            raise _Mismatch("a function")
        return value
    if origin in (dict, abc.Mapping) or dataclasses.is_dataclass(kind):
        if origin is None and isinstance(value, kind):
            value = vars(value)
        if not isinstance(value, Mapping):
            raise _Mismatch(f"a group of keys, as in {key}.NAME=VALUE")
        return dict(value) if origin else kind(**check(kind, value, f"{key}." if key else ""))
    return _scalar(value, kind)


def _scalar(value: Any, kind: Any) -> object:
    if kind in (int, float, numbers.Real):
        name = "a whole number" if kind is int else "a finite number"
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not real or not abs(value) < 1e300:
            raise _Mismatch(name)
        whole = float(value).is_integer()
        if kind is int and not whole:
            raise _Mismatch(name)
        return math.trunc(value) if whole and kind is not float else float(value)
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    names = {bool: "true or false", str: "text", type(None): "null"}
    if kind in names and not isinstance(value, kind):
        raise _Mismatch(names[kind])
    return value
