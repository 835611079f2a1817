"""``python -m harness check NAME``: every check, then the buffer's speed beside ``uniform``'s."""

from __future__ import annotations

import statistics
import textwrap
import time
import traceback
from collections.abc import Mapping
from typing import Any

from harness import kit
from harness.errors import HarnessError
from harness.kit.feed import Feed
from harness.kit.subject import CheckFailed, Subject

_ROWS, _BATCH, _ROUNDS = 2000, 256, 5


def check(name: str, params: Mapping[str, Any]) -> int:
    """Print the result of each check on the buffer ``name``, and return the exit code."""
    subject = Subject(name, params)  # an unknown name or key is the user's mistake, not a failed check
    failed = skipped = 0
    print(f"Checking buffer={name}. The first run compiles its kernels, which takes some seconds.")
    for each in kit.CHECKS:
        claim = kit._FUNCTIONS[each].__doc__
        try:
            reason = kit.run_check(each, name, **params)
        except Exception as error:
            failed += 1
            print(f"FAIL  {each:18}{claim}\n{_explain(error)}", flush=True)
            continue
        skipped += reason is not None
        print(f"{'skip' if reason else 'ok':6}{each:18}{reason or claim}", flush=True)
    print(f"\n{len(kit.CHECKS) - failed - skipped} passed, {failed} failed, {skipped} skipped.\n")
    try:
        _compare_speed(name, subject)
    except Exception as error:
        print(f"Its speed could not be measured:\n{_explain(error)}")
        return 1
    return 1 if failed else 0


def _explain(error: Exception) -> str:
    plain = isinstance(error, CheckFailed | HarnessError)
    text = str(error) if plain else "".join(traceback.format_exception(error, limit=-3))
    return textwrap.indent(text.rstrip(), " " * 8)


def _compare_speed(name: str, subject: Subject) -> None:
    setting = subject.trial().feed.setting
    feed = Feed(setting, [50])
    steps = [feed.next() for _ in range(_ROWS)]
    buffers = [each.build(setting, max(_ROWS, subject.length)) for each in (subject, Subject("uniform", {}))]
    rounds = [[_time(buffer, steps) for buffer in buffers] for _ in range(_ROUNDS)]
    print(f"{'Microseconds a call':32}{name:>14}{'uniform':>10}{'ratio':>8}")
    for column, label in enumerate(("add", f"sample({_BATCH}) and feedback")):
        ours, uniform = (statistics.median(times[which][column] for times in rounds) for which in (0, 1))
        print(f"{label:32}{ours:14.1f}{uniform:10.1f}{ours / uniform:7.1f}x")


def _time(buffer: Any, steps: list[dict[str, Any]]) -> tuple[float, float]:
    start = time.perf_counter()
    for step in steps:
        buffer.add(**step)
    middle = time.perf_counter()
    for _ in range(20):
        batch = buffer.sample(_BATCH)
        buffer.update_priorities(batch.ids, batch.reward)
    return (middle - start) / len(steps) * 1e6, (time.perf_counter() - middle) / 20 * 1e6
