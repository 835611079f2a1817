"""Config values and numbers as text, and back."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping

from harness.analysis.stats import Interval

BLANK = "-"


def finite(value: object) -> float:
    """The value if it is a finite number, else NaN."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return math.nan
    return float(value) if abs(value) < 1e300 else math.nan


def as_number(text: str) -> float:
    """A config value if it is a finite number, else NaN."""
    try:
        return finite(float(text))
    except ValueError:
        return math.nan


def printable(value: object) -> str:
    """The text with anything that would steer a terminal, or cannot be encoded, spelled as an escape."""
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def spell(value: object) -> str:
    """A config value as one would type it, so that equal values are equal text."""
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(f"{spell(key)}:{spell(item)}" for key, item in value.items())) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(spell, value)) + "]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return printable(value)


def number(value: float) -> str:
    """With three digits, or all those before the point."""
    if math.isnan(value):
        return BLANK
    if abs(value) >= 1e9:
        return f"{value:.3g}"
    return f"{value + 0.0:,.0f}" if abs(value) >= 99.95 or value == int(value) else f"{value:#.3g}"


def signed(value: float) -> str:
    return f"+{number(value)}" if value > 0 else number(value)


def interval(found: Interval, show: Callable[[float], str] = number) -> str:
    value, low, high = found
    if math.isnan(value):
        return BLANK
    return show(value) if math.isnan(low) else f"{show(value)} [{show(low)}, {show(high)}]"


def difference(found: Interval, normalised: bool, mark_up: Callable[[str], str] = str) -> str:
    """Normalised scores get two decimals, or three where two would blur a narrow interval."""
    decimals = 3 if 0 < found.high - found.low < 0.1 else 2
    return interval(found, lambda value: mark_up(f"{value:+.{decimals}f}" if normalised else signed(value)))
