"""Sorting runs into groups by the settings that differ, and choosing each group's baseline."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from harness.errors import HarnessError, suggest
from harness.report.runs import Run, spell

_IGNORED = re.compile(r"(seed|run_dir|checkpoint|log|plugins|hydra|buffer\.directory|env\.workers)(\.|$)")
# These change what a return means, so they make another env and not another method.
_ENV = re.compile(r"env\.(id|kwargs|max_episode_steps)(\.|$)")
_NAMES = {"agent": "agent.name", "buffer": "buffer.name"}


@dataclass(eq=False)
class Group:
    """One method: runs that differ only in their seed and their env."""

    label: str
    settings: dict[str, str]  # those that tell it from the other groups
    runs: dict[str, list[Run]] = field(default_factory=dict)  # by env

    def scored(self, env: str) -> list[Run]:
        return [run for run in self.runs.get(env, []) if run.status == "finished"]

    @property
    def envs(self) -> list[str]:
        """Those on which it has a score."""
        return [env for env in self.runs if self.scored(env)]


def group(runs: Sequence[Run]) -> list[Group]:
    """Group the runs that have a config. Marks every repeat of a seed as a duplicate."""
    runs = [run for run in runs if "env.id" in run.config]
    keys = sorted({key for run in runs for key in run.config if not _IGNORED.match(key)})
    env_keys = [key for key in keys if _ENV.match(key)]
    envs = {run: _env_name(run, varying) for run, varying in _env_settings(runs, env_keys)}
    names = [key for key in _NAMES.values() if _varies(runs, key, lambda run: None)]

    def matters(key: str) -> bool:
        # What is the same for each env and class came with them, as a preset or a default.
        owner = "buffer.name" if key.startswith("buffer.") else "agent.name"
        return _varies(runs, key, lambda run: (envs[run], run.config.get(owner)))

    shown = names + [key for key in keys if key not in (*env_keys, *_NAMES.values()) and matters(key)]
    shown = shown or [key for key in _NAMES.values() if key in keys]
    groups: dict[Hashable, Group] = {}
    for run in sorted(runs, key=lambda run: (_natural(envs[run]), _natural(run.seed), len(str(run.path)))):
        settings = {key: run.config[key] for key in shown if key in run.config}
        found = groups.setdefault(tuple(settings.items()), Group(_label(settings) or "default", settings))
        found.runs.setdefault(envs[run], []).append(run)
    for found in groups.values():
        for env in found.runs:
            _mark_duplicates(found.scored(env))
    return sorted(groups.values(), key=lambda found: _natural(found.label))


def _varies(runs: Iterable[Run], key: str, within: Callable[[Run], Hashable]) -> bool:
    first: dict[Hashable, str | None] = {}
    return any(first.setdefault(within(run), run.config.get(key)) != run.config.get(key) for run in runs)


def _env_settings(runs: Sequence[Run], keys: list[str]) -> Iterable[tuple[Run, list[str]]]:
    by_id = defaultdict(list)
    for run in runs:
        by_id[run.config["env.id"]].append(run)
    for same in by_id.values():
        varying = [key for key in keys if _varies(same, key, lambda run: None)]
        yield from ((run, varying) for run in same)


def _env_name(run: Run, keys: list[str]) -> str:
    settings = (f"{key.removeprefix('env.')}={run.config[key]}" for key in keys if key in run.config)
    return " ".join([run.config["env.id"], *settings])


def _label(settings: dict[str, str]) -> str:
    short = {key: name for name, key in _NAMES.items()}
    return " ".join(f"{short.get(key, key)}={value}" for key, value in settings.items())


def _natural(text: str) -> list[str | float]:
    """A sort key that puts 2 before 10, and 1e-05 before 0.001."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _mark_duplicates(runs: list[Run]) -> None:
    first: dict[str, Run] = {}
    for run in runs:
        if (kept := first.setdefault(run.seed, run)) is not run:
            run.status, run.reason = "duplicate", f"It has the settings and the seed of {kept.path}."


def unlabelled(one: Group, other: Group) -> list[str]:
    """Settings that both groups have, in which they differ, and that their labels do not show."""
    found = set()
    for env in one.runs.keys() & other.runs.keys():
        ours, theirs = one.runs[env][0].config, other.runs[env][0].config
        for key in (ours.keys() & theirs.keys()) - one.settings.keys():
            if ours[key] != theirs[key] and not _IGNORED.match(key):
                found.add(f"{key} ({ours[key]} against {theirs[key]})")
    return sorted(found)


def baselines(groups: Sequence[Group], choice: str | None) -> dict[Group, Group]:
    """Each group that is not a baseline, with the baseline whose other settings are nearest to its own."""
    if choice is None:
        matches = [found for found in groups if found.envs and _has(found, "buffer.name", "uniform")]
        if not matches or all(found in matches for found in groups if found.envs):
            # The first by name: picking by score would bias every comparison with it.
            matches = [found for found in groups if found.envs][:1]
    else:
        matches = _chosen(groups, choice)

    def distance(one: Group, base: Group) -> tuple[bool, int]:
        return set(one.envs).isdisjoint(base.envs), len(one.settings.items() ^ base.settings.items())

    others = [found for found in groups if matches and found not in matches]
    return {found: min(matches, key=lambda base: distance(found, base)) for found in others}


def _chosen(groups: Sequence[Group], choice: str) -> list[Group]:
    options = {_label({key: value}) for found in groups for key, value in found.settings.items()}
    wanted = [part.partition("=") for part in re.split(r"\s+(?=[\w.]+=)", choice.strip())]
    matches = [
        found
        for found in groups
        if all(sign and _has(found, _NAMES.get(key, key), value) for key, sign, value in wanted)
    ]
    if not matches:
        raise HarnessError(
            f"--baseline takes KEY=VALUE, and no group has {choice}. {suggest(choice, options)}"
        )
    if len(matches) == len(groups) > 1:
        raise HarnessError(
            f"Every group has {choice}, which leaves none to compare with it. "
            f"Give --baseline one of: {', '.join(sorted(options))}."
        )
    return matches


def _has(found: Group, key: str, value: str) -> bool:
    spellings = {value, value.lower(), value.replace(" ", "")} if value[:1] in "[TF" else {value}
    if re.fullmatch(r"[-+]?(\d[\d_]*\d|\d)?\.?\d+([eE][-+]?\d+)?", value):
        spellings.add(spell(float(value)))
    return all(runs[0].config.get(key) in spellings for runs in found.runs.values())
