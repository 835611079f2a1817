"""Composes the config with Hydra, and smooths over what plain Hydra trips on when parts are swapped."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, cast

import hydra
from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness import params, plugins
from harness.config import presets
from harness.config.resolve import REGISTRIES, key_of, resolve
from harness.config.schema import Config, Job
from harness.errors import HarnessError, suggest
from harness.params import as_list

_PATH_KEYS = ("run_dir", "plugins", "dataset.path", "buffer.directory", "hydra.sweep.dir")


def parse(argument: str) -> Override:
    key, equals, value = argument.partition("=")
    if not equals and not key.startswith("~"):
        raise HarnessError(
            f"'{argument}' is not a command or a KEY=VALUE override. See python -m harness --help."
        )
    parser = OverridesParser.create()
    try:
        return parser.parse_override(argument)
    except HydraException as error:
        if key_of(key) not in _PATH_KEYS:
            raise HarnessError(
                f"Cannot read the override {argument!r}. Write a list as [a,b], and put text with special "
                f"""characters in quotes: "{key}='...'"."""
            ) from error
    # People's paths hold letters and signs that Hydra's grammar wants quoted.
    listed = value.startswith("[") and value.endswith("]")
    items = [item.strip() for item in value[1:-1].split(",")] if listed else [value]
    text = ",".join(map(quoted, items))
    return parser.parse_override(f"{key}=[{text}]" if listed else f"{key}={text}")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def values(override: Override) -> list[object]:
    """Every value that an override gives its key, over all jobs of a sweep."""
    if not override.is_sweep_override():
        return [override.value()]
    if not override.is_discrete_sweep():
        return []
    return [parse(f"key={text}").value() for text in override.sweep_string_iterator()]


def parse_all(arguments: Sequence[str], sweep: bool = False) -> dict[str, Override]:
    if isinstance(arguments, str):
        raise HarnessError(f"Overrides are a list, such as {arguments.split()}.")
    parsed: dict[str, Override] = {}
    for argument in arguments:
        override, key = parse(argument), key_of(argument)
        if key in parsed:
            raise HarnessError(f"{key} is given twice: {parsed[key].input_line} and {argument}. Keep one.")
        if override.is_sweep_override() and not sweep:
            raise HarnessError(
                f"{argument} gives several values. Add --multirun to sweep, or write a list as [a,b]."
            )
        parsed[key] = override
    return parsed


def prepare(arguments: Sequence[str], *, sweep: bool = False, own_presets: bool = False) -> list[str]:
    """Check the overrides, load the plugins, and return the overrides as Hydra wants them."""
    parsed = parse_all(arguments, sweep)
    if "plugins" in parsed:
        plugins.load(plugin for value in values(parsed["plugins"]) for plugin in as_list(value))
    _store_choices()
    for group in presets.GROUPS:
        known = presets.choices(group)
        for value in values(parsed[group]) if group in parsed and not own_presets else []:
            if group != "experiment" and not isinstance(value, str):
                raise HarnessError(f"{group}= takes one name. To compare several: --multirun {group}=a,b.")
            for name in (name for name in as_list(value) if name not in known):
                if group in REGISTRIES:
                    raise REGISTRIES[group].unknown(name, known)
                by_id = f" For a Gymnasium id, write env.id={name}." if group == "env" else ""
                raise HarnessError(f"Unknown {group} '{name}'. {suggest(name, known)}{by_id}")
    if "tuned" not in parsed and parsed.keys() & {"env.id", "dataset.path"}:
        parsed["tuned"] = parse("tuned=none")  # what suits the preset's env may not suit this one
    # Constructors hold the defaults, so most keys are not in Hydra's tree yet. `resolve` checks them.
    return [
        line if key.startswith("hydra") or line.startswith("~") else _prefix(key) + line.lstrip("+")
        for key, line in ((key, str(override.input_line)) for key, override in parsed.items())
    ]


def _prefix(key: str) -> str:
    return "" if key in (*presets.GROUPS, "tuned") else "++"


def _store_choices() -> None:
    store = ConfigStore.instance()
    store.store("harness_defaults", params.defaults(Config), package="_global_")
    store.store("none", {}, group="tuned", package="_global_")
    for kind, classes in REGISTRIES.items():
        for name in classes.names():
            preset = presets.files(kind).get(name)
            if preset is None:
                store.store(name, {"name": name}, group=kind)
            elif "class" in OmegaConf.load(preset)[kind]:
                raise HarnessError(
                    f"Two {kind}s are named '{name}': {preset} and {classes.get(name)}. Rename yours."
                )


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Report Hydra's complaints as the user's mistakes."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        lines = str(error).split("Config search path")[0].strip().splitlines()
        cause = f" ({error.__cause__})".splitlines()[0] if error.__cause__ else ""
        raise HarnessError("\n".join(lines[:12]) + cause) from error


def to_dict(config: DictConfig) -> dict[str, Any]:
    with explained():
        return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


@contextlib.contextmanager
def hydra_app() -> Iterator[Hydra]:
    """Hydra, set on our presets. The caller may be a Hydra app itself."""
    state = GlobalHydra.instance()
    outer, outer_config = state.hydra, HydraConfig.instance().cfg
    state.clear()
    try:
        with explained(), hydra.initialize_config_module("harness.conf", version_base="1.3"):
            yield cast(Hydra, state.hydra)
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = outer, outer_config


def compose(overrides: list[str]) -> dict[str, Any]:
    """The raw config for overrides from ``prepare``."""
    with hydra_app() as app:
        return dict(app.run("config", to_dict, overrides, with_log_configuration=False).return_value)


def configure(arguments: Sequence[str]) -> Job:
    overrides = prepare(arguments)
    return resolve(compose(overrides), overrides)
