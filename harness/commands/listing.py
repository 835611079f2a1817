"""``list``. Built-in agents are described by conf/about/, since importing torch is slow."""

import inspect
from collections.abc import Iterable

from harness import params, registry
from harness.buffers import part
from harness.buffers.joining import rules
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


def _some(names: list[str], among: Iterable[str]) -> str:
    rest = [name for name in among if name not in names]
    if len(rest) >= len(names):
        return ", ".join(names) or "none"
    return f"all but {', '.join(rest)}" if rest else "all"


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
        lines += [f"  {name:18}{facts['about']}", f"  {'':18}{takes}buffers: {_some(fitting, buffers)}"]
    lines += ["", "Buffers (buffer=NAME, or several as buffer=prioritized+ere)"]
    for name, cls in buffers.items():
        answers = [question for question in part.QUESTIONS if question in part.answers(cls)]
        traits = {
            "answers": answers,
            "provides": sorted(provides[name]),
            "needs": sorted(part.signals_of(cls)),
        }
        said = "".join(f"{verb} {', '.join(names)}; " for verb, names in traits.items() if names)
        others = {other: buffers[other] for other in buffers if other != name}
        joins = [other for other in others if not rules.obstacle({name: cls, other: others[other]})]
        lines += [f"  {name:18}{_about(cls)}", f"  {'':18}{said}keys: {', '.join(params.parameters(cls))}"]
        lines.append(f"  {'':18}joins: {_some(joins, others)}")
    for group, title in _TITLES.items():
        about = presets.about(group)
        lines += ["", title, *(f"  {name:18}{about.get(name, '')}" for name in presets.files(group))]
    print("\n".join([*lines, *(f"\n{problem}" for problem in problems)]))
