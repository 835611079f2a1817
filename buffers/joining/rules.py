"""Which parts can share one buffer. All of this is known from their classes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from harness.buffers.base import RingBuffer
from harness.buffers.part import QUESTIONS, Part, answers
from harness.errors import HarnessError, Unsupported
from harness.registry import BUFFERS, BUILT_IN

OF_THE_RING = frozenset({"sequences", "episodes", "graph_values"})
_WHOLE_BUFFER = (
    "add",
    "extend",
    "sample",
    "get",
    "ids",
    "save",
    "load",
)  # no other part would pass through them
_SAMPLERS_ONLY = ("cut", "set", "clear")


def classes(name: str) -> dict[str, type]:
    """The class of each part of ``a+b``, by name, once they are known to fit together."""
    if not isinstance(name, str):
        raise HarnessError(f"A buffer is chosen by its name, such as 'prioritized+ere', not by {name!r}.")
    names = [each.strip() for each in name.split("+")]
    if not all(names):
        raise HarnessError(f"buffer={name} has an empty part. Join names with +, as in prioritized+ere.")
    found = {each: BUFFERS.get(each) for each in names}
    if len(set(found.values())) < len(names):
        raise Unsupported(f"buffer={name} has one part twice. Name each once.")
    if reason := obstacle(found):
        raise Unsupported(f"buffer={name} cannot be made: {reason}")
    return found


def needs_ring(part: Any) -> bool:
    """Of a class or an instance."""
    is_part = issubclass(part if isinstance(part, type) else type(part), Part)
    return bool(OF_THE_RING & set(part.provides)) or (is_part and "episodes" in part.needs)


def overrides(cls: type, method: str) -> bool:
    return getattr(cls, method) not in (getattr(RingBuffer, method), getattr(Part, method))


def obstacle(parts: Mapping[str, type]) -> str | None:
    """Why these classes cannot make one buffer, and what would work."""
    for name, cls in parts.items():
        if issubclass(cls, Part) and not answers(cls):
            return f"{name} defines none of {', '.join(QUESTIONS)}. A Part must define one."
        if issubclass(cls, Part) and isinstance(cls.needs, str):
            return f'the needs of {name} must be a set of names, as in frozenset({{"{cls.needs}"}}).'
        if len(parts) > 1 and (reason := _loner(name, cls)):
            return reason
    for question, role, others in (("select", "samplers", "refine"), ("victims", "removers", "")):
        rivals = [name for name, cls in parts.items() if question in answers(cls)]
        if len(rivals) > 1:
            without = (
                "+".join(name for name in parts if name == kept or name not in rivals) for kept in rivals
            )
            mix = " To mix two ways of drawing, write one as a part with refine()." if others else ""
            return (
                f"{' and '.join(rivals)} are {role}, and a buffer has one. Use {' or '.join(without)}.{mix}"
            )
    remover = next((name for name, cls in parts.items() if "victims" in answers(cls)), None)
    for name in (name for name, cls in parts.items() if remover and needs_ring(cls)):
        return without_ring(name, str(remover), list(parts))
    return None


def without_ring(name: str, remover: str, names: list[str]) -> str:
    reason = (
        f"{name} reads sequences of steps, and the remover {remover} keeps rows without their neighbours."
    )
    choices = ("+".join(each for each in names if each != gone) for gone in (remover, name))
    return reason if name == remover else f"{reason} Use {' or '.join(choices)}."


def _loner(name: str, cls: type) -> str | None:
    if not issubclass(cls, RingBuffer):
        ours = f" The built-in {BUILT_IN}{name} can be joined." if BUFFERS.has(BUILT_IN + name) else ""
        return f"{name} has a store of its own, so it cannot be joined. Subclass Part.{ours}"
    barred = (*_WHOLE_BUFFER, *(() if "select" in answers(cls) else _SAMPLERS_ONLY))
    for method in (method for method in barred if overrides(cls, method)):
        return (
            f"{name} overrides {method}(), which a joined buffer would not call. Use it alone, "
            "or subclass Part and move that code to transform() or to a hook."
        )
    return None
