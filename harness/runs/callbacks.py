"""The callbacks that a user asks for: by the keys ``stop`` and ``callbacks``, or in Python."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from harness import params, plugins
from harness.config.schema import Config
from harness.envs.make import check_call
from harness.errors import HarnessError
from harness.training.callbacks import Callback
from harness.training.run import Run


class StopAt(Callback):
    def __init__(self, every: int, enough: float) -> None:
        self.every, self.enough = every, enough

    def __call__(self, run: Run) -> None:
        if (score := run.metrics["eval/return"]) >= self.enough:
            run.stop(f"eval/return was {score:g}, and stop.at is {self.enough:g}")


class Patience(Callback):
    def __init__(self, every: int, patience: int) -> None:
        self.every, self.patience = every, patience
        self.best: float | None = None
        self.waited = 0

    def __call__(self, run: Run) -> None:
        self.waited += 1
        if self.best is None or run.metrics["eval/return"] > self.best:
            self.best, self.waited = run.metrics["eval/return"], 0
        if self.waited >= self.patience:
            run.stop(f"{self.waited} evaluations brought nothing better than {self.best:g} (stop.patience)")

    def state(self) -> dict[str, Any]:
        return {"best": self.best, "waited": self.waited}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.best, self.waited = state["best"], state["waited"]


def _stop_rules(config: Config) -> list[Callback]:
    every, stop = config.eval.every, config.stop
    rules: list[Callback] = [] if stop.at is None else [StopAt(every, stop.at)]
    rules += [] if stop.patience is None else [Patience(every, stop.patience)]
    if rules and not (config.env.id and 0 < every < config.last_step):
        raise HarnessError(
            "stop.at and stop.patience look at evaluations on the way, and this run has none. It needs an "
            f"env, and an eval.every (now {every:,}) above 0 and below its length."
        )
    return rules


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
        own_every = "every" in inspect.signature(cls).parameters
        every = None if own_every else keys.pop("every", None)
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
    return [*_stop_rules(config), *found]
