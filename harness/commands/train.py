"""The Hydra app: one run, or a sweep of them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import hydra
from omegaconf import DictConfig

from harness.config.compose import CONFIG, explained, prepare, to_dict
from harness.config.resolve import resolve
from harness.errors import HarnessError, suggest

# Hydra's own options, and whether each takes a value.
_OPTIONS = {
    **dict.fromkeys(("-m", "--multirun", "--resolve", "--hydra-help", "--version"), False),
    **dict.fromkeys(("-c", "--cfg", "-p", "--package", "-i", "--info", "-cd", "--config-dir"), True),
}


def _split(argv: list[str]) -> tuple[dict[str, str | None], list[str]]:
    options: dict[str, str | None] = {}
    arguments, words = [], list(argv)
    while words:
        word = words.pop(0)
        name, _, value = word.partition("=")
        if not word.startswith("-"):
            arguments.append(word)
        elif name not in _OPTIONS:
            raise HarnessError(
                f"Unknown option {name}. Config keys are written KEY=VALUE. {suggest(name, _OPTIONS)}"
            )
        else:
            follows = _OPTIONS[name] and not value and words and "=" not in words[0] and words[0][:1] != "-"
            options[name] = words.pop(0) if follows else value or None
    return options, arguments


def train(argv: list[str]) -> int:
    options, arguments = _split(argv)
    sweeping = bool({"-m", "--multirun"} & set(options)) or "hydra.mode=MULTIRUN" in arguments
    own_presets = bool({"-cd", "--config-dir"} & set(options))
    overrides = prepare(arguments, sweep=sweeping, own_presets=own_presets)
    shown = [name for name in ("-c", "--cfg") if options.get(name) == "job"]
    flags = [word for pair in options.items() if pair[0] not in shown for word in pair if word]
    if sweeping:
        from harness.commands.sweep import sweep

        return sweep(overrides, lambda task, more: _launch(task, [*flags, *more]), own_presets)

    composed: list[dict[str, Any]] = []
    _launch(lambda config: composed.append(to_dict(config)), [*flags, *overrides])
    if not composed:  # Hydra has answered an option such as --info
        return 0
    job = resolve(composed[0], overrides)
    if shown:  # Hydra's own view would lack the defaults that constructors hold
        from harness.runs.folder import dump

        print(dump(job.config), end="")
    else:
        from harness.runs.job import run

        run(job)
    return 0


def _launch(task: Callable[[DictConfig], Any], argv: list[str]) -> None:
    # HYDRA_FULL_ERROR makes Hydra raise what it would print, so that we choose what gets a traceback.
    with (
        mock.patch.object(sys, "argv", ["harness", *argv]),
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        explained(),
    ):
        hydra.main(**CONFIG, version_base="1.3")(task)()
