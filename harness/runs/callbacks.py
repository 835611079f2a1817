"""A run's callbacks: which it has, the order in which they are called, and their part of a checkpoint."""

from __future__ import annotations

import copy
import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness import params, plugins
from harness.config.schema import Config
from harness.envs.make import check_call
from harness.errors import HarnessError
from harness.training.callbacks import Callback, Run
from harness.training.stopping import stop_rules


def users_callbacks(config: Config, objects: Sequence[object], own_copies: bool) -> list[Callback]:
    """Those that the config names, and then those given in Python."""
    found: list[Any] = []
    for entry in config.callbacks:
        keys = dict(entry) if isinstance(entry, dict) else {"_target_": entry}
        if not isinstance(target := keys.pop("_target_", None), str):
            raise HarnessError(
                f"callbacks: {entry} needs a _target_, as in {{_target_: module:Class, key: 1}}."
            )
        cls = plugins.locate(target, "callbacks")
        if not (isinstance(cls, type) and issubclass(cls, Callback)):
            raise HarnessError(f"callbacks: {target} must name a subclass of harness.Callback.")
        every = (
            keys.pop("every")
            if "every" in keys and "every" not in inspect.signature(cls).parameters
            else None
        )

        found.append(cls(**check_call(cls, keys, f"callbacks: {target}")))
        if every is not None:
            found[-1].every = every
    for callback in copy.deepcopy(objects) if own_copies else objects:
        if not isinstance(callback, Callback):
            raise HarnessError(
                "callbacks= takes instances of subclasses of harness.Callback, as in [Mine()], "
                f"not {callback!r}."
            )
        found.append(callback)
    for callback in found:
        callback.every = params.convert(callback.every, params.Natural, f"{type(callback).__name__}.every")
    return [*stop_rules(config), *found]


class Callbacks:
    """The built-in ones come first, so that the user's see their metrics. The saver records them all."""

    def __init__(self, run: Run, built_in: list[Callback], users: list[Callback], saver: Callback) -> None:
        self._run, self._built_in, self._saver = run, built_in, saver
        self._all, self._started = [*built_in, *users], list[Callback]()
        names = [type(callback).__name__ for callback in users]
        self._users = {f"{name}.{names[:i].count(name)}": users[i] for i, name in enumerate(names)}

    def next_due(self, step: int) -> list[int]:
        return [(step // each.every + 1) * each.every for each in (*self._all, self._saver) if each.every]

    def start(self) -> None:
        for callback in self._all:
            self._started.append(callback)
            callback.start(self._run)
        self._users_state()  # one that cannot be saved fails now, and not at the first checkpoint

    def periodic(self) -> None:
        run, saving = self._run, self._saver._due(self._run)
        for callback in self._all:
            if callback._due(run):
                callback(run)
        run._handled = run.step
        if not run._stopped:  # or `finish` adds to this row
            self._flush()
            if saving:
                self._saver(run)

    def finish(self) -> None:
        """The checkpoint comes before the last step's work, which a longer run then does in its own way."""
        run, stopped = self._run, self._run._stopped
        self._saver(run)
        for callback in self._built_in:
            callback.finish(run)
        for callback in self._users.values():
            if callback._due(run):
                callback(run)
            callback.finish(run)
        run._stopped = stopped
        self._flush()

    def _flush(self) -> None:
        run = self._run
        row, run._row = run._row, {}
        for callback in self._all if row or run._histograms else ():
            callback.logged(run, row)
        run._histograms = {}

    def close(self) -> None:
        while self._started:
            self._started.pop().close(self._run)

    def state(self) -> dict[str, Any]:
        run = self._run
        state = {"handled": run._handled, "stopped": run._stopped, "row": run._row, "metrics": run.metrics}
        for callback in self._built_in:
            state |= callback.state()
        return state | self._users_state()

    def _users_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        stateful = {name: own for name, callback in self._users.items() if (own := callback.state())}
        for name, own in stateful.items():
            state |= {f"callbacks/{name}/{key}": _storable(value, name, key) for key, value in own.items()}
        return state | {"callbacks": list(stateful)}

    def restore(self, state: Mapping[str, Any]) -> None:
        run = self._run
        run._handled, run._stopped = state["handled"], state.get("stopped")
        run._row, run.metrics = state.get("row", {}), state.get("metrics", {})
        for callback in self._built_in:
            callback.restore(state)
        for name in state.get("callbacks", ()):
            prefix = f"callbacks/{name}/"
            if name in self._users:
                self._users[name].restore(
                    {k.removeprefix(prefix): state[k] for k in state if k.startswith(prefix)}
                )
            elif name != "Patience.0":
                run._note(f"The callback {name.rpartition('.')[0]} was not given again.", exact=False)


def _storable(value: object, callback: str, key: str) -> object:
    if isinstance(value, np.ndarray):
        return value
    try:
        return json.loads(json.dumps(value, default=np.generic.item))
    except TypeError:
        raise HarnessError(
            f"{callback.rpartition('.')[0]}.state() cannot be saved: '{key}' is {value!r}. "
            "Each entry must be one array, or numbers and text in lists and dicts."
        ) from None
