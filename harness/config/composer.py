"""Hydra on our presets, with what plain Hydra trips on when parts are swapped smoothed over."""

import contextlib
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness import plugins
from harness.config import presets
from harness.config.overrides import values
from harness.config.plan import Plan, Setting
from harness.config.schema import flatten
from harness.config.source import Presets
from harness.errors import HarnessError, suggest
from harness.params import as_list
from harness.registry import BUILT_IN, REGISTRIES, reserved

CHOSEN = (*presets.GROUPS, "tuned")


def for_hydra(key: str, line: str) -> str:
    """Constructors hold the defaults, so most keys are not in Hydra's tree yet. `resolve` checks them."""
    if key.startswith("hydra") or line.startswith("~"):
        return line
    return ("" if key in CHOSEN else "++") + line.lstrip("+")


class Composer:
    """``folder`` holds the user's presets. Hydra's global instance is left to the caller, who may use it."""

    def __init__(self, folder: str | PathLike[str] | None = None) -> None:
        self.folder = None if folder is None else Path(folder).expanduser().resolve()
        if self.folder and not self.folder.is_dir():
            raise HarnessError(
                f"The config folder {folder} is not a folder. It holds presets as DIR/experiment/NAME.yaml."
            )
        version.setbase("1.3")
        path = create_config_search_path(f"harness://{self.folder or ''}")
        SourcesRegistry.instance().register(Presets)
        self.presets = Presets("main", f"harness://{self.folder or ''}")
        self.hydra = Hydra("harness", ConfigLoaderImpl(path))

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Report Hydra's complaints as the user's mistakes."""
        try:
            yield
        except (HydraException, OmegaConfBaseException) as error:
            if isinstance(error, MissingConfigException) and error.missing_cfg_file:
                group, _, name = error.missing_cfg_file.partition("/")
                if group in CHOSEN:
                    raise self._unknown(group, name) from error
            lines = str(error).split("Config search path")[0].strip().splitlines()
            cause = f" ({error.__cause__})".splitlines()[0] if error.__cause__ else ""
            raise HarnessError("\n".join(lines[:12]) + cause) from error

    def _unknown(self, group: str, name: str) -> HarnessError:
        known = presets.choices(group, self.folder)
        if group in REGISTRIES:
            return REGISTRIES[group].unknown(name, known)
        if group == "env":
            advice = f"For a Gymnasium id, write env.id={name}."
        elif self.folder:
            advice = f"One of your own would be {self.folder / group / Path(name).stem}.yaml."
        else:
            advice = f"For one of your own, write DIR/{group}/NAME.yaml and add --config-dir DIR."
        return HarnessError(f"Unknown {group} '{name}'. {suggest(name, known)} {advice}")

    def plan(self, parsed: Mapping[str, Override]) -> Plan:
        """Load the plugins, and settle the presets. Only keys that choose no preset may be swept."""
        for key in (key for key in CHOSEN if key in parsed and not parsed[key].is_delete()):
            value = parsed[key].value()
            if not isinstance(value, str) and not (isinstance(value, list) and key == "experiment"):
                raise HarnessError(f"{key}= takes one name. To compare several: --multirun {key}=a,b.")
        if "plugins" in parsed:
            plugins.load(plugin for value in values(parsed["plugins"]) for plugin in as_list(value))
        plan = self._layers(parsed, [])
        named = [name for name in as_list(plan.value("plugins")) if "${" not in name]
        if "plugins" not in parsed and plugins.load(named):
            plan = self._layers(parsed, [])
        notices = [notice for group in CHOSEN for notice in self._check_choice(group, plan)]

        follows, own_env = [], not plan.settings["env.id"].source.startswith("env/")
        if own_env and self._is_agents_default(plan.env_from):
            follows.append("env=none")  # or it would lend its arguments to an env that it was not meant for
        tuned = self._tuned(str(plan.choices.get("agent")), str(plan.choices.get("env")))
        # What suits the preset's env may not suit another, or a dataset.
        if tuned and not plan.choices.get("tuned") and not own_env and not plan.value("dataset.path"):
            follows += [] if "tuned" in parsed else [f"tuned={tuned}"]
        plan = self._layers(parsed, follows) if follows else plan
        plan.notices, plan.tuned_elsewhere = notices, self._tuned_for(plan)
        return plan

    def _is_agents_default(self, chooser: str) -> bool:
        group, _, name = chooser.partition("/")
        return group == "agent" and not self.presets.is_users(group, name)

    def _layers(self, parsed: Mapping[str, Override], follows: list[str]) -> Plan:
        lines = {key: for_hydra(key, str(override.input_line)) for key, override in parsed.items()}
        typed = {key: None if each.is_sweep_override() else each.value() for key, each in parsed.items()}
        if isinstance(typed.get("dataset.buffer"), str):
            lines["dataset.buffer"] = f"++dataset.buffer.name={lines['dataset.buffer'].partition('=')[2]}"
            typed["dataset.buffer"] = {"name": typed["dataset.buffer"]}
        groups = [line for key, line in lines.items() if key in CHOSEN or key.startswith("hydra")]
        with self.explained():
            found = self.hydra.config_loader.compute_defaults_list("config", groups + follows, RunMode.RUN)
        settings: dict[str, Setting] = {}
        agents: dict[str, object] = {}  # what the agent's presets set
        for layer in found.defaults:
            if preset := self.presets.read(source := str(layer.config_path)):
                tree = {key: value for key, value in preset.tree.items() if key != "defaults"}
                flat = flatten(tree, f"{layer.package}." if layer.package else "")
                settings |= {key: Setting(value, source, preset.mine) for key, value in flat.items()}
                if source.startswith("agent/"):
                    entries = [each for each in preset.tree.get("defaults", ()) if isinstance(each, dict)]
                    chosen = [entry[key] for entry in entries for key in entry if key.endswith("/buffer")]
                    agents |= flat | ({"buffer.name": chosen[-1]} if chosen else {})
        for key in (key for key in parsed if key not in CHOSEN):
            if parsed[key].is_delete() or not isinstance(typed[key], dict):
                settings = {k: each for k, each in settings.items() if not k.startswith(f"{key}.")}
            flat = flatten({key: None if parsed[key].is_delete() else typed[key]})
            settings |= {inner: Setting(value, "", True) for inner, value in flat.items()}
        chooser = found.overrides.override_metadata.get("env")
        env_from = (chooser.containing_config_path or "") if chooser else "config"
        group, _, name = env_from.partition("/")
        mine = not env_from or (group == "experiment" and self.presets.is_users(group, name))
        settings.setdefault("env.id", Setting(None, "", True))
        overruled = {
            key: value
            for key, value in agents.items()
            if key in settings and settings[key].value != value and not settings[key].mine
            if settings[key].source.startswith("experiment/")
            or (key == "buffer.name" and "buffer" not in parsed)
        }
        choices, overrides = found.overrides.known_choices, [*lines.values(), *follows]
        return Plan(overrides, settings, choices, env_from, mine, overruled if "agent" in parsed else {})

    def _check_choice(self, group: str, plan: Plan) -> Iterator[str]:
        """Refuse a name that leads nowhere, and tell of one that the user and the project both have."""
        sources = {each.source for each in plan.settings.values()}
        names = {source.partition("/")[2] for source in sources if source.startswith(f"{group}/")}
        if group in REGISTRIES and (chosen := plan.choices.get(group)):
            names = (
                {str(chosen)} if self.presets.exists_as(group, str(chosen)) else set(str(chosen).split("+"))
            )
        for name in sorted(names):
            if group in REGISTRIES and not self.presets.exists_as(group, name):
                raise self._unknown(group, name)
            if not reserved(group, name) and not self.presets.is_users(group, name):
                plugins.refuse_if_broken(group, name)
            if self.presets.hides(group, name):
                yield f"Your {group} '{name}' is used. The built-in one is {group}={BUILT_IN}{name}."
            elif reserved(group, name) and (file := self.presets.users_file(group, name)):
                yield f"{file} is not used, as a built-in {group} has that name. Rename yours."

    def _tuned(self, agent: str, env: str) -> str | None:
        for each in self.presets.lineage(agent):
            name = f"{each.removeprefix(BUILT_IN)}-{env.removeprefix(BUILT_IN)}"
            if self.presets.is_users("tuned", name):
                return name
            ours = not self.presets.is_users("agent", each) and not self.presets.is_users("env", env)
            if ours and self.presets.built_in_file("tuned", name):
                return name
        return None

    def _tuned_for(self, plan: Plan) -> list[str]:
        """What to type for each set of tuned values on this env. With a dataset, none applies unasked."""
        env_id, mine = plan.value("env.id"), plan.choices.get("agent")
        pairs = [name.partition("-") for name in presets.files("tuned")]
        envs = {env: self.presets.read(f"env/{env}") for _, _, env in pairs}
        same = {env for env, preset in envs.items() if preset and preset.tree == {"id": env_id}}
        if plan.value("dataset.path"):
            return [f"tuned={agent}-{env}" for agent, _, env in pairs if env in same and agent == mine]
        return [f"agent={agent} env={env}" for agent, _, env in pairs if env in same]

    def load(self, overrides: list[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        with self.explained():
            return self.hydra.compose_config("config", overrides, mode)

    def compose(self, plan: Plan) -> dict[str, Any]:
        """The raw config. ``${hydra:...}`` reads the running Hydra app, such as a sweep, if any."""
        config, state = self.load(plan.overrides), HydraConfig.instance()
        outer = state.cfg
        try:
            if outer is None:
                state.set_config(config)
            job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            with self.explained():
                return cast(dict[str, Any], OmegaConf.to_container(job, resolve=True, throw_on_missing=True))
        finally:
            state.cfg = outer
