"""Checks a composed config, and fills in what follows from it."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from harness import params, plugins, registry
from harness.config.schema import Config, Env, Job, class_name, flatten, own_keys
from harness.errors import HarnessError, suggest
from harness.params import as_list

REGISTRIES = {"buffer": registry.BUFFERS, "agent": registry.AGENTS}


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~").strip()


def accepted_keys(raw: dict[str, Any]) -> set[str]:
    """The ``agent.*`` and ``buffer.*`` keys that this config's classes take."""
    return {
        f"{kind}.{key}"
        for kind, classes in REGISTRIES.items()
        for key in params.parameters(classes.get(class_name(raw[kind])))
    }


def check_keys(typed: Iterable[str], accepted: Collection[str], owners: str) -> None:
    """Refuse a typed key that does not exist."""
    fixed = {
        *flatten(params.defaults(Config)),
        *params.parameters(Config),
        "env.kwargs",
        "experiment",
        "tuned",
    }
    for key in typed:
        parts = key.split(".")
        if parts[0] in REGISTRIES and len(parts) > 1:
            if ".".join(parts[:2]) not in accepted:
                hint = suggest(key, (other for other in accepted if other.startswith(parts[0])))
                hint = f"Choose it with {parts[0]}=NAME." if parts[1] in ("name", "class") else hint
                raise HarnessError(f"Unknown key '{key}' for {owners}. {hint}")
        elif ".".join(parts[:2]) not in fixed and not key.startswith("hydra"):
            known = sorted({*fixed, *accepted})
            same_end = next((other for other in known if other.endswith(f".{parts[-1]}")), None)
            hint = f"Did you mean '{same_end}'?" if same_end else suggest(key, known)
            raise HarnessError(f"Unknown key '{key}'. {hint or 'The keys are in docs/config.md.'}")


def resolve(raw: dict[str, Any], overrides: list[str], sweep_keys: Collection[str] = ()) -> Job:
    """``overrides`` are what the user typed. ``sweep_keys`` are taken by some job of the same sweep."""
    raw["plugins"] = plugins.load(as_list(raw.get("plugins")))
    notices = registry.failures()
    typed, accepted = {key_of(override) for override in overrides}, accepted_keys(raw)
    owners = f"agent={raw['agent']['name']} buffer={raw['buffer']['name']}"
    check_keys(typed, {*accepted, *sweep_keys}, owners)
    for kind in REGISTRIES:
        for key in own_keys(raw[kind]):
            if (full := f"{kind}.{key}") not in accepted:
                value = raw[kind].pop(key)
                notices.append(f"Dropped {full}={value}, which {kind}={raw[kind]['name']} does not take.")
                overrides = [o for o in overrides if key_of(o).split(".")[:2] != [kind, key]]
    config = checked(raw)
    _apply_dataset(config, typed, notices)
    if config.steps + config.offline_updates == 0:
        raise HarnessError("There is nothing to do. Set steps above 0, or offline_updates with a dataset.")
    kept = [o for o in overrides if key_of(o) != "run_dir" and not key_of(o).startswith("hydra")]
    return Job(config, [override.removeprefix("++") for override in kept], notices)


def checked(raw: dict[str, Any]) -> Config:
    """A config with every value converted, and every default of the agent and the buffer spelled out."""
    raw = {**raw, "run_dir": None if raw.get("run_dir") is None else str(raw["run_dir"])}
    if isinstance(raw.get("dataset"), dict):
        paths = [Path(path).expanduser() for path in as_list(raw["dataset"].get("path"))]
        # A Minari id is no path, and a BCQ prefix is only the start of some.
        local = [p.resolve() if p.exists() or Path(f"{p}_state.npy").exists() else p for p in paths]
        raw["dataset"] = {**raw["dataset"], "path": [str(path) for path in local]}
    config: Config = params.convert(raw, Config, "")
    for kind, classes in REGISTRIES.items():
        section = getattr(config, kind)
        cls = classes.get(class_name(section))
        values = params.plain(params.check(cls, own_keys(section), f"{kind}."))
        names = {key: section[key] for key in ("name", "class") if key in section}
        setattr(config, kind, {**names, **params.defaults(cls), **values})
    return config


def _apply_dataset(config: Config, typed: set[str], notices: list[str]) -> None:
    data = config.dataset
    if not data.path:
        if "offline_updates" in typed and config.offline_updates:
            raise HarnessError("offline_updates needs a dataset. Add dataset.path=PATH.")
        config.offline_updates = 0
        return
    if "steps" not in typed:
        config.steps = 0
    if data.picks_env and not typed & {"env", "env.id"}:
        from harness.datasets import recorded_env

        recorded = recorded_env(data.path, data.download) or {}
        mine = {key: value for key, value in vars(config.env).items() if f"env.{key}" in typed}
        kwargs = {k: v for k, v in config.env.kwargs.items() if typed & {"env.kwargs", f"env.kwargs.{k}"}}
        mine["kwargs"] = {**(recorded.get("kwargs") or {}), **kwargs}
        config.env = params.convert({**recorded, "num": 1, "workers": 0, **mine}, Env, "env")
        if config.env.id is None:
            notices.append(
                "The dataset names no env, so there is no evaluation. env=NAME or env.id=ID adds one."
            )
