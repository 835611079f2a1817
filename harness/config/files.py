"""Reads a preset's YAML file. A user's may be written the way one would guess, as well as Hydra's way."""

import io
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.errors import HarnessError
from harness.params import as_list

Tree = dict[str, Any]
IsChoice = Callable[[str, str], bool]  # of a group and a name
_GROUPS = ("agent", "buffer", "env", "tuned")
_SECTIONS = (*_GROUPS, "train", "eval", "checkpoint", "log", "stop", "dataset")


class Preset(NamedTuple):
    tree: Tree
    package: str | None = "_global_"  # where Hydra puts the keys. None is under the group's name
    file: Path | None = None
    mine: bool = False  # the user wrote it


def read(file: Path) -> Preset:
    try:
        content = file.read_bytes()
        tree = OmegaConf.to_container(OmegaConf.load(io.BytesIO(content)))
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise HarnessError(f"Cannot read {file}{_fault(error)}") from error
    if not isinstance(tree, dict):
        raise HarnessError(f"{file} is a list. It should hold lines of the form 'key: value'.")
    header = re.search(rb"^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*@package[ \t]+([\w.]+)", content, re.MULTILINE)
    return Preset({str(key): tree[key] for key in tree}, header[1].decode() if header else None, file)


def _fault(error: Exception) -> str:
    if isinstance(error, yaml.reader.ReaderError):
        return f": {error.reason} at byte {error.position}. Save it as UTF-8."
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        tab = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        return f", line {error.problem_mark.line + 1}: {error.context or 'YAML'}, {error.problem}.{tab}"
    return f": {str(error).splitlines()[0]}"


def read_users(file: Path, path: str, is_choice: IsChoice) -> Preset:
    """The file at ``path``, such as ``experiment/mine``, in the user's folder."""
    tree, package, _, _ = read(file)
    group, *folders, _ = path.split("/") if "/" in path else ("", path)
    if package is None and not set(folders) & set(_SECTIONS):
        whole = group in ("experiment", "tuned") or any(key.split(".")[0] == group for key in tree)
        package = "_global_" if whole else None
    if package == "_global_" or group in _GROUPS:
        tree = _nested(_with_choices(tree, group, file, is_choice) if package == "_global_" else tree, file)
    return Preset(tree, package, file, mine=True)


def _with_choices(tree: Tree, group: str, file: Path, is_choice: IsChoice) -> Tree:
    """Turns ``agent: td3``, and the other ways to say that, into Hydra's ``override /agent: td3``."""
    tree = {key: value for key, value in tree.items() if value is not None or key not in _SECTIONS}
    if not isinstance(listed := tree.pop("defaults", None) or [], list):
        raise HarnessError(f"{file}: 'defaults' is a list, with lines such as '- override /agent: td3'.")
    included, chosen = as_list(tree.pop("experiment", None)), {}
    for entry in listed:
        [(key, value)] = entry.items() if isinstance(entry, dict) and len(entry) == 1 else [("", None)]
        named = key.removeprefix("override ").lstrip("/")
        if named in _GROUPS and named != group and not (file.parent / key).is_dir():
            chosen[f"override /{named}"] = value
        elif key.startswith("override "):
            chosen[key] = value
        else:
            included.append(entry)
    for named in _GROUPS:
        section = tree.get(named)
        if named == group:
            continue
        if isinstance(section, str):
            chosen[f"override /{named}"] = tree.pop(named)
        elif f"{named}.name" in tree:
            chosen[f"override /{named}"] = tree.pop(f"{named}.name")
        elif isinstance(section, dict) and "class" not in section and f"override /{named}" not in chosen:
            name = str(section.get("name"))  # one that is no choice is a label
            chosen |= {f"override /{named}": section.pop("name")} if is_choice(named, name) else {}
    defaults = [*included, *({key: value} for key, value in chosen.items())]
    return {"defaults": defaults, **tree} if defaults else tree


def _nested(tree: Mapping[str, Any], file: Path) -> Tree:
    """``agent.lr: 0.1`` as ``agent: {lr: 0.1}``."""
    result: Tree = {}
    for key, value in sorted(tree.items(), key=lambda item: "." in item[0]):
        *sections, last = key.split(".")
        node = result
        for depth, section in enumerate(sections):
            if sections[: depth + 1] == ["dataset", "buffer"] and isinstance(node.get(section), str):
                node[section] = {"name": node[section]}
            if not isinstance(node := node.setdefault(section, {}), dict):
                raise HarnessError(f"{file}: {key} cannot be set, as {section} has a value of its own.")
        if last in node:
            raise HarnessError(f"{file}: {key} is given twice. Keep one.")
        node[last] = value
    if isinstance(data := result.get("dataset"), dict) and isinstance(data.get("buffer"), str):
        data["buffer"] = {"name": data["buffer"]}
    return result
