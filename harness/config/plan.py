"""Which presets a command leads to, and where each key's value comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Setting(NamedTuple):
    value: object  # as written, with any interpolation unresolved
    source: str  # a preset such as "experiment/smoke", or "" for an override
    mine: bool  # typed by the user, or in a file of theirs


@dataclass
class Plan:
    overrides: list[str]  # as Hydra wants them, with the choices that follow from the user's
    settings: dict[str, Setting]  # by dotted key: the last word on each
    choices: Mapping[str, object]  # by group
    env_from: str  # the preset that chose the env, "" for an override, or "config" for the default
    env_is_mine: bool  # the user chose it, by an override or in a file of theirs
    overruled: dict[str, object]  # what the agent's preset says, where an experiment says otherwise
    notices: list[str] = field(default_factory=list)
    tuned_elsewhere: list[str] = field(default_factory=list)  # agents that have tuned values for this env

    def under(self, prefix: str) -> dict[str, Setting]:
        """The settings of a key, and of the keys inside it."""
        return {key: each for key, each in self.settings.items() if f"{key}.".startswith(f"{prefix}.")}

    def given(self, key: str) -> bool:
        """Whether the user set it, or something inside it."""
        return any(each.mine for each in self.under(key).values())

    def value(self, key: str) -> object:
        return self.settings[key].value if key in self.settings else None

    def tuned(self) -> dict[str, object]:
        return {key: each.value for key, each in self.settings.items() if each.source.startswith("tuned/")}
