"""Whose each key is: ``alpha`` goes to the one part that takes it, and ``ere.eta`` says which."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from harness import params
from harness.buffers.base import RingBuffer
from harness.errors import HarnessError, suggest
from harness.registry import BUILT_IN

SHARED = tuple(params.parameters(RingBuffer))  # of the one store


def _labels(parts: Mapping[str, type]) -> dict[str, str]:
    """The parts' names, by what qualifies their keys."""
    plain = {name.removeprefix(BUILT_IN): name for name in parts}
    return plain if len(plain) == len(parts) else {name.replace(".", "_"): name for name in parts}


def _takers(parts: Mapping[str, type]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for label, name in _labels(parts).items():
        for key in params.parameters(parts[name]):
            found.setdefault(key, []).append(label)
    return found


def accepted(parts: Mapping[str, type]) -> set[str]:
    """What may follow ``buffer.``: each key, and each part's name."""
    return {*_takers(parts), *_labels(parts), *(SHARED if len(parts) > 1 else ())}


def route(parts: Mapping[str, type], values: Mapping[str, Any], prefix: str) -> dict[str, dict[str, Any]]:
    """Each part's checked values, by its name. Under "" are those of the store, if several parts share it."""
    labels, takers, joined = _labels(parts), _takers(parts), len(parts) > 1
    own: dict[str, dict[str, Any]] = {label: {} for label in labels}
    plain, shared = {}, {}
    for key, value in values.items():
        label, dot, inner = str(key).partition(".")
        if label in labels and (dot or (isinstance(value, Mapping) and (joined or label not in takers))):
            own[label] |= {inner: value} if dot else value
        elif joined and key in SHARED:
            shared[key] = value
        elif key in takers:
            plain[key] = value
        else:
            valid = {*takers, *(SHARED if joined else ())}
            raise HarnessError(f"Unknown key '{prefix}{key}'. {suggest(str(key), valid, prefix)}")
    for label in own if joined else ():
        for key in (key for key in own[label] if key in SHARED):
            raise HarnessError(
                f"The parts share one store, so write {prefix}{key}, not {prefix}{label}.{key}."
            )
    for key, value in plain.items():
        waiting = [label for label in takers[key] if key not in own[label]]
        if waiting and len(takers[key]) > 1:
            ways = " or ".join(f"{prefix}{label}.{key}={value}" for label in takers[key])
            raise HarnessError(f"{' and '.join(takers[key])} each take '{key}'. Say which is meant: {ways}.")
        for label in waiting:
            own[label][key] = value
    routed = {"": params.check(RingBuffer, _store_defaults(parts) | shared, prefix)} if joined else {}
    for label, name in labels.items():
        known = params.parameters(parts[name])
        given = own[label] | {key: value for key, value in routed.get("", {}).items() if key in known}
        qualified = any(key not in plain or len(takers[key]) > 1 for key in own[label])
        routed[name] = params.check(
            parts[name], given, f"{prefix}{label}." if qualified and joined else prefix
        )
    return routed


def _store_defaults(parts: Mapping[str, type]) -> dict[str, Any]:
    """A part may restate one. The leftmost that does has its way."""
    usual = params.defaults(RingBuffer)
    found = dict(usual)
    for cls in reversed([*parts.values()]):
        found |= {key: value for key, value in params.defaults(cls).items() if usual.get(key, value) != value}
    return found


def spelled_out(parts: Mapping[str, type], values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The values as a config holds them: checked, with every default, and qualified only if need be."""
    routed, takers, labels = route(parts, values, prefix), _takers(parts), _labels(parts)
    shared, section = routed.get("", {}), dict[str, Any]()
    for label, name in labels.items():
        for key, value in (params.defaults(parts[name]) | params.plain(routed[name])).items():
            if key not in shared:
                alone = not shared or (len(takers[key]) == 1 and key not in labels)
                (section if alone else section.setdefault(label, {}))[key] = value
    return section | shared
