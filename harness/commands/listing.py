"""The text of ``list``. Built-in agents are described by their presets, since importing torch is slow."""

from __future__ import annotations

import inspect

from harness import params, registry
from harness.config import presets
from harness.errors import HarnessError
from harness.registry import AGENTS, BUFFERS, Registry


def _classes(source: Registry, names: list[str], problems: list[str]) -> dict[str, type]:
    found = {}
    for name in names:
        try:
            found[name] = source.get(name)
        except HarnessError as error:
            problems.append(str(error))
    return found


def _about(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]


def listing() -> str:
    problems = [f"The plugin {source} failed to import:\n{why}" for source, why in registry.broken.items()]
    buffers = _classes(BUFFERS, BUFFERS.names(), problems)
    provides = {name: set(getattr(cls, "provides", ())) for name, cls in buffers.items()}
    agents = {name: presets.header(file) for name, file in presets.files("agent").items()}
    for name, cls in _classes(
        AGENTS, [name for name in AGENTS.names() if name not in agents], problems
    ).items():
        agents[name] = {"about": _about(cls), "needs": " ".join(getattr(cls, "needs", ()))}

    lines = ["Agents (agent=NAME)"]
    for name, facts in sorted(agents.items()):
        actions, needs = facts.get("actions"), set(facts.get("needs", "").split())
        fitting = [
            buffer
            for buffer, given in provides.items()
            if needs <= given and not (actions == "continuous" and "graph_values" in given)
        ]
        takes = f"{actions} actions; " if actions else ""
        lines += [f"  {name:18}{facts['about']}", f"  {'':18}{takes}buffers: {', '.join(fitting)}"]
    lines += ["", "Buffers (buffer=NAME)"]
    for name, cls in buffers.items():
        offers = f"provides {', '.join(sorted(provides[name]))}; " if provides[name] else ""
        lines += [f"  {name:18}{_about(cls)}", f"  {'':18}{offers}keys: {', '.join(params.parameters(cls))}"]
    for group, title in (
        ("env", "Envs (env=NAME, or env.id=ID for any other)"),
        ("experiment", "Experiments (experiment=NAME)"),
    ):
        lines += [
            "",
            title,
            *(f"  {name:18}{presets.header(file)['about']}" for name, file in presets.files(group).items()),
        ]
    return "\n".join([*lines, *(f"\n{problem}" for problem in problems)])
