"""``list``. Built-in agents are described by conf/about/, since importing torch is slow."""

import inspect
from collections.abc import Iterable

from harness import params, registry
from harness.commands.arguments import Parser, load_plugins, overrides
from harness.config import presets
from harness.errors import HarnessError
from harness.registry import AGENTS, BUFFERS, Registry

_TITLES = {
    "env": "Envs (env=NAME, or env.id=ID for any other)",
    "experiment": "Experiments (experiment=NAME)",
}


def _classes(source: Registry, names: Iterable[str], problems: list[str]) -> dict[str, type]:
    found = {}
    for name in names:
        try:
            found[name] = source.get(name)
        except HarnessError as error:
            problems.append(str(error))
    return found


def _about(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]


def listing(parser: Parser) -> None:
    parser.add_overrides("plugins=FILE")
    overrides(parser.parse().overrides, ("plugins",))
    load_plugins(parser.words)
    problems = registry.failures()
    buffers = _classes(BUFFERS, BUFFERS.names(), problems)
    provides = {name: set(getattr(cls, "provides", ())) for name, cls in buffers.items()}
    agents = presets.about("agent")
    for name, cls in _classes(AGENTS, set(AGENTS.names()) - set(agents), problems).items():
        agents[name] = {"about": _about(cls), "needs": getattr(cls, "needs", ())}

    lines = ["Agents (agent=NAME)"]
    for name, facts in sorted(agents.items()):
        actions, needs = facts.get("actions"), set(facts.get("needs", ()))
        barred = {"graph_values"} if actions == "continuous" else set()
        fitting = [buffer for buffer, given in provides.items() if needs <= given and not barred & given]
        takes = f"{actions} actions; " if actions else ""
        lines += [f"  {name:18}{facts['about']}", f"  {'':18}{takes}buffers: {', '.join(fitting)}"]
    lines += ["", "Buffers (buffer=NAME)"]
    for name, cls in buffers.items():
        offers = f"provides {', '.join(sorted(provides[name]))}; " if provides[name] else ""
        lines += [f"  {name:18}{_about(cls)}", f"  {'':18}{offers}keys: {', '.join(params.parameters(cls))}"]
    for group, title in _TITLES.items():
        about = presets.about(group)
        lines += ["", title, *(f"  {name:18}{about.get(name, '')}" for name in presets.files(group))]
    print("\n".join([*lines, *(f"\n{problem}" for problem in problems)]))
