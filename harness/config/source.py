"""Where Hydra finds our presets. This is the one place that decides whose preset a name leads to."""

import contextlib
from pathlib import Path

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from harness import params
from harness.config import files, presets
from harness.config.files import Preset
from harness.config.schema import Config
from harness.errors import HarnessError
from harness.registry import AGENTS, BUILT_IN, REGISTRIES, reserved


def _split(path: str) -> tuple[str, str]:
    group, slash, name = path.removesuffix(".yaml").partition("/")
    return (group, name) if slash else ("", group)


class Presets(ConfigSource):
    """The built-in presets, the user's in ``harness://FOLDER``, and one for each registered class."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        self.folder = Path(self.path) if self.path and Path(self.path) != presets.ROOT else None

    def users_file(self, group: str, name: str) -> Path | None:
        named = (Path(self.folder, group, name + end) for end in (".yaml", ".yml") if self.folder)
        return next((file for file in named if file.is_file()), None)

    def built_in_file(self, group: str, name: str) -> Path | None:
        file = presets.ROOT / group / f"{name.removeprefix(BUILT_IN)}.yaml"
        return file if file.is_file() else None

    def is_users(self, group: str, name: str) -> bool:
        """Whether the name leads to the user's file or class."""
        if reserved(group, name) or name.startswith(BUILT_IN):
            return False
        if self.users_file(group, name) or (group in REGISTRIES and REGISTRIES[group].is_plugin(name)):
            return True
        file = self.built_in_file(group, name)  # a class put in the checkout under the name of a config
        is_class = group in REGISTRIES and REGISTRIES[group].has(name)
        return bool(is_class and file and files.read(file).tree.get(group, {}).get("class", name) != name)

    def hides(self, group: str, name: str) -> bool:
        """Whether the user's file or class has the name of a built-in."""
        has_class = group in REGISTRIES and REGISTRIES[group].has(BUILT_IN + name)
        return bool(has_class or self.built_in_file(group, name)) and self.is_users(group, name)

    def exists_as(self, group: str, name: str) -> bool:
        registered = group in REGISTRIES and REGISTRIES[group].has(name)
        return bool(registered or self.users_file(group, name) or self.built_in_file(group, name))

    def is_choice(self, group: str, name: str) -> bool:
        return all(self.exists_as(group, part) for part in name.split("+")) or self.exists_as(group, name)

    def lineage(self, agent: str) -> list[str]:
        """The agent, the one whose presets it takes, and so on."""
        line = [agent]
        while (self.is_users("agent", agent) or not self.built_in_file("agent", agent)) and AGENTS.has(agent):
            if (like := AGENTS.like(agent)) is None:
                break
            if not self.hides("agent", like.removeprefix(BUILT_IN)):
                like = like.removeprefix(BUILT_IN)
            elif like == agent:
                like = BUILT_IN + like
            if like in line or not self.exists_as("agent", like):
                others = ", ".join(name for name in presets.choices("agent", self.folder) if name not in line)
                raise HarnessError(f"The agent '{agent}' cannot be like '{like}'. Choices: {others}.")
            line.append(agent := like)
        return line

    def read(self, path: str) -> Preset | None:
        group, name = _split(path)
        if (group, name) == ("", "harness_defaults"):
            return Preset(params.defaults(Config))
        if self.is_users(group, name):
            if file := self.users_file(group, name):
                return files.read_users(file, f"{group}/{name}".lstrip("/"), self.is_choice)
        elif file := self.built_in_file(group, name):
            return self._built_in(file, group, name)
        # Any name will do here. A launcher's worker composes before it has imported the plugins.
        if group in REGISTRIES:
            parents = []
            with contextlib.suppress(HarnessError):  # `lineage` is asked again for the tuned values
                parents = self.lineage(name)[1:2] if group == "agent" else []
            section = {"name": name, "class": name} if parents else {"name": name}
            return Preset({"defaults": [*parents, "_self_"], group: section})
        return Preset({}) if name == "none" and group in ("env", "tuned") else None

    def _built_in(self, file: Path, group: str, name: str) -> Preset:
        """A built-in preset, which goes on meaning the built-ins whose names the user has taken."""

        def ours(kind: str, names: str) -> str:
            return "+".join(BUILT_IN * self.hides(kind, each) + each for each in names.split("+"))

        preset = files.read(file)
        for index, entry in enumerate(preset.tree.get("defaults", ())):
            if isinstance(entry, str):
                preset.tree["defaults"][index] = ours(group, entry) if group else entry
                continue
            for key, value in entry.items():
                entry[key] = ours(key.rpartition("/")[2], value) if isinstance(value, str) else value
        if group in REGISTRIES:
            section = preset.tree[group] if preset.package == "_global_" else preset.tree
            section["name"] = name
            if "class" in section:
                section["class"] = ours(group, section["class"])
        return preset

    # What Hydra asks of a source.

    @staticmethod
    def scheme() -> str:
        return "harness"

    def available(self) -> bool:
        return True

    def is_config(self, config_path: str) -> bool:
        group, name = _split(config_path)
        made = group in REGISTRIES or (group, name) in (
            ("", "harness_defaults"),
            ("env", "none"),
            ("tuned", "none"),
        )
        return made or self.exists_as(group, name)

    def is_group(self, config_path: str) -> bool:
        roots = [presets.ROOT, *([self.folder] if self.folder else [])]
        return config_path in REGISTRIES or any((root / config_path).is_dir() for root in roots)

    def load_config(self, config_path: str) -> ConfigResult:
        preset = self.read(config_path)
        assert preset is not None  # Hydra has asked `is_config`
        header = {"package": preset.package}
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(preset.tree), header)

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if not config_path:
            return [*presets.GROUPS, "tuned"] if results_filter != ObjectType.CONFIG else []
        return presets.choices(config_path, self.folder) if results_filter != ObjectType.GROUP else []
