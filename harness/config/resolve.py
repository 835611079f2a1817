"""Checks a composed config, and fills in what follows from it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from harness import params, plugins, registry
from harness.config import hints, sections
from harness.config.cautions import about_tuning, cautions
from harness.config.overrides import key_of
from harness.config.plan import Plan
from harness.config.schema import Config, Env, Job, class_name, flatten, own_keys
from harness.errors import HarnessError
from harness.params import as_list
from harness.registry import AGENTS, REGISTRIES

FIXED_KEYS = frozenset(
    {*flatten(params.defaults(Config)), *params.parameters(Config), "env.kwargs", "experiment", "tuned"}
)


def _head(key: str) -> str:
    """``agent.epsilon`` for ``agent.epsilon.end``."""
    return ".".join(key.split(".")[:2])


def planned_keys(plan: Plan) -> set[str]:
    """The ``agent.*`` and ``buffer.*`` keys that the plan's classes take."""
    return {key for kind in REGISTRIES for key in sections.keys(kind, _planned_class(plan, kind))}


def _planned_class(plan: Plan, kind: str) -> str:
    return str(plan.value(f"{kind}.class") or plan.value(f"{kind}.name") or plan.choices.get(kind))


def check_keys(plan: Plan, accepted: Collection[str], owners: str) -> None:
    """Refuse a key of the user's that nothing takes.

    A file may hold keys for other agents and buffers than those chosen, but an override may not.
    """
    for key, setting in plan.settings.items():
        kind, _, own = (head := _head(key)).partition(".")
        if not setting.mine or head in FIXED_KEYS or head in accepted or kind.startswith("hydra"):
            continue
        where = f" in {setting.source}.yaml" if setting.source else ""
        advice = hints.advice(head, {*FIXED_KEYS, *accepted})
        if kind not in REGISTRIES:
            raise HarnessError(f"Unknown key '{key}'{where}. {advice}")
        if own in ("name", "class"):
            if where:
                continue
            advice = f"Choose it with {kind}=NAME."
        elif others := sections.takers(head):
            if where:
                continue
            advice = f"It is a key of {kind}={', '.join(others)}. {advice}"
        raise HarnessError(f"Unknown key '{key}'{where} for {owners}. {advice}")


def resolve(raw: dict[str, Any], plan: Plan, overrides: list[str], sweep_keys: Collection[str] = ()) -> Job:
    """``overrides`` are what the user typed. ``sweep_keys`` are taken by some job of the same sweep."""
    raw["plugins"] = plugins.load(as_list(raw.get("plugins")))
    notices = [*registry.failures(raw["plugins"]), *plan.notices]
    for kind in REGISTRIES:
        raw[kind] = _named(kind, raw.get(kind), plan)
    accepted = {key for kind in REGISTRIES for key in sections.keys(kind, class_name(raw[kind]))}
    check_keys(plan, {*accepted, *sweep_keys}, f"agent={raw['agent']['name']} buffer={raw['buffer']['name']}")
    dropped = {f"{kind}.{key}" for kind in REGISTRIES for key in own_keys(raw[kind])} - accepted
    for key in sorted(dropped):
        kind, _, own = key.partition(".")
        notices.append(f"Dropped {key}={raw[kind].pop(own)}, which {kind}={raw[kind]['name']} does not take.")
    restated = _keep_own_defaults(raw["agent"], plan)
    _name_datasets_buffer(raw)
    config = checked(raw)
    _apply_dataset(config, plan)
    if config.steps + config.offline_updates == 0:
        raise HarnessError("There is nothing to do. Set steps above 0, or offline_updates with a dataset.")
    notices += [*_go_on_exploring(config, plan), *cautions(config, plan)]
    final = flatten(params.plain(config))
    tuned = {key: final[key] for key in plan.tuned() if key in final and _head(key) not in restated}
    kept = _reproducing(overrides, dropped)
    return Job(config, kept, notices, remarks=[about_tuning(config, plan, tuned)], tuned=tuned)


def _reproducing(overrides: Iterable[str], dropped: Collection[str]) -> list[str]:
    keys = ((line, key_of(line)) for line in overrides)
    return [line for line, key in keys if _head(key) not in (*dropped, "run_dir") and key[:5] != "hydra"]


def _named(kind: str, section: object, plan: Plan) -> dict[str, Any]:
    chosen = plan.choices.get(kind)
    if not isinstance(section, dict) or not (section.get("name") or chosen):
        raise HarnessError(f"The config names no {kind}. Choose one with {kind}=NAME.")
    named = {"name": chosen, **section}
    if named.get("class") == named["name"]:
        del named["class"]
    setting = plan.settings.get(f"{kind}.class") or plan.settings.get(f"{kind}.name")
    typed = any(key_of(line) == kind for line in plan.overrides)
    if typed and setting and setting.source.startswith("experiment/") and chosen != named["name"]:
        raise HarnessError(
            f"{kind}={chosen} would have no effect, as {setting.source}.yaml sets its name and class. "
            f"Replace those two lines there by the choice, as in '{kind}.name: {named['name']}'."
        )
    return named


def _keep_own_defaults(agent: dict[str, Any], plan: Plan) -> set[str]:
    """A default that a subclass changes wins over the presets that it inherits. Returns those keys."""
    name = class_name(agent)
    if not (parent := AGENTS.parent(name)):
        return set()
    own, parents = params.defaults(AGENTS.get(name)), params.defaults(AGENTS.get(parent))
    restated = set()
    for key in (key for key in own if key in parents and own[key] != parents[key]):
        sources = [each.source.partition("/") for each in plan.under(f"agent.{key}").values()]
        theirs = [
            group in ("agent", "tuned") and preset.partition("-")[0] != plan.choices.get("agent")
            for group, _, preset in sources
        ]
        if theirs and all(theirs) and AGENTS.is_plugin(name) and not plan.given(f"agent.{key}"):
            agent.pop(key, None)
            restated.add(f"agent.{key}")
    return restated


def _name_datasets_buffer(raw: dict[str, Any]) -> None:
    """``dataset.buffer.alpha=1`` alone means the run's buffer, with that key changed."""
    section = raw["dataset"].get("buffer") if isinstance(raw.get("dataset"), dict) else None
    if isinstance(section, dict) and "name" not in section:
        raw["dataset"]["buffer"] = {**raw["buffer"], **section}


def checked(raw: Mapping[str, Any]) -> Config:
    """A config with every value converted, and every default of the agent and the buffer spelled out."""
    raw = params.plain(raw)  # a copy
    raw["run_dir"] = None if raw.get("run_dir") is None else str(raw["run_dir"])
    for section, key in ((raw, "callbacks"), (raw.get("env"), "wrappers"), (raw.get("log"), "info")):
        if isinstance(section, dict) and isinstance(section.get(key), str | dict):
            section[key] = [section[key]]
    if isinstance(data := raw.get("dataset"), dict):
        paths = [Path(path).expanduser() for path in as_list(data.get("path"))]
        # A Minari id is no path, and a BCQ prefix is only the start of some.
        data["path"] = [
            str(p.resolve() if p.exists() or Path(f"{p}_state.npy").exists() else p) for p in paths
        ]
        if isinstance(data.get("buffer"), str):
            data["buffer"] = {"name": data["buffer"]}
    config: Config = params.convert(raw, Config, "")
    config.agent = sections.spelled_out("agent", config.agent, "agent.")
    config.buffer = sections.spelled_out("buffer", config.buffer, "buffer.")
    if config.dataset.buffer is not None:
        config.dataset.buffer = sections.spelled_out("buffer", config.dataset.buffer, "dataset.buffer.")
    if config.init is not None:
        config.init = str(Path(config.init).expanduser().resolve())
    return config


def _apply_dataset(config: Config, plan: Plan) -> None:
    data, updates = config.dataset, plan.settings.get("offline_updates")
    if not data.path:
        if updates and not updates.source and config.offline_updates:
            raise HarnessError("offline_updates needs a dataset. Add dataset.path=PATH.")
        config.offline_updates = 0
        return
    # A file's steps were meant for this dataset only if a file names the dataset too.
    steps, path = plan.settings.get("steps"), plan.settings.get("dataset.path")
    asked = steps and steps.mine and (not steps.source or (path and path.source))
    if config.offline_updates and not asked:
        config.steps = 0
    if data.picks_env and not plan.env_is_mine and not plan.given("env.id"):
        from harness.datasets import recorded_env

        recorded = recorded_env(data.path, data.download) or {}
        mine = {key: value for key, value in vars(config.env).items() if plan.given(f"env.{key}")}
        kwargs = {key: value for key, value in config.env.kwargs.items() if plan.given(f"env.kwargs.{key}")}
        mine["kwargs"] = {**(recorded.get("kwargs") or {}), **kwargs}
        config.env = params.convert({**recorded, "num": 1, "workers": 0, **mine}, Env, "env")


def _go_on_exploring(config: Config, plan: Plan) -> Iterator[str]:
    """An agent that comes to the env already trained does not start again from random actions."""
    epsilon = config.agent.get("epsilon")
    if not (config.init or config.offline_updates) or not config.steps or not isinstance(epsilon, dict):
        return
    if epsilon.get("start") == 1 and epsilon.get("end", 1) != 1 and not plan.given("agent.epsilon.start"):
        epsilon["start"] = epsilon["end"]
        yield f"The agent starts out trained, so agent.epsilon.start is {epsilon['end']}, as at the end."
